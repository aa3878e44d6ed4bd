"""A plan's bytecode, with routines for what Python does before a call: checks, and sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from lect import Dim, InputError, ShapedType, Size, sizes
from lect_cpu.assembler import Words
from lect_cpu.linking import Linker
from lect_cpu.runtime import SizeProgram, bytecode
from lect_kernel.targets import Body, PlanExecutable, Segment, with_symbols_of


class Port(NamedTuple):
    """As in host.h."""

    block: int
    shape: Sequence[int]
    axis: int = -1
    capacity: int = -1
    predicted: Sequence[int] = ()
    low: int = 0
    high: int = 0


class Routines:
    def __init__(self, executable: PlanExecutable) -> None:
        plan, layout = executable.plan, executable.layout
        main = Body.of(plan, plan.program.main.block)
        runners: Any = executable.runners
        known = with_symbols_of((), main.inputs)
        self._linker = linker = Linker(len(main.inputs), known, runners, executable.data)
        self.code, self.overwrites_state = linker.main(main), layout.overwrites
        self._types, self._state = layout.inputs, layout.donated
        self._symbols = {n.name for t in self._types.values() for n in t.shape if _is_symbol(n)}
        self.inputs = [
            Port(block, [linker.word() for _ in type.shape], -1, -1, (), *_limits(type))
            for block, type in zip(self.code.inputs, self._types.values(), strict=False)
        ]
        self.empty_blocks = self.code.inputs[len(self.inputs) :]
        self.first_state = self._first_state()
        self.check = self._check([node for node in main.nodes if isinstance(node, Segment)])
        self.outputs = [
            Port(output.tensor, output.shape, predicted=[*map(self._predicted, type.shape)])
            for output, type in zip(self.code.outputs, layout.outputs.values(), strict=True)
        ]
        linker.emit(bytecode.finish)
        for _, at, following, growth in layout.slots:
            if growth:
                axis, capacity = growth.axis, linker.size(sizes.symbol(growth.capacity))
                port = self.outputs[following]
                self.inputs[at] = self.inputs[at]._replace(axis=axis, capacity=capacity)
                self.outputs[following] = Port(
                    port.block, port.predicted, axis, capacity, port.predicted
                )

    def _start(self, skipped: frozenset[int] = frozenset()) -> int:
        """Begins a routine. Each symbol takes its first extent in the inputs, or else 0."""
        linker, found = self._linker, dict[str, int]()
        start, linker.known = linker.position, ChainMap()
        for at, (port, type) in enumerate(zip(self.inputs, self._types.values(), strict=True)):
            for size, word in zip(type.shape, port.shape, strict=True):
                if _is_symbol(size) and at not in skipped:
                    found.setdefault(size.name, word)
        for name in sorted(self._symbols):
            word = found.get(name, linker.constant(0))
            linker.emit(bytecode.move, linker.size(sizes.symbol(name)), word)
        return start

    def _first_state(self) -> int:
        linker, start = self._linker, self._start(self._state)
        for at, type in enumerate(self._types.values()):
            if at in self._state:
                extents = [linker.size(sizes.maximum(size, 0)) for size in type.shape]
                linker.move(self.inputs[at].shape, extents)
        linker.emit(bytecode.finish)
        return start

    def _check(self, segments: Sequence[Segment]) -> int:
        linker, start = self._linker, self._start()
        for port, (name, type) in zip(self.inputs, self._types.items(), strict=True):
            words = {n: linker.size(sizes.symbol(n)) for n in sorted(sizes.symbols(*type.shape))}
            failure = partial(_wrong_shape, name, type, port.shape, words)
            for size, word in zip(type.shape, port.shape, strict=True):
                linker.emit(bytecode.require_equal, linker.size(size), word, failure=failure)
        guards = SizeProgram()
        for guard in (guard for segment in segments for guard in segment.guards):
            if sizes.symbols(guard.size) <= self._symbols:
                guards.subject = guard
                guards.require(guard.size)
        linker.evaluate(guards, linker.word())
        return start

    def _predicted(self, size: Size) -> int:
        return self._linker.size(size) if sizes.symbols(size) <= self._symbols else -1


def _is_symbol(size: Size) -> bool:
    return isinstance(size, Dim) and size.name is not None


def _limits(type: ShapedType) -> tuple[int, int]:
    element = type.element_type
    if element.kind not in "iu" or element.bits == 8 * element.dtype.itemsize:
        return 0, 0
    low = -(1 << (element.bits - 1)) if element.dtype.kind == "i" else 0
    return low, low + (1 << element.bits) - 1


def _wrong_shape(
    name: str, type: ShapedType, extents: Sequence[int], symbols: dict[str, int], words: Words
) -> InputError:
    known = " and ".join(f"{symbol} is {words[word]}" for symbol, word in symbols.items())
    wanted = f"{list(type.shape)}, where {known}" if known else list(type.shape)
    return InputError(
        f"the input {name!r} must have shape {wanted}, not {[words[w] for w in extents]}"
    )
