"""Routines: work that a target does in its own way, with a vendor's library for one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import lect
from lect import Size, Tensor
from lect_kernel.language import ops
from lect_kernel.language.formulas import compute, element
from lect_kernel.language.functions import fills_dtype


def call(
    routine: str,
    operands: Sequence[Tensor],
    results: Sequence[lect.ShapedType],
    arguments: Sequence[Size] = (),
    text: Sequence[str] = (),
) -> list[Tensor]:
    """The tensors that a routine of the target writes. It gets them and its operands row-major."""
    # A routine cannot read a bit-packed constant. The copy of any other operand is optimised away.
    operands = [x if fills_dtype(x.element_type) else _copied(x) for x in operands]
    return list(
        ops.call(*operands, routine=routine, arguments=arguments, text=text, results=results)
    )


def _copied(x: Tensor) -> Tensor:
    return compute(x.shape, lambda *indices: element(x, indices), x.element_type)


class Gemm(NamedTuple):
    """The arguments of the routine `gemm`: `batch` products of `rows` by `depth` by `columns`.

    A stride counts the elements from one matrix of an operand to the next; 0 repeats the first.
    An operand that is transposed (1) is stored column by column.
    """

    batch: Size
    rows: Size
    depth: Size
    columns: Size
    left_stride: Size
    right_stride: Size
    left_transposed: Size = 0
    right_transposed: Size = 0


def gemm(left: Tensor, right: Tensor, product: Gemm, shape: Sequence[Size]) -> Tensor:
    """Matrix products of floats, as a tensor of `shape`. Narrow floats are summed in f32."""
    return call("gemm", [left, right], [left.type.with_shape(shape)], product)[0]
