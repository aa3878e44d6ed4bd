"""Stores a plan, and gives it back without a pass having run or a kernel having been parsed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import lect
from lect import Operation, Size, sizes
from lect_kernel import cache
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import KernelCode, Plan
from lect_kernel.compiler.pipeline import make_plan
from lect_kernel.plan_cache.code_version import Uncacheable, code_version
from lect_kernel.plan_cache.entries import Entry, EntryWriter
from lect_kernel.plan_cache.programs import DeferredProgram, ProgramText, check_size, text_of

T = TypeVar("T")

log = logging.getLogger("lect.timing")


def with_cached_plan(
    program: lect.Program,
    optimize: Callable[[], lect.Program],
    backend: Backend,
    load: Callable[[Plan], T],
) -> T:
    """Calls `load` with the plan for `optimize()`, from the cache if it has that of `program`.

    The passes must depend on nothing of the backend but its name and its machine.
    """
    ctx = program.ir_context
    try:
        check_size(program)
        if logging.getLogger("lect.passes").level == logging.DEBUG:
            raise Uncacheable("the passes are being logged")
        with lect.PassTimer.logged("plan cache: lookup"):
            version, text = code_version(ctx), text_of(program)
            machine = vars(backend.machine) | {"features": sorted(backend.machine.features)}
            key = ["plan", version, text.digest(), backend.name, repr(machine)]
            payload = cache.fetch(key)
        if payload is not None:
            try:
                with lect.PassTimer.logged("plan cache: parsing the plan"):
                    plan = _read(Entry(payload), program, text)
                return load(plan)
            except lect.ParseError as error:  # The parser has limits that the passes lack.
                raise Uncacheable(f"the plan does not parse: {error.message}") from None
    except Uncacheable as reason:
        log.info("the plan cache is not used: %s", reason)
        key = []
    plan = make_plan(optimize(), backend)
    if key:
        try:
            with lect.PassTimer.logged("plan cache: storing the plan"):
                if code_version(ctx) == version:  # A plugin may have failed, or been edited.
                    _write(key, plan, text)
        except Uncacheable as reason:
            log.info("the plan is not stored: %s", reason)
    return load(plan)


def _write(key: Sequence[str], plan: Plan, original: ProgramText) -> None:
    ctx, writer = plan.program.ir_context, EntryWriter(original.weights.values())
    source = ProgramText.of(plan.source)
    source.check_round_trip(ctx)
    codes = {launch.op.attribute("callee"): launch.code for launch in plan.launches}
    kernels = {
        callee: {
            "function": writer.program(
                ProgramText.of(lect.Program(code.function), generic=False, locations=False)
            ),
            "name": code.name,
            "symbols": code.symbols,
            "sizes": [str(size) for size in (code.tasks, code.work, *code.scratch_bytes)],
            "is_routine": code.routine is not None,
        }
        for callee, code in codes.items()
    }
    for code in codes.values():
        code.function.detach()  # The codes keep them, and what is left is quick to parse.
    lasting = [array for op in plan.lasting_constants for array in lect.files.mapped_weights([op])]
    writer.write(
        key,
        source=writer.program(source),
        callers=writer.program(ProgramText.of(lect.Program(plan.program.module), generic=False)),
        kernels=kernels,
        lasting=sorted(set(map(writer.array, lasting))),
    )


def _read(entry: Entry, program: lect.Program, original: ProgramText) -> Plan:
    ctx, header = program.ir_context, entry.header
    entry.bind(original.weights.values())
    for number in header["lasting"]:  # Here, so that the source shares the copies unparsed.
        entry.arrays[number] = lect.files.detached(entry.arrays[number])
    source = DeferredProgram(ctx, entry.program(header["source"]))
    source.source = program.source
    known: dict[str, Size] = {}
    codes: dict[str, KernelCode] = {}
    for callee, stored in header["kernels"].items():
        known |= {text: sizes.parse(text) for text in stored["sizes"] if text not in known}
        parsed = [known[text] for text in stored["sizes"]]
        codes[callee] = _StoredCode(ctx, entry.program(stored["function"]), stored, parsed)
    return Plan(entry.program(header["callers"]).parse(ctx), source, codes)


class _StoredCode(KernelCode):
    """Has all that a launch needs. The function is parsed for a listing, or for lost code."""

    def __init__(
        self, ctx: lect.IrContext, text: ProgramText, stored: dict[str, Any], sizes: list[Size]
    ) -> None:
        self._ctx, self._text = ctx, text
        self.name, self.symbols = stored["name"], stored["symbols"]
        self.tasks, self.work, *self.scratch_bytes = sizes
        if not stored["is_routine"]:
            self.routine = None

    @cached_property
    def function(self) -> Operation:  # type: ignore[override]
        [function] = self._text.parse(self._ctx).module.regions[0].block
        return function
