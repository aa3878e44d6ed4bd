"""Activations rounded to int8 in groups, times the levels of quantised weights as bytes.

With the activations `step * q` and the weights `scale * unit * (bytes - bias) + offset`, a group
adds `step * scale * unit * (q . bytes - bias * sum(q)) + offset * step * sum(q)` to a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import ElementType, Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.blocking import Blocking
from lect_kernel.contraction.dots import Dot
from lect_kernel.contraction.gemm import CacheBlock, Microkernel, gemm
from lect_kernel.contraction.indexing import ceil_div
from lect_kernel.contraction.packed.matrices import Quantized
from lect_kernel.contraction.packed.panels import RUN, QuantizedPanels, span_of
from lect_kernel.contraction.tile import Tile
from lect_kernel.language.functions import Array

_TOP = 127
_MIN_SPAN = 8
_MAX_SHUFFLED_LEVELS = 16
_SMALLEST_PEAK = np.float32(2.0**-119)  # Below it, a step would be subnormal.
_ROUNDER = np.float32(1.5 * 2**23)  # In a sum with it, the last bit is worth 1.
_CYCLES_A_GROUP = 30

_Group: TypeAlias = tuple[Scalar, Scalar, Scalar | None, Callable[[int], Scalar]]
"""A group's number in its block, its scales and offsets, and the bytes of each of its steps."""


@dataclass(frozen=True)
class Plan:
    """Level `code` is `unit * (byte - bias)`, where the byte is `table[code]` or else the code."""

    tile: Tile
    unit: float
    bias: float
    table: Array | None
    is_flipped: bool
    """Whether the instruction takes the byte less 128, as signed."""

    @classmethod
    def choose(cls, machine: kx.Machine, matrix: Quantized) -> Plan | None:
        """None where the machine or the weights have nothing to gain, or it is not allowed."""
        levels, span = matrix.levels, span_of(matrix)
        if machine.precision != "int8" or isinstance(levels, ElementType) or span < _MIN_SPAN:
            return None
        if not np.isfinite(levels).all() or not levels.any():
            return None
        if matrix.spacing is not None:
            unit, table, top = float(matrix.spacing), None, len(levels) - 1
            bias = -float(levels[0]) / unit
        elif len(levels) <= _MAX_SHUFFLED_LEVELS:
            unit = _unit(levels.astype(np.float64))
            multiples = np.rint(levels / unit)
            table = np.resize(multiples - multiples[0], _MAX_SHUFFLED_LEVELS).astype(np.uint8)
            bias, top = -float(multiples[0]), int(table.max())
        else:
            return None
        if (dot := Dot.for_levels(machine, top, span)) is None:
            return None
        is_flipped = dot.rhs == np.int8 and top > _TOP
        # Each sum takes two registers: one of integers for its group, and one of floats.
        tile = Tile(machine, dot, height=6 if machine.vector_registers > 16 else 4, vectors=2)
        return cls(tile, unit, bias - 128 * is_flipped, table, is_flipped)


def _unit(levels: Array) -> float:
    """What the levels are small multiples of, or else the step that rounds them to 8 bits."""
    magnitudes = np.abs(levels)
    for count in range(1, _TOP + 1):
        multiples = magnitudes * count / magnitudes.max()
        if np.allclose(multiples, np.rint(multiples), rtol=0, atol=1e-5):
            break
    return float(magnitudes.max() / count)


