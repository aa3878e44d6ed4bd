"""Direct convolution: a matrix product whose left operand is never built.

A row of it is one window. Its elements lie at the window's start plus offsets that all windows
share, so one table of offsets covers taps, dilations, the input's layout and a channel shuffle.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.convolution.panels import pinned, products
from lect_nn_ops.cpu.tiles import Tile, ceil_div, column_mask, cycles, packed
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.windows import Slide

_MOST_TILES_A_TASK = 40


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The windows of an input whose padding is in place, as offsets into its flat memory."""

    shape: Sequence[Size]
    slides: Sequence[Slide]
    is_channels_last: bool

    def offset(self, image: Any, channel: Any, positions: Sequence[Any]) -> Size:
        key = [*positions, channel] if self.is_channels_last else [channel, *positions]
        return sizes.flat_index([kx.as_size(part) for part in (image, *key)], self.shape)

    def start(self, image: Any, *places: Any) -> Size:
        return self.offset(
            image, 0, [p * s.stride for p, s in zip(places, self.slides, strict=True)]
        )

    def element(self, channel: Any, taps: Sequence[Any]) -> Size:
        return self.offset(
            0, channel, [t * s.dilation for t, s in zip(taps, self.slides, strict=True)]
        )


def convolve(
    x: Tensor,
    w: Tensor,
    slides: Sequence[Slide],
    groups: int,
    is_channels_last: bool,
    shuffle_groups: int,
) -> Tensor:
    outputs, depth, *taps = map(int, w.shape)
    columns, places = outputs // groups, [x.shape[0], *(slide.places() for slide in slides)]
    rows = sizes.product(places)
    tile = Tile.fitting(columns, x.element_type.carrier.dtype)
    if depth % tile.group or shuffle_groups > 1 or not is_channels_last:
        tile = dataclasses.replace(tile, group=1)  # A pair must be neighbours in memory.
    source = kx.materialize(tile.left_operand(_padded(x, slides, is_channels_last)))
    in_steps = [*source.shape[:-1], source.shape[-1] // tile.group]
    windows, flat = _Windows(in_steps, slides, is_channels_last), source.reshape(-1)
    matrices = w.reshape(groups, columns, depth, -1).transpose(0, 3, 2, 1)
    panels = packed(matrices.reshape(groups, -1, columns), tile)
    _, panel_count, steps, _ = map(int, panels.shape)
    panels = panels.reshape(-1, steps, tile.width)

    def offset(group: Any, step: Any) -> Scalar:
        *tap, member = kernel.unflatten(step, [*taps, depth // tile.group])
        channel = group * (depth // tile.group) + member
        if shuffle_groups > 1:
            members = groups * depth // shuffle_groups
            channel = channel % shuffle_groups * members + channel // shuffle_groups
        return kernel.scalar(windows.element(channel, tap))

    is_consecutive = math.prod(taps) == 1 and is_channels_last and shuffle_groups == 1
    offsets = None if is_consecutive else kx.materialize(kernel.compute([groups, steps], offset))
    filter_bytes = panels.size * panels.dtype.itemsize
    tiles = _tiles_a_task(rows, tile, filter_bytes)
    block_rows = tiles * tile.height

    def task(result: kx.Memory, block: Scalar, group: Scalar, panel: Scalar) -> None:
        lane, sums = kx.lanes(tile.width), kx.scratch([tile.height, tile.width], tile.dtype)
        block, group, panel = (kernel.scalar(pinned(i)) for i in (block, group, panel))
        for t in kx.loop(ceil_div(kx.minimum(rows - block * block_rows, block_rows), tile.height)):
            first = block * block_rows + t * tile.height
            count = kx.minimum(rows - first, tile.height)
            for height in tile.heights(count, rows):
                pixels = [first + r for r in range(height)]
                if not isinstance(rows, int):
                    pixels = [kx.minimum(pixel, rows - 1) for pixel in pixels]
                starts = [windows.start(*kernel.unflatten(pixel, places)) for pixel in pixels]

                def factors(step: Scalar, starts: list[Size] = starts) -> list[Scalar]:
                    at = kx.as_size(
                        offset(group, step) if offsets is None else offsets[group, step]
                    )
                    return [tile.step_of(flat, [], start + at) for start in starts]

                turn = (t, tiles) if groups * panel_count > 1 else None
                totals = products(tile, height, factors, panels, group * panel_count + panel, turn)
                for r, total in enumerate(totals):
                    sums[r, lane] = total
            # A loop, not one write a row, so that the epilogue is compiled once.
            mask = column_mask(panel * tile.width, columns, tile.width)
            channel = group * columns + panel * tile.width + lane
            for r in kx.loop(count):
                result.write([*kernel.unflatten(first + r, places), channel], sums[r, lane], mask)

    return kx.launch(  # type: ignore[no-any-return]
        task,
        x.ir_context.foundation.tensor_type([*places, outputs], tile.dtype),
        tasks=[ceil_div(rows, block_rows), groups, panel_count],
        work=cycles(rows * panels.size, tile.dtype),
    )


def _padded(x: Tensor, slides: Sequence[Slide], is_channels_last: bool) -> Tensor:
    ends = [[s.before for s in slides], [s.after for s in slides]]
    pads = [n for end in ends for n in ([0, *end, 0] if is_channels_last else [0, 0, *end])]
    return x if all(n == 0 for n in pads) else pad(x, pads=pads)


def _tiles_a_task(rows: Size, tile: Tile, filter_bytes: Size) -> int:
    """Filters that stay in cache allow short blocks, whose results are written nearly in order."""
    most = 8 if kx.typical(filter_bytes) <= kx.machine().l2_bytes // 2 else _MOST_TILES_A_TASK
    if not isinstance(rows, int) or not rows:
        return most
    tiles = ceil_div(rows, tile.height)
    return int(ceil_div(tiles, ceil_div(tiles, most)))
