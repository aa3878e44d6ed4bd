"""Typed, read-only access to the ops of a plan, for the targets that emit code from it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lect
from lect import LectError, Operation, Size, Value, sizes
from lect_kernel.compiler.bufferize import plan
from lect_kernel.compiler.bufferize.parameters import Parameters
from lect_kernel.compiler.functions import Functions, constant_of, returned
from lect_kernel.compiler.ops import EndsSegment, Origin, host
from lect_kernel.compiler.storage import byte_count
from lect_kernel.language import ops
from lect_kernel.language.bounds import CODE_BITS, OUT_OF_RANGE, index_message, reported_index


@dataclass(frozen=True)
class Routine:
    """The attributes of a `kernel.call`."""

    name: str
    arguments: tuple[Size, ...]
    text: tuple[str, ...]


_STRING = r'"(?:[^"\\]|\\.)*"'
_FREE_SIZES = re.compile(rf"#lect\.size<{_STRING}>|#lect\.dims<\[(?:{_STRING}|[0-9, ])*\]>")


class KernelCode:
    """A scheduled kernel: a `routine` of the target, or else a `block` to run for each task.

    The block's arguments are flat buffers, the inputs first. It has no formulas and no reductions.
    """

    def __init__(self, function: Operation) -> None:
        self.function = function
        self.tasks: Size = self._op.attribute("tasks", 0)
        self.work: Size = self._op.attribute("work", 0)

    @property
    def _op(self) -> Operation:
        op, _ = self.function.regions[0].block
        return op

    @cached_property
    def block(self) -> lect.Block:
        return self._op.regions[0].block if self._op.regions else lect.Block()

    @cached_property
    def routine(self) -> Routine | None:
        if self._op.definition is not ops.call:
            return None
        return Routine(*map(self._op.attribute, ("routine", "arguments", "text")))

    @cached_property
    def ops(self) -> list[Operation]:
        return [inner for op in self.block for inner in op.walk()]

    @cached_property
    def scratch_bytes(self) -> list[Size]:
        """The size of each piece of scratch memory that the block asks for."""
        return [byte_count(op.result.type) for op in self.ops if op.definition is ops.scratch]

    @cached_property
    def symbols(self) -> list[str]:
        """The sizes of the program that the block needs, in the order in which it takes them."""
        return sorted(sizes.symbols(*self.used_sizes, *self.scratch_bytes))

    @cached_property
    def parameters(self) -> Sequence[Size]:
        """The free sizes, and quotients of them, that the code of one `name` takes as arguments."""
        return self._parameters.sizes

    @property
    def arguments(self) -> list[Value[Any] | Size]:
        """The buffers, the result of each `kernel.scratch`, and then the `parameters`."""
        scratch = [op.result for op in self.ops if op.definition is ops.scratch]
        return [*self.block.arguments, *scratch, *self.parameters]

    @cached_property
    def _parameters(self) -> Parameters:
        of_scratch = map(sizes.symbol, sorted(sizes.symbols(*self.scratch_bytes)))
        return Parameters([*self.used_sizes, *of_scratch, *self.scratch_bytes])

    @cached_property
    def used_sizes(self) -> list[Size]:
        """Every index, offset and extent in the block."""
        found: list[Size] = []
        for op in self.ops:
            for name in op.attributes.keys() & {"size", "extent", "indices"}:
                found += op.attribute(name) if name == "indices" else [op.attribute(name)]
        return found

    @cached_property
    def text(self) -> str:
        """The block's region in the generic form."""
        pieces: list[str] = []
        if self.block.parent:
            printer = lect.Printer(lect.Program(self.function), generic=True, locations=False)
            printer.write = pieces.append  # type: ignore[method-assign,assignment]
            printer.region(self.block.parent)
        return "".join(pieces)

    @cached_property
    def name(self) -> str:
        """A digest of all that decides the code on a given machine, so equal kernels share it."""
        text, parameters = _FREE_SIZES.sub("?", self.text), self._parameters.description
        whole = f"{self.routine!r}{text}{parameters}{self.scratch_bytes}"
        return "kernel_" + hashlib.sha256(whole.encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    """A `plan.launch`. Its buffers are the segment's values, and not the arguments for them."""

    op: Operation
    code: KernelCode
    inputs: Sequence[Value[Any]]
    outputs: Sequence[Value[Any]]
    _plan: Plan

    def origins(self, attribute: str = "origins") -> Sequence[Origin]:
        """Its `origins` or its `assists`."""
        return self._plan.origins(self.op, attribute)

    @property
    def sources(self) -> list[Operation]:
        """The ops of the source program that it computes."""
        return list(map(self._plan.source_of, self.origins()))

    @property
    def fault_codes(self) -> range:
        return range(1, len(self.op.attribute("faults", ())) + 1)

    @property
    def fault_extents(self) -> list[Size]:
        """The sizes that its errors may mention."""
        return [fault.check.extent for fault in self.op.attribute("faults", ()) if fault.check]

    @property
    def fault_symbols(self) -> list[str]:
        """The symbols in those."""
        return sorted(sizes.symbols(*self.fault_extents))

    def fault(self, word: int, symbols: Mapping[str, int]) -> LectError:
        """The error for the word that a `kernel.fault` reported."""
        return self.fault_with(word, {n: sizes.substitute(n, symbols) for n in self.fault_extents})

    def fault_with(self, word: int, extents: Mapping[Size, Size]) -> LectError:
        """As `fault`, given the values of `fault_extents`."""
        return self.fault_error(word % (1 << CODE_BITS), reported_index(word), extents)

    def fault_error(self, code: int, index: object, extents: Mapping[Size, Size]) -> LectError:
        fault = self.op.attribute("faults")[code - 1]
        check = fault.check
        message = index_message(check, index, extents[check.extent]) if check else OUT_OF_RANGE
        return self._plan.source_of(fault.origin).error(message, LectError)


class Segment:
    """A `plan.segment` or a `plan.setup`."""

    def __init__(self, op: Operation, owner: Plan) -> None:
        self.op, self.inputs, self.outputs = op, op.operands, op.results
        self.is_setup = op.definition is plan.setup
        ties = enumerate(op.attribute("ties", ()))
        self.ties: dict[int, int] = {at: tied for at, tied in ties if tied is not None}
        """For the position of each output that is an input updated in place, that of the input."""
        self.statics = op.regions[0].captures()
        """The constants and the results of the setup that it reads."""
        self.guards: list[lect.AssertionLike] = []
        self.launches: list[KernelLaunch] = []
        body = op.regions[0].block
        outer = dict(zip(body.arguments, (*op.operands, *op.results), strict=True))
        slots: dict[int, list[Value[Any]]] = {}
        for inner in body:
            if guard := inner.interface(lect.AssertionLike):
                self.guards.append(guard)
            elif inner.definition is plan.allocate:
                slots.setdefault(inner.attribute("slot"), []).append(inner.result)
            else:
                buffers, count = (
                    [outer.get(b, b) for b in inner.operands],
                    inner.attribute("inputs"),
                )
                code = owner.code(inner.attribute("callee"))
                self.launches.append(
                    KernelLaunch(inner, code, buffers[:count], buffers[count:], owner)
                )
        self.slots = list(slots.values())
        """The buffers that share each slot of the arena."""


class Plan:
    """A bufferized `program`, beside the `source` program that its origins refer to.

    `codes` are the kernels that are known already, by their functions' names.
    """

    def __init__(
        self, program: lect.Program, source: lect.Program, codes: Mapping[str, KernelCode] = {}
    ) -> None:
        self.program, self.source = program, source
        self.functions = Functions(program)
        self._codes = dict(codes)
        self.segments: Mapping[Operation, Segment] = {
            op: Segment(op, self)
            for op in self._ops()
            if op.definition in (plan.setup, plan.segment)
        }
        self.host_ops = [op for op in self._ops() if op.definition is host]

    def _ops(self) -> Iterator[Operation]:
        return (op for block in self.functions.callers() for op in block)

    @property
    def launches(self) -> list[KernelLaunch]:
        return [launch for segment in self.segments.values() for launch in segment.launches]

    @property
    def lasting_constants(self) -> list[Operation]:
        """The constants that are read after the setup."""
        read = [value for block in self.functions.callers() for value in returned(block)]
        read += [value for op in self._ops() if op.has(EndsSegment) for value in op.operands]
        read += [v for s in self.segments.values() if not s.is_setup for v in s.statics]
        return list({value.op: None for value in read if value.op and constant_of(value)})

    def code(self, name: str) -> KernelCode:
        if name not in self._codes:
            self._codes[name] = KernelCode(self.functions[name])
        return self._codes[name]

    @cached_property
    def _sources(self) -> list[Operation]:
        return list(self.source.walk())

    def origins(self, launch: Operation, attribute: str) -> Sequence[Origin]:
        found: Sequence[Origin] = launch.attribute(attribute, ())
        return found

    def source_of(self, origin: Origin) -> Operation:
        return self._sources[origin.position]