def multiply(plan: Plan, panels: QuantizedPanels, lhs: Tensor, columns: Size) -> Tensor:
    tile, rows, span, width = plan.tile, lhs.shape[0], panels.span, plan.tile.width
    span_steps = span // tile.dot.depth
    few = tile.height - 2  # Up to so many rows, a tile unpacks the weights in its registers.
    # Without an offset the bias starts the integer sums, where it costs no instruction.
    has_offset = bool(panels.matrix.zero or panels.matrix.offset or plan.bias % 1)
    bias = None if has_offset else int(plan.bias)
    codes, steps, sums = _quantize(lhs, panels.depth, span, bias)
    outer = replace(tile, dot=replace(tile.dot, accumulator=np.dtype(np.float32)))
    blocking = Blocking.by_panel(outer, [rows, columns], panels.depth, RUN // tile.dot.depth)

    table = None if plan.table is None else lect.constant(plan.table ^ 128 * plan.is_flipped)

    def as_bytes(four: Scalar) -> Scalar:
        if table is not None:
            return kernel.element(table, [four.view(np.uint8)]).view(np.uint32)
        return four ^ 0x80808080 if plan.is_flipped else four

    def unpacked(block: CacheBlock) -> Iterator[_Group]:
        panel, first = block.first_panel, block.first_step * tile.dot.depth
        for run in kx.loop(block.steps * tile.dot.depth // RUN):
            word = panels.words(panel, first // RUN + run)
            for k in range(0, RUN, span):
                zero, scale, offset = panels.affine(panel, first + run * RUN + k)
                scale = kernel.scalar(1, np.float32) if scale is None else scale
                if has_offset and (zero is not None or plan.bias):
                    shift = np.float32(plan.bias * plan.unit)
                    lowest = -scale * (shift if zero is None else zero + shift)
                    offset = lowest if offset is None else offset + lowest

                def level_bytes(step: int, k: int = k, word: Any = word) -> Scalar:
                    return as_bytes(panels.layout.extract(word, k + 4 * step, codes=4))

                yield (run * RUN + k) // span, scale * np.float32(plan.unit), offset, level_bytes

    def load(block: CacheBlock) -> Microkernel:
        lane, count = kx.lanes(width), ceil_div(blocking.block_steps, span_steps)
        words = kx.scratch([count, span_steps, width], np.uint32)
        terms = kx.scratch([count, 1 + has_offset, width], np.float32)
        for _ in kx.when(kernel.scalar(rows) > few):
            for g, scale, offset, level_bytes in unpacked(block):
                terms[g, 0, lane] = scale
                if offset is not None:
                    terms[g, 1, lane] = offset
                for step in range(span_steps):
                    words[g, step, lane] = level_bytes(step)

        def cached() -> Iterator[_Group]:
            for g in kx.loop(block.steps // span_steps):
                offset = terms[g, 1, lane] if has_offset else None
                yield g, terms[g, 0, lane], offset, partial(lambda g, at: words[g, at, lane], g)

        def microkernel(_: Scalar, __: Scalar, rows: Sequence[Size], lhs: Any) -> list[Scalar]:
            totals = [kx.Variable(0, np.float32, width) for _ in rows]
            for g, scale, offset, level_bytes in unpacked(block) if len(rows) <= few else cached():
                group = block.first_step // span_steps + g
                products = tile.contract(
                    rows,
                    [range(span_steps)],
                    partial(lambda first, row, step: lhs(row, first + step), g * span_steps),
                    level_bytes,
                    initial=[sums[row, group] if bias else 0 for row in rows],
                )
                for row, total, product in zip(rows, totals, products, strict=True):
                    value = kernel.fma(product.astype("f4"), scale * steps[row, group], total.value)
                    total.value = (
                        value if offset is None else kernel.fma(offset, sums[row, group], value)
                    )
            return [total.value for total in totals]

        return microkernel

    return gemm(blocking, codes, load)


def _quantize(x: Tensor, depth: Size, span: int, bias: int | None) -> Sequence[Tensor]:
    """The bytes `q`, and for each group `step`, and `-bias * sum(q)` or else `step * sum(q)`."""
    rows, groups = x.shape[0], depth // span

    def task(codes: kx.Memory, steps: kx.Memory, sums: kx.Memory, row: Scalar) -> None:
        for g in kx.loop(groups):
            at = [row, g * span + kx.lanes(span)]
            mask = None if depth == x.shape[1] else kx.first_lanes(x.shape[1] - g * span, span)
            values = kx.memory(x).read(at, mask)
            # Compared as integers, a NaN is the largest, and so reaches the result.
            bits = kx.fold("max", abs(values).view(np.int32))
            peak = kx.maximum(bits, _SMALLEST_PEAK.view(np.int32)).view(np.float32)
            q = (values * (_TOP / peak) + _ROUNDER).view(np.int32) - _ROUNDER.view(np.int32)
            codes.write(at, q.astype(np.int8))
            steps[row, g] = step = peak * np.float32(1 / _TOP)
            total = kx.fold("add", q)
            sums[row, g] = total.astype(np.float32) * step if bias is None else total * -bias

    type_of = x.ir_context.foundation.tensor_type
    types = [
        type_of([rows, depth], np.int8),
        type_of([rows, groups], np.float32),
        type_of([rows, groups], np.float32 if bias is None else np.int32),
    ]
    results: Sequence[Tensor] = kx.launch(
        task, *types, tasks=[rows], work=rows * groups * _CYCLES_A_GROUP
    )
    return results
