"""The loops of one stage, with vectors along memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import lect
import lect_kernel as kernel
from lect import Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.compiler.schedule.nests import Nest, extent_indices, nested_reductions
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.schedule.stage_loops import StageCloner, StageLoops
from lect_kernel.language import indices, ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.functions import FUNCTIONS

_BAND = 16  # A cache line of f32.
_LONG_COLUMN = 256  # From here on, the cache no longer keeps a line of each row that it crosses.
_TASK_ELEMENTS = 4096  # Long rows are cut into tasks of about this many elements.
_SHORTEST_VECTOR = 4
_LONG_CHAINS = {"exp", "exp2", "expm1", "erf", "tanh"}
_LONG_ROW = 512  # From this length on, the idle lanes of a last vector hardly count.


def cost_of(block: lect.Block) -> Size:
    """Rough cycles for one vector of a block."""
    total: Size = 1
    for op in block:
        if op.definition is ops.reduce:
            extent = op.attribute("extent")
            is_ragged = bool(sizes.indices(extent))
            total += (kx.typical(extent) if is_ragged else extent) * cost_of(op.regions[0].block)
        elif op.definition in ops.FUNCTION_NAMES:
            total += FUNCTIONS[ops.FUNCTION_NAMES[op.definition]].cost
        elif op.definition is ops.read:
            total += 2
    return total


def lanes_for(extent: Size, most: int) -> int:
    return min(most, 1 << max(extent - 1, 0).bit_length()) if isinstance(extent, int) else most


class VectorLoops(StageLoops):
    """The loops of one stage. Vectors run along its last loop, or else along its reductions."""

    def __init__(self, stage: Stage, memories: Mapping[Value, Any], machine: kx.Machine) -> None:
        super().__init__(stage, memories)
        self.fetched: Mapping[Operation, Scalar] = {}
        """The values of reads that are at hand already."""
        elements = [result.type.element_type for result in stage.results]
        elements += [read.result.type for read, offset in self.offsets.items() if offset != 0]
        widest = max(element.carrier.dtype.itemsize for element in elements)
        # Two registers at a time give the processor independent work.
        self.lanes = min(64, 2 * machine.vector_bytes // widest)
        if machine.vector_bytes == 32 and self._gains_from_twice_the_lanes():
            self.lanes = min(64, 2 * self.lanes)
        self.is_vertical = bool(self.nest.loops) and self._prefers_vertical()

    def _gains_from_twice_the_lanes(self) -> bool:
        """Without AVX-512's tables, exp and its kin are chains too long for two to fill a core."""
        if self.stage.reduces or not self.nest.loops:
            return False
        length = self.nest.extents[-1]
        is_filled = length % (2 * self.lanes) == 0 or kx.typical(length) >= _LONG_ROW
        functions = {ops.FUNCTION_NAMES.get(op.definition) for op in self.stage.block}
        return is_filled and not functions.isdisjoint(_LONG_CHAINS)

    def _prefers_vertical(self) -> bool:
        last = self.nest.loops[-1]
        ragged = [self.nest.indices.get(name, 0) for name in extent_indices(self.stage.block)]
        if last in sizes.indices(*ragged):
            return False
        vertical = horizontal = 0.0
        for op in self.stage.block:
            if op.definition is ops.reduce:
                nest, offsets = self.reduction_nest(nested_reductions(op))
                vertical += _read_cost(self.nest, offsets, self.lanes // 2)
                horizontal += _read_cost(nest, offsets, self.lanes // 2) * 1.25
        return vertical <= horizontal

    def emit_row(self, row: Sequence[Size]) -> None:
        for values, mask in _iterate(self.nest.extents, self.lanes if self.is_vertical else 1):
            self._emit_element(self.at(values, row), mask)

    def emit_rows(self, rows: Sequence[Size], mask: Scalar | None) -> None:
        """As `emit_row`, for a row in each lane."""
        for values, _ in _iterate(self.nest.extents, 1):
            self._emit_element(self.at(values, rows), mask)

    def emit_task(self) -> Size:
        """Emits one task, and gives the number of them."""
        extents = self.nest.extents
        if not self.is_vertical:
            tasks = sizes.product(extents)
            task = sizes.symbol(indices.TASK, tasks)
            self._emit_element(self.nest.at(kernel.unflatten(task, extents)), None)
            return tasks
        *outer, length = extents
        cost = kx.typical(cost_of(self.stage.block)) if self.stage.reduces else 1
        # A long reduction down wide rows should take several cache lines from each that it visits.
        is_down_columns = cost >= _LONG_COLUMN and sizes.nonnegative(length - 16 * self.lanes)
        lanes = lanes_for(length, self.lanes * (4 if is_down_columns else 1))
        across = self._transposed_loop()
        steps = [_BAND if loop == across else 1 for loop in range(len(outer))]
        steps.append(max(1, _TASK_ELEMENTS // math.prod(steps) // cost // lanes) * lanes)
        grid = [(n + step - 1) // step for n, step in zip(extents, steps, strict=True)]
        tasks = sizes.product(grid)
        parts = kernel.unflatten(sizes.symbol(indices.TASK, tasks), grid)
        starts = [part * step for part, step in zip(parts, steps, strict=True)]

        def count(loop: int) -> Size:
            return sizes.minimum(steps[loop], extents[loop] - starts[loop])

        for i, mask in along(count(-1), lanes, is_whole=length % lanes == 0):
            for k in map(kx.as_size, kx.loop(1 if across is None else count(across))):
                values = [start + k * (loop == across) for loop, start in enumerate(starts[:-1])]
                self._emit_element(self.nest.at([*values, starts[-1] + i]), mask)
        return tasks

    def _transposed_loop(self) -> int | None:
        """The outer loop that runs along memory for a read whose lanes lie far apart.

        A band of it then goes innermost, which uses up each cache line while it is at hand.
        """
        if self.stage.reduces or kx.typical(self.nest.extents[-1]) < _LONG_COLUMN:
            return None
        for offset in self.offsets.values():
            stride = self.nest.stride(offset)
            if stride is not None and kx.typical(stride) >= _BAND:
                for loop in range(len(self.nest.loops) - 1):
                    if self.nest.stride(offset, loop) == 1:
                        return loop
        return None

    def _emit_element(self, indices: Mapping[Index, Size], mask: Scalar | None) -> None:
        self.write_all(indices, _Reducing(self, indices, mask).run_all(self.stage.block), mask)


def _read_cost(nest: Nest, offsets: Sequence[Size], lanes: int) -> float:
    """Rough cycles an element, where vectors run along the last loop of `nest`."""
    if not nest.loops:
        return len(offsets) + 1
    filled = min(lanes, max(1, kx.typical(nest.extents[-1])))
    strides = [nest.stride(offset) for offset in offsets]
    costs = [1 if stride in (0, 1) else 3 if stride in (-1, 2) else lanes for stride in strides]
    return (sum(costs) + 1) / filled


def along(extent: Size, lanes: int, is_whole: bool = False) -> Iterator[tuple[Size, Scalar | None]]:
    if is_whole:
        for i in kx.loop(extent // lanes):
            yield kx.as_size(i * lanes + kx.lanes(lanes)), None
    else:
        for i, mask in kx.vectors(extent, lanes):
            yield kx.as_size(i), mask


def _iterate(extents: Sequence[Size], lanes: int) -> Iterator[tuple[list[Size], Scalar | None]]:
    """Nested loops, the last of which takes up to `lanes` indices at a time."""
    if not extents:
        yield [], None
    elif len(extents) == 1:
        for i, mask in along(extents[0], lanes_for(extents[0], lanes)):
            yield [i], mask
    else:
        for outer in kx.loop(extents[0]):
            for inner, mask in _iterate(extents[1:], lanes):
                yield [kx.as_size(outer), *inner], mask


class _Reducing(StageCloner):
    """Clones a stage, with loops and accumulators for its reductions."""

    def __init__(
        self, loops: VectorLoops, indices: Mapping[Index, Size], tail: Scalar | None
    ) -> None:
        super().__init__(loops, indices, tail)
        self._loops = loops
        self._lanes = Emitter.current().lanes_of(*indices.values())

    def on_read(self, op: Operation, memory: Any, mask: Scalar | None = None) -> Scalar:
        if (value := self._loops.fetched.get(op)) is None:
            return super().on_read(op, memory, mask)
        return value if mask is None else kx.where(mask, value, kernel.scalar(0, value.element))

    def on_reduce(self, op: Operation) -> Scalar:
        chain = nested_reductions(op)
        nest, _ = self._loops.reduction_nest(chain)
        extents = [self.size(extent) for extent in nest.extents]
        term, function = chain[-1].regions[0].block, op.attribute("function")
        across = 1
        is_innermost = not any(inner.definition is ops.reduce for inner in term)
        if self._lanes == 1 and is_innermost and extents:
            across = lanes_for(extents[-1], min(64, 2 * self._loops.lanes))
            across = across if across >= _SHORTEST_VECTOR else 1
        steps = sizes.product([*extents[:-1], *[(n + across - 1) // across for n in extents[-1:]]])
        total = kx.Accumulator(function, op.result.type.dtype, steps, max(across, self._lanes))
        outer_tail = self.tail
        for values, mask in _iterate(extents, across):
            self.known.update(nest.at(values))
            self.tail = outer_tail if mask is None else mask
            total.combine(self.run(term), mask, is_last=mask is not None and len(extents) == 1)
        self.tail = outer_tail
        return kx.fold(function, total.value) if across > 1 else total.value
