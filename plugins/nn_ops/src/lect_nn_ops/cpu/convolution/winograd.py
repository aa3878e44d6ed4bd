"""Winograd convolution for 3 by 3 filters, which takes up to four times fewer multiplications.

Patches of the input and the filters are evaluated at a few points, as polynomials. There, the
convolution is one matmul for each pair of points, and interpolation gives the result.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import (
    Dot,
    Tile,
    ceil_div,
    even_split,
    grid,
    pack_panels,
    pinned,
    prefetch_share,
)
from lect_nn_ops.cpu.convolution.sliding import channel_vectors, read_padded
from lect_nn_ops.ops.windows import WindowDimension

_TAPS = 3
# By the side of a patch's result: with their negatives, zero and infinity, these are the points.
# Near 1 and exact in binary, they lose less to rounding than the usual 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
_MIN_CHANNELS = 16
_PATCHES_A_BLOCK = 18
_MIN_BLOCKS_TO_FUSE = 3

_TYPICAL_IMAGE = 256  # The side of a network's input, of which deep layers see a 32nd.

# For the choice of an algorithm, in cycles.
_CYCLES_A_TRANSFORMED_VECTOR = 3
_BYTES_A_CYCLE = 4  # From main memory, where a network's filters are.


@dataclasses.dataclass(frozen=True)
class Transforms:
    """In one dimension, `result = outputs @ ((filters @ taps) * (inputs @ patch))`."""

    inputs: np.ndarray[Any, Any]
    filters: np.ndarray[Any, Any]
    outputs: np.ndarray[Any, Any]

    @classmethod
    def of(cls, side: int) -> Transforms:
        """Toom-Cook's construction, with the divisions left to the filters."""
        points = np.array([0, *(sign * p for p in _POINTS[side] for sign in (1, -1))])
        others = [np.delete(points, k) for k in range(len(points))]
        inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
        scales = [np.prod(p - roots) for p, roots in zip(points, others, strict=True)] + [1]

        def evaluation(terms: int) -> np.ndarray[Any, Any]:
            return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

        return cls(np.array(inputs), evaluation(_TAPS) / np.c_[scales], evaluation(side).T)

    def of_inputs(self, values: Sequence[Scalar]) -> list[Scalar]:
        """The rows of two opposite points differ only in the sign of every other term."""
        results = [_dot(self.inputs[0], values)]
        for row in self.inputs[1:-1:2]:
            even, odd = _dot(row[::2], values[::2]), _dot(row[1::2], values[1::2])
            results += [even + odd, even - odd]
        return [*results, _dot(self.inputs[-1], values)]

    def of_outputs(self, values: Sequence[Scalar]) -> list[Scalar]:
        """Even powers take the sums of opposite points, and odd ones their differences."""
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        folded = [[a + b for a, b in pairs], [a - b for a, b in pairs]]
        return [
            _dot([row[0], row[-1], *row[1:-1:2]], [values[0], values[-1], *folded[power % 2]])
            for power, row in enumerate(self.outputs)
        ]


def _dot(factors: Any, values: Sequence[Scalar]) -> Scalar:
    terms = sorted(zip(factors, values, strict=True), key=lambda term: bool(term[0] != 1))
    scaled = [value if f == 1 else value * float(f) for f, value in terms if f]
    return functools.reduce(operator.add, scaled)


def best_side(
    machine: kx.Machine, x: Tensor, w: Tensor, dims: Sequence[WindowDimension]
) -> int | None:
    """The side of a patch's result that is fastest, or None if direct convolution is."""
    outputs, channels = map(int, w.shape[:2])
    is_plain = all((s.taps, s.stride, s.dilation) == (_TAPS, 1, 1) for s in dims)
    if len(dims) != 2 or not is_plain or min(channels, outputs) < _MIN_CHANNELS:
        return None
    tile = Tile.fitting(machine, Dot.for_floats(machine, x.element_type.carrier.dtype), outputs)
    images = x.shape[0] if isinstance(x.shape[0], int) else 1
    places = [kx.typical(dim.output_size(), _TYPICAL_IMAGE) for dim in dims]
    vectors = (channels + outputs) // tile.lanes

    def cost(side: int | None) -> float:
        step = side or 1
        points = (step + _TAPS - 1) ** 2
        patches = images * ceil_div(places[0], step) * ceil_div(places[1], step)
        weights = points * channels * outputs // (1 if side else tile.dot.depth)
        multiplying = kx.typical(tile.cycles(patches * weights))
        transforming = patches * points * vectors * _CYCLES_A_TRANSFORMED_VECTOR if side else 0
        fetching = weights * tile.dtype.itemsize / _BYTES_A_CYCLE
        return math.hypot(multiplying, fetching) + transforming  # The two overlap only in part.

    return min([None, *_POINTS], key=cost)


