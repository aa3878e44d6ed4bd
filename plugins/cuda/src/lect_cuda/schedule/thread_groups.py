"""Thread groups: the threads of a block that share the work on one row, or on one reduction."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

import lect_kernel as kernel
from lect import Operation, Size, sizes
from lect_cuda.geometry import BLOCK, WARP, ceil_div
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel import targets as kt
from lect_kernel.targets import ops

_UNKNOWN_EXTENT = 512


def likely(size: Size) -> int:
    """A guess at a size. One that varies is taken to be long, since idle threads cost little."""
    return size if isinstance(size, int) else max(_UNKNOWN_EXTENT, kx.typical(size))


def barrier() -> None:
    kx.intrinsic("barrier")


class ThreadGroup:
    """One of `count` groups of `size` threads, which are `stride` threads apart.

    Every thread of a block must reach its barriers, so the groups that fill up the last block
    repeat the last `item`, and are not `active`.
    """

    def __init__(self, count: Size, size: int, stride: int = 1, lanes: int = 1) -> None:
        self.size, self.stride, self.lanes = size, stride, lanes
        self.in_block = BLOCK // size
        self.tasks = count if size == 1 else ceil_div(count, self.in_block) * BLOCK
        task = sizes.symbol(kt.indices.TASK, self.tasks)
        number = task // (stride * size) * stride + task % stride
        self.thread, self.member = task % BLOCK, task // stride % size
        self.slot = number % self.in_block
        self.active = kernel.scalar(number) < count
        last = kernel.scalar(sizes.minimum(number, count - 1), np.int64)
        self.item = number if self.active.literal else kx.as_size(last, count)

    def divide(self, extents: Sequence[Size], lanes: int) -> tuple[int, int, list[Size]]:
        """The loop to divide up, the lanes to take it in, and the extents that each member runs.

        It is the last loop, unless that is short.
        """
        lengths = [likely(extent) for extent in extents]
        last = len(extents) - 1
        divided = (
            last if lengths[-1] >= self.size else max(range(last, -1, -1), key=lengths.__getitem__)
        )
        extent = extents[divided]
        if divided != last:
            lanes = 1
        elif isinstance(extent, int):
            lanes = int(np.gcd(extent, lanes))  # Otherwise most rows would not be aligned.
        turns = ceil_div(extent, self.size * lanes)
        return divided, lanes, [*extents[:divided], turns, *extents[divided + 1 :]]

    def share(
        self, extents: Sequence[Size], lanes: int
    ) -> Iterator[tuple[list[Size], Scalar | None]]:
        """Nested loops, one of which the members divide up."""
        divided, lanes, own = self.divide(extents, lanes)
        extent, step = extents[divided], self.size * lanes
        for values in nested(own):
            first = values[divided] * step + self.member * lanes
            values[divided] = kx.as_size(first + kx.lanes(lanes))
            for _ in kx.when(extent % step == 0 or kernel.scalar(first) < extent):
                yield values, None if extent % lanes == 0 else kx.first_lanes(extent - first, lanes)

    def combine(self, function: str, value: Scalar) -> Scalar:
        """The members' values as one, which all of them get."""
        distance, span = self.stride, self.stride * self.size
        while distance < min(span, WARP):
            other = kx.intrinsic("exchange", value, np.int32(distance), dtype=value.dtype)
            value, distance = kx.apply(function, value, other), 2 * distance
        if distance == span:
            return value
        partial = kt.Stored.scratch([BLOCK], value.element, shared=True)
        partial.write([self.thread], value)
        barrier()
        first = self.thread // span * span + self.thread % distance
        parts = [partial.read([first + at]) for at in range(0, span, distance)]
        return functools.reduce(functools.partial(kx.apply, function), parts)


def nested(extents: Sequence[Size]) -> Iterator[list[Size]]:
    """Loops that one thread runs alone."""
    if not extents:
        yield []
        return
    for outer in kx.loop(extents[0]):
        for inner in nested(extents[1:]):
            yield [kx.as_size(outer), *inner]


class Reducing(kt.StageCloner):
    """Clones a stage for one element. A `group` shares its outermost reductions."""

    def __init__(
        self, loops: kt.StageLoops, indices: Mapping[sizes.Index, Size], group: ThreadGroup | None
    ) -> None:
        super().__init__(loops, indices, None)
        self._loops, self._group = loops, group

    def on_reduce(self, op: Operation) -> Scalar:
        chain = kt.nested_reductions(op)
        nest, _ = self._loops.reduction_nest(chain)
        extents = [self.size(extent) for extent in nest.extents]
        term, function = chain[-1].regions[0].block, op.attribute("function")
        group, self._group = self._group, None
        steps: Iterator[tuple[list[Size], Scalar | None]]
        if group and extents:
            is_innermost = not any(inner.definition is ops.reduce for inner in term)
            packet = group.lanes if is_innermost else 1
            steps, own = group.share(extents, packet), group.divide(extents, packet)[2]
        else:
            steps, own = ((values, None) for values in nested(extents)), extents
        identity = kernel.scalar(kx.identity_of(function, op.result.type.dtype))
        total = kx.Accumulator(function, op.result.type.dtype, sizes.product(own))
        for values, self.tail in steps:
            self.known.update(nest.at(values))
            value = self.run(term)
            lanes = kt.Emitter.current().lanes_of(*values)
            if value.lanes < lanes:  # A term that is the same in every lane still counts in each.
                value = kx.shuffle([value], [0] * lanes)
            if self.tail is not None:
                value = kx.where(self.tail, value, identity)
            total.combine(kx.fold(function, value))
        self._group, self.tail = group, None
        return group.combine(function, total.value) if group and extents else total.value
