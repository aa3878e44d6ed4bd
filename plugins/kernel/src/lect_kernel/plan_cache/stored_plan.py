"""A plan as an entry of the cache, split so that a hit parses only what it takes to run.

That is the callers: `main` and its regions. The source program, the kernels' functions and the
launches' origins are stored beside them, for errors, listings and machine code that was evicted.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import lect
from lect import Operation, Region, Size, sizes
from lect_kernel.compiler.bufferize.accessors import KernelCode, Plan
from lect_kernel.compiler.bufferize.plan import launch as launch_op
from lect_kernel.compiler.ops import Origin
from lect_kernel.plan_cache.entries import Entry, EntryWriter
from lect_kernel.plan_cache.programs import DeferredProgram, ProgramText

_ORIGINS = "origins", "assists"


def write_plan(key: Sequence[str], plan: Plan, original: ProgramText) -> None:
    """`original` is the caller's program, whose weights the entry refers to."""
    ctx, writer = plan.program.ir_context, EntryWriter(original.weights.values())
    source = ProgramText.of(plan.source)
    source.check_round_trip(ctx)
    codes = {launch.op.attribute("callee"): launch.code for launch in plan.launches}
    kernels = {
        callee: {
            "function": writer.program(ProgramText.printed_by(_KernelPrinter(code))),
            "name": code.name,
            "symbols": code.symbols,
            "parameters": [str(size) for size in code.parameters],
            "sizes": [str(size) for size in (code.tasks, code.work, *code.scratch_bytes)],
            "index_bounds": _index_bounds(code),
            "is_routine": code.routine is not None,
        }
        for callee, code in codes.items()
    }
    origins = [
        {name: [(o.op, o.position) for o in launch.origins(name)] for name in _ORIGINS}
        for launch in plan.launches
    ]
    lasting = lect.files.mapped_weights(plan.lasting_constants)
    writer.write(
        key,
        source=writer.program(source),
        callers=writer.program(_callers(plan)),
        kernels=kernels,
        origins=origins,
        lasting=sorted(set(map(writer.array, lasting))),
    )


def _index_bounds(code: KernelCode) -> dict[str, str]:
    """What each loop index stays below, which text leaves out. A bound's own indices come first."""
    bounds: dict[str, str] = {}
    seen: set[Size] = set()

    def visit(size: Size) -> None:
        if isinstance(size, int) or size in seen:
            return
        seen.add(size)
        for atom in size.atoms():
            for argument in atom.arguments:
                visit(argument)
            if isinstance(atom.name, sizes.Index) and atom.arguments:
                bounds[str(atom.name)] = str(atom.arguments[0])

    for size in code.used_sizes:
        visit(size)
    return bounds


def _callers(plan: Plan) -> ProgramText:
    for launch in plan.launches:
        launch.code.function.detach()  # The codes keep them.
    callers = lect.Program(plan.program.module).clone()
    for op in callers.walk():
        if op.definition is launch_op:
            op.attributes = {n: a for n, a in op.attributes.items() if n not in _ORIGINS}
    return ProgramText.printed_by(lect.Printer(callers, locations=True))


class _KernelPrinter(lect.Printer):
    """Reuses the text that the kernel's name was made of."""

    def __init__(self, code: KernelCode) -> None:
        super().__init__(lect.Program(code.function), generic=True, locations=False)
        self._code = code

    def region(self, region: Region, *, shows_entry: bool = True) -> None:
        if region is self._code.block.parent:
            self.write(self._code.text)
        else:
            super().region(region, shows_entry=shows_entry)


class StoredPlan(Plan):
    def __init__(self, entry: Entry, program: lect.Program, original: ProgramText) -> None:
        ctx, header = program.ir_context, entry.header
        entry.bind(original.weights.values())
        with lect.PassTimer.logged("copying weights"):
            for number in header["lasting"]:  # Here, so that the unparsed source shares the copies.
                entry.arrays[number] = lect.files.detached(entry.arrays[number])
        source = DeferredProgram(ctx, entry.program(header["source"]))
        source.source = program.source
        with lect.PassTimer.logged("plan cache: parsing the plan"):
            codes = {
                callee: _StoredCode(ctx, entry, stored)
                for callee, stored in header["kernels"].items()
            }
            super().__init__(entry.program(header["callers"]).parse(ctx), source, codes)
        launches = (launch.op for launch in self.launches)
        self._origins = dict(zip(launches, header["origins"], strict=True))

    def origins(self, launch: Operation, attribute: str) -> Sequence[Origin]:
        return [Origin.get(launch.ir_context, *item) for item in self._origins[launch][attribute]]


class _StoredCode(KernelCode):
    def __init__(self, ctx: lect.IrContext, entry: Entry, stored: dict[str, Any]) -> None:
        self._ctx, self._entry, self._function = ctx, entry, stored["function"]
        self.name, self.symbols = stored["name"], stored["symbols"]
        self.parameters = list(map(sizes.parse, stored["parameters"]))
        parsed: list[Size] = list(map(sizes.parse, stored["sizes"]))
        self.tasks, self.work, *self.scratch_bytes = parsed
        self._index_bounds = stored["index_bounds"]
        if not stored["is_routine"]:
            self.routine = None

    @cached_property
    def function(self) -> Operation:  # type: ignore[override]
        [function] = self._entry.program(self._function).parse(self._ctx).module.regions[0].block
        # The code generator picks cheaper instructions for what these bounds prove non-negative.
        bounded: dict[sizes.Index, Size] = {}
        for name, bound in self._index_bounds.items():
            index = sizes.Index.parse(name)
            assert index is not None
            bounded[index] = sizes.symbol(index, sizes.substitute(sizes.parse(bound), bounded))
        for op in function.walk():
            for name in op.attributes.keys() & {"size", "extent"}:
                op.set_attribute(name, sizes.substitute(op.attribute(name), bounded))
            if "indices" in op.attributes:
                offsets = [sizes.substitute(size, bounded) for size in op.attribute("indices")]
                op.set_attribute("indices", offsets)
        return function