def convolve(
    machine: kx.Machine, x: Tensor, w: Tensor, dims: Sequence[WindowDimension], side: int
) -> Tensor:
    return _Convolution(machine, x, w, dims, side).launch()


class _Convolution:
    """A task takes a block of patches, whose evaluations and products fit into the cache."""

    def __init__(
        self, machine: kx.Machine, x: Tensor, w: Tensor, dims: Sequence[WindowDimension], side: int
    ) -> None:
        self.x, self.dims, self.side = x, dims, side
        self.transforms, self.points = Transforms.of(side), side + _TAPS - 1
        self.outputs, self.channels = map(int, w.shape[:2])
        dot = Dot.fma(x.element_type.carrier.dtype)  # Interpolation would amplify bf16's error.
        self.tile = tile = Tile.fitting(machine, dot, self.outputs)
        self.lanes = 2 * tile.lanes
        self.places = [dim.output_size() for dim in dims]
        self.grid = [x.shape[0], *(ceil_div(extent, side) for extent in self.places)]
        self.patches = sizes.product(self.grid)
        all_tiles = ceil_div(self.patches, tile.height)
        self.tiles = even_split(all_tiles, ceil_div(_PATCHES_A_BLOCK, tile.height))
        self.block = self.tiles * tile.height
        self.panel_count = ceil_div(self.outputs, tile.width)
        self.panels = self._evaluated_filters(w)

    def _evaluated_filters(self, w: Tensor) -> Tensor:
        taps = kx.materialize(w.reshape(self.outputs, self.channels, -1).transpose())
        square = np.kron(self.transforms.filters, self.transforms.filters)
        factors = lect.constant(square.astype(self.tile.dtype))
        evaluated = kernel.compute(
            [self.points**2, self.channels, self.outputs],
            lambda p, c, o: kernel.sum(_TAPS**2, lambda t: factors[p, t] * taps[t, c, o]),
        )
        panels = pack_panels(self.tile, kx.materialize(evaluated).reshape(-1, self.outputs))
        return panels.reshape(-1, self.channels, self.tile.width)

    def launch(self) -> Tensor:
        tensor_type, dtype = self.x.ir_context.foundation.tensor_type, self.tile.dtype
        blocks = ceil_div(self.patches, self.block)
        result = tensor_type([self.grid[0], *self.places, self.outputs], dtype)
        shape = [self.points**2, self.block, self.channels]
        work = self.tile.cycles(self.patches * self.panels.size)

        def whole(result: kx.Memory, block: Scalar) -> None:
            evaluated = kx.scratch([1, *shape], dtype)
            for patch in kx.loop(self._count(block)):
                self._evaluate(block, patch, evaluated, 0)
            for panel in kx.loop(self.panel_count):
                self._finish(result, block, panel, evaluated, 0)

        if not isinstance(blocks, int) or blocks >= _MIN_BLOCKS_TO_FUSE:
            return kx.launch(whole, result, tasks=[blocks], work=work)

        # Too few blocks to go round: threads share the evaluations, and then take a panel each.
        def evaluate(evaluated: kx.Memory, patch: Scalar) -> None:
            self._evaluate(patch // self.block, patch % self.block, evaluated, patch // self.block)

        vectors = sizes.product([blocks, *shape]) * 2 // self.lanes
        shared = kx.launch(
            evaluate,
            tensor_type([blocks, *shape], dtype),
            tasks=[self.patches],
            work=vectors * _CYCLES_A_TRANSFORMED_VECTOR,
        )

        def finish(result: kx.Memory, block: Scalar, panel: Scalar) -> None:
            self._finish(result, block, panel, kx.memory(shared), block)

        return kx.launch(finish, result, tasks=[blocks, self.panel_count], work=work)

    def _count(self, block: Scalar) -> Scalar:
        return kx.minimum(self.patches - block * self.block, self.block)

    def _corner(self, block: Scalar, patch: Scalar) -> list[Size]:
        """The image, row and column of a patch's first result."""
        image, row, column = kernel.unflatten(block * self.block + patch, self.grid)
        return [pinned(index) for index in (image, row * self.side, column * self.side)]

    def _both_ways(
        self,
        transform: Callable[[Sequence[Scalar]], list[Scalar]],
        read: Callable[[Scalar, int], Scalar],
        lanes: int,
        count: Any,
    ) -> Iterator[tuple[Scalar, list[Scalar]]]:
        """Transforms the lines that `read` gives, and then yields `count` lines across those."""
        half, lane = kx.scratch([self.points, self.points, lanes], self.tile.dtype), kx.lanes(lanes)
        for i in kx.loop(self.points):
            for j, value in enumerate(transform([read(i, j) for j in range(self.points)])):
                half[j, i, lane] = value
        for line in kx.loop(count):
            yield line, transform([half[line, k, lane] for k in range(self.points)])

    def _evaluate(self, block: Scalar, patch: Scalar, evaluated: kx.Memory, slot: Any) -> None:
        image, *corner = self._corner(block, patch)
        top, left = (at - dim.pad_before for at, dim in zip(corner, self.dims, strict=True))
        for channel, mask in channel_vectors(self.channels, self.lanes // 2, registers=2):
            lanes = channel.lanes

            def read(i: Scalar, j: int, channel: Scalar = channel, mask: Any = mask) -> Scalar:
                return read_padded(self.x, [image, top + i, left + j, channel], mask)

            for j, line in self._both_ways(self.transforms.of_inputs, read, lanes, self.points):
                for i, value in enumerate(line):
                    evaluated.write([slot, i * self.points + j, patch, channel], value, mask)

    def _finish(
        self, result: kx.Memory, block: Scalar, panel: Scalar, evaluated: kx.Memory, slot: Any
    ) -> None:
        tile, count, lane = self.tile, self._count(block), kx.lanes(self.tile.width)
        sums = kx.scratch([self.block, self.points**2, tile.width], tile.dtype)

        def multiply(point: Scalar, t: Scalar, rows: Sequence[Scalar]) -> list[Scalar]:
            at = panel * self.points**2 + point
            return tile.contract(
                rows,
                self.channels,
                lambda row, k: evaluated[slot, point, row, k],
                lambda k: kx.memory(self.panels)[at, k, lane],
                lambda run: prefetch_share(self.panels, [at + 1], run, t, self.tiles),
            )

        for point, t in grid([self.points**2, ceil_div(count, tile.height)]):
            first = t * tile.height
            for patches in tile.rows(block * self.block + first, self.patches, may_be_few=True):
                # A row past the last patch is still inside the block, and is never interpolated.
                rows = [first + r for r in range(len(patches))]
                for row, total in zip(rows, multiply(point, t, rows), strict=True):
                    sums[row, point, lane] = total
        for patch in kx.loop(count):
            self._interpolate(result, self._corner(block, patch), panel, sums, patch)

    def _interpolate(
        self, result: kx.Memory, corner: list[Size], panel: Scalar, sums: kx.Memory, patch: Scalar
    ) -> None:
        (image, top, left), (height, width) = corner, self.places
        lanes = self.lanes if self.tile.width % self.lanes == 0 else self.lanes // 2
        is_ragged = self.outputs % self.tile.width != 0
        for part in kx.loop(self.tile.width // lanes):
            start, within = panel * self.tile.width + part * lanes, part * lanes + kx.lanes(lanes)
            mask = kx.first_lanes(self.outputs - start, lanes) if is_ragged else None

            def read(j: Scalar, i: int, within: Scalar = within) -> Scalar:
                return sums[patch, i * self.points + j, within]

            rows = kx.minimum(height - top, self.side)
            for i, line in self._both_ways(self.transforms.of_outputs, read, lanes, rows):
                for j, value in enumerate(line):
                    for _ in kx.when(kernel.scalar(left + j) < width):
                        result.write(
                            [image, top + i, left + j, start + kx.lanes(lanes)], value, mask
                        )
