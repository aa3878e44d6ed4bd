"""Writes out fused nodes as one piece of kernel IR, with a check wherever an index is in doubt."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.code import KernelCode
from lect_kernel.compiler.formula import binding, own_indices
from lect_kernel.compiler.fusion import Fused
from lect_kernel.compiler.graph import Buffer, Node
from lect_kernel.compiler.replay import Readable, Replay, both
from lect_kernel.compiler.storage import Stored
from lect_kernel.evaluation import carried
from lect_kernel.language import loops, ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.memory import Memory, as_size
from lect_kernel.language.scalar import Scalar, is_within, rounded, scalar, where


class Wiring:
    """The nodes of a `Fused` in a fixed order, and its inputs. Equal keys mean equal kernels.

    A fault's code is one more than the position of its node.
    """

    def __init__(self, fused: Fused) -> None:
        self.fused = fused
        self.nodes = [fused.root]
        self.inputs: list[Buffer] = []
        self.literals: dict[Buffer, Any] = {}
        inside = {*fused.inlined, fused.launch} - {None}
        names: dict[Buffer, Hashable] = {}
        for node in self.nodes:
            for buffer in node.inputs:
                if buffer in names:
                    continue
                if buffer.producer is not None and buffer.producer in inside:
                    names[buffer] = -len(self.nodes)
                    self.nodes.append(buffer.producer)
                elif buffer.constant and buffer.count == 1:
                    value = self.literals[buffer] = carried(buffer.constant.value, buffer.element)
                    names[buffer] = value.tobytes()
                else:
                    names[buffer] = len(self.inputs), buffer.constant is not None
                    self.inputs.append(buffer)
        self.key = tuple((node.op, *[names[b] for b in node.inputs]) for node in self.nodes)


@dataclass(frozen=True, eq=False)
class Stage:
    """One formula over real buffers, which are the arguments of `block`.

    Its indices are `$0`, `$1`, ..., and its loads are reads that are safe as they stand.
    """

    block: lect.Block
    shape: tuple[Size, ...]
    element: lect.ElementType
    reads: tuple[Operation, ...]
    reduces: bool


def write_stage(wiring: Wiring) -> Stage:
    result = wiring.fused.root.outputs[0]
    with Emitter(result.type.ir_context) as emitter:
        for extent in result.shape:
            emitter.symbol(extent)
        memories = {b: Memory(emitter.block.add_argument(b.type)) for b in wiring.inputs}
        value = _Elements(wiring, memories).compute(
            wiring.fused.root, own_indices(result.shape), None
        )
        emitter.give(value.value)
    inside = [inner for op in emitter.block for inner in op.walk()]
    reads = tuple(op for op in inside if op.definition is ops.read)
    reduces = any(op.definition is ops.reduce for op in inside)
    return Stage(emitter.block, result.shape, result.element, reads, reduces)


def write_launch(wiring: Wiring) -> KernelCode:
    """A loop kernel, reading through its views and writing through its epilogue."""
    fused = wiring.fused
    launch = fused.launch or fused.root
    block = launch.op.regions[0].block
    with Emitter(launch.op.ir_context) as emitter:
        memories = {b: Stored.argument(b.type, b.constant is not None) for b in wiring.inputs}
        results: list[Any] = [Stored.argument(buffer.type) for buffer in fused.root.outputs]
        elements = _Elements(wiring, memories)
        if fused.launch:
            results = [_Epilogue(elements, results[0])]
        operands = [memories.get(buffer) or _View(elements, buffer) for buffer in launch.inputs]
        values = dict(zip(block.arguments, [*operands, *results], strict=True))
        Replay(values, {}, first_fault=wiring.nodes.index(launch)).run(block)
    return KernelCode(emitter.block, launch.op.attribute("tasks"), launch.op.attribute("work"))


class _Elements:
    """The value of any element of any buffer of a `Fused`."""

    def __init__(self, wiring: Wiring, memories: Mapping[Buffer, Readable]) -> None:
        self.wiring = wiring
        self.memories = memories
        self.given: dict[Buffer, Scalar] = {}
        self.generation = 0

    def of(self, buffer: Buffer, indices: Sequence[Size], mask: Scalar | None) -> Scalar:
        if buffer in self.given:
            return self.given[buffer]
        if buffer in self.wiring.literals:
            return scalar(self.wiring.literals[buffer].reshape(()))
        known = Emitter.current().known
        key = (buffer, self.generation, None if mask is None else mask.value, *indices)
        if key not in known:
            if buffer in self.memories:
                value = self.memories[buffer].read(indices, mask)
            else:
                node = buffer.producer
                assert node is not None and node.formula is not None
                value = self.compute(node, indices, mask)
                value = value if node.formula.view else rounded(value, buffer.element)
            known[key] = value if value.size is not None else scalar(value, buffer.element.carrier)
        return known[key]  # type: ignore[no-any-return]

    def compute(self, node: Node, indices: Sequence[Size], mask: Scalar | None) -> Scalar:
        assert node.formula is not None
        return _Inlining(self, node, indices, mask).run(node.formula.block)  # type: ignore[no-any-return]


class _Inlining(Replay):
    """Replays one formula. A checked load out of range spoils all that is computed from it."""

    def __init__(
        self, elements: _Elements, node: Node, indices: Sequence[Size], mask: Scalar | None
    ) -> None:
        assert node.formula is not None
        arguments = dict(zip(node.formula.block.arguments, node.inputs, strict=True))
        super().__init__(arguments, binding(indices))
        self._elements, self._node, self._mask = elements, node, mask
        self._accesses = node.formula.accesses
        self._spoiled: dict[Value, Scalar] = {}

    def op(self, op: Operation, operands: list[Any]) -> Any:
        if self._spoiled:
            used = op.regions[0].captures() if op.regions else op.operands
            marks = [self._spoiled.get(value, False) for value in used]
            if op.definition is ops.select and any(mark is not False for mark in marks[1:]):
                marks = [marks[0], where(operands[0], *marks[1:])]
            for mark in marks:
                self._spoil(op, mark)
        return super().op(op, operands)

    def _spoil(self, op: Operation, mark: Any) -> None:
        if mark is not False:
            self._spoiled[op.result] = mark | self._spoiled.get(op.result, False)

    def on_load(self, op: Operation, buffer: Buffer, *computed: Scalar) -> Scalar:
        inside, indices, supply = scalar(True), [], iter(computed)
        for axis, size in enumerate(op.attribute("indices")):
            extent = buffer.shape[axis]
            if size is None:
                position = scalar(next(supply), np.int64)
                within = is_within(position, extent)
                inside &= within
                indices.append(as_size(where(within, position, 0)))
            else:
                indices.append(self.size(size))
                if axis in self._accesses[op].doubts:
                    inside &= is_within(indices[-1], extent)
        if op.attribute("checked") and not inside.literal:
            self._spoil(op, ~inside)
        if inside.literal is not None and not inside.literal:
            return scalar(0, buffer.element.carrier)
        return self._elements.of(buffer, indices, both(self._mask, inside))

    def finish(self, terminator: Operation, value: Scalar) -> Scalar:
        if (mark := self._spoiled.get(terminator.operands[0])) is not None:
            code = 1 + self._elements.wiring.nodes.index(self._node)
            loops.fault(mark if self._mask is None else mark & self._mask, code)
        return value


@dataclass(frozen=True)
class _View:
    """An operand of a loop kernel that is computed where it is read."""

    elements: _Elements
    buffer: Buffer

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        value = self.elements.of(self.buffer, key, mask)
        is_read = self.buffer not in self.elements.wiring.literals and self._base()[0] is not None
        return value if mask is None or is_read else where(mask, value, scalar(0, value.element))

    def prefetch(self, key: Sequence[Size], level: int) -> None:
        memory, indices = self._base(key)
        if isinstance(memory, Stored):
            memory.prefetch(indices, level)

    def _base(self, key: Sequence[Size] = ()) -> tuple[Readable | None, Sequence[Size]]:
        buffer, memories = self.buffer, self.elements.memories
        while buffer not in memories:
            formula = buffer.producer and buffer.producer.formula
            if buffer.producer is None or not formula or formula.view is None:
                return None, key
            at = binding(key)
            key = [sizes.substitute(i, at) for i in formula.view.indices if i is not None]
            buffer = buffer.producer.inputs[formula.view.operand]
        return memories[buffer], key


@dataclass(frozen=True)
class _Epilogue:
    """The result of a loop kernel: a write computes the root's element, and stores that."""

    elements: _Elements
    destination: Stored

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        fused = self.elements.wiring.fused
        assert fused.launch is not None
        result = fused.launch.outputs[0]
        for access in reversed(fused.path):
            key = access.invert(key)
        self.elements.given[result] = rounded(scalar(value, result.element.carrier), result.element)
        self.elements.generation += 1
        self.destination.write(key, self.elements.compute(fused.root, key, mask), mask)
