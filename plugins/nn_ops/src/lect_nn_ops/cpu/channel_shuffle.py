"""Channel shuffle along the innermost axis, as permutations within vector registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.ops.channel_shuffle import channel_shuffle, row_count, row_span, shuffle_rows

_BYTES_A_TASK = 16 * 1024
_BYTES_A_CYCLE = 8  # What a core copies within its second-level cache.
_CHUNK_BYTES = 16  # An x86 register is made of 128-bit chunks, which few shuffles cross.
_MAX_GROUPS_IN_REGISTERS = 16


@lect.traced
def shuffle_strided(
    x: Tensor,
    *,
    groups: int,
    group_channels: int,
    input_stride: int,
    output_stride: int,
    context: kx.LoweringContext,
) -> Tensor:
    channels = groups * group_channels
    rows = row_count(x.size, channels, input_stride)
    return _shuffled(
        context.machine,
        x,
        [row_span(rows, channels, output_stride)],
        _Rows(rows, groups, group_channels),
        source_at=lambda row, channel: [row * input_stride + channel],
        result_at=lambda row, channel: [row * output_stride + channel],
    )


@lect.traced
def shuffle_dense(x: Tensor, *, groups: int, axis: int, context: kx.LoweringContext) -> Tensor:
    count, channels = sizes.product(x.shape[:axis]), int(x.shape[axis])
    rows = _Rows(count, groups, channels // groups)
    shuffled = _shuffled(context.machine, x.reshape(count, channels), [count, channels], rows)
    return shuffled.reshape(x.shape)


class _Rows(NamedTuple):
    number: Size
    groups: int
    members: int


def _shuffled(
    machine: kx.Machine,
    x: Tensor,
    shape: Sequence[Size],
    rows: _Rows,
    source_at: Callable[[Any, Any], Sequence[Any]] = lambda *indices: indices,
    result_at: Callable[[Any, Any], Sequence[Any]] = lambda *indices: indices,
) -> Tensor:
    """The two functions give the indices of a channel of a row, in `x` and in the result."""
    count, groups, members = rows
    row_bytes = groups * members * x.dtype.itemsize
    block, lanes = ceil_div(_BYTES_A_TASK, row_bytes), machine.vector_bytes // x.dtype.itemsize

    def task(result: kx.Memory, index: Scalar) -> None:
        source = kx.memory(x)
        for r in kx.loop(np.minimum(count - index * block, block)):
            row = index * block + r
            if groups > _MAX_GROUPS_IN_REGISTERS:
                for c in kx.loop(members):
                    for g in kx.loop(groups):
                        value = source.read(source_at(row, g * members + c))
                        result.write(result_at(row, c * groups + g), value)
                continue
            for start, width in _windows(members, lanes):
                at = start + kx.lanes(width)
                parts = [source.read(source_at(row, g * members + at)) for g in range(groups)]
                done = start * groups
                for vector in _interleaved(machine, parts):
                    result.write(result_at(row, done + kx.lanes(vector.lanes)), vector)
                    done += vector.lanes

    return kx.launch(
        task,
        x.type.with_shape(shape),
        tasks=[ceil_div(count, block)],
        work=sizes.maximum(count, 0) * row_bytes // _BYTES_A_CYCLE,
    )


def _interleaved(machine: kx.Machine, parts: list[Scalar]) -> list[Scalar]:
    """Vectors that, end to end, hold the first lane of each part, then the second, and so on.

    LLVM makes the best of one long shuffle for AVX-512 and NEON, and for three groups of bytes.
    Otherwise x86 is quick only within each 16 bytes of a register, so those are sorted out last.
    """
    groups, width, element = len(parts), parts[0].lanes, parts[0].element
    chunk = _CHUNK_BYTES // element.dtype.itemsize
    is_older_x86 = "sse2" in machine.features and machine.vector_bytes < 64
    is_held_as_stored = element.carrier is element and element.kind in "iuf"
    if not (is_older_x86 and is_held_as_stored) or (groups, element.bits) == (3, 8):
        return [kx.shuffle(parts, [g * width + c for c in range(width) for g in range(groups)])]
    vectors = _interleaved_within_chunks(parts, chunk)
    if width <= chunk:
        return vectors
    starts = range(0, width, chunk)
    return [kx.shuffle([vector], range(at, at + chunk)) for at in starts for vector in vectors]


def _interleaved_within_chunks(parts: list[Scalar], chunk: int) -> list[Scalar]:
    """Interleaves the parts' first `chunk` lanes into the results' first, and likewise the next."""
    groups, width = len(parts), parts[0].lanes
    if groups > 2 and groups % 2 == 0:
        even, odd = (_interleaved_within_chunks(parts[k::2], chunk) for k in (0, 1))
        pairs = zip(even, odd, strict=True)
        return [vector for a, b in pairs for vector in _interleaved_within_chunks([a, b], chunk)]
    picks = [g * width + c for c in range(min(width, chunk)) for g in range(groups)]
    return [
        kx.shuffle(parts, [p + k for k in range(0, width, chunk) for p in picks[at : at + chunk]])
        for at in range(0, len(picks), chunk)
    ]


def _windows(members: int, lanes: int) -> Iterator[tuple[Any, int]]:
    """Covers a group with vectors, each given by its start and its width.

    The last one reaches back over its neighbour, and writes some values again. That needs no
    masks, which only AVX-512 has for bytes.
    """
    width = min(lanes, 1 << (members.bit_length() - 1))
    for i in kx.loop(members // width):
        yield i * width, width
    if left := members % width:
        width = 1 << (left - 1).bit_length()
        yield members - width, width


def _is_innermost(op: lect.Operation) -> bool:
    """Along another axis whole runs of elements move, which the op's own body does as well."""
    shape, axis = op.result.type.shape, channel_shuffle.keywords(op)["axis"]
    channels = shape[axis]
    return isinstance(channels, int) and channels > 0 and sizes.product(shape[axis:]) == channels


KERNELS = [
    lect.Kernel(channel_shuffle, shuffle_dense, when=_is_innermost),
    lect.Kernel(shuffle_rows, shuffle_strided),
]
