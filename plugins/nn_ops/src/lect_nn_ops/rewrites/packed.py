"""Finds the matmuls whose weights are decoded from fewer bits, and look-ups in the same weights."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lect import ConstantLike, ElementType, OpDefinition, Operation, Tensor, Value, sizes
from lect_kernel.contraction import Quantized
from lect_nn_ops.block_type import BlockType
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.blocks import decode_blocks
from lect_nn_ops.ops.elementwise import add, cast, divide, multiply, subtract
from lect_nn_ops.ops.indexing import gather
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.packed import packed_gather, packed_matmul
from lect_nn_ops.ops.views import broadcast_to, reshape, transpose
from lect_nn_ops.rewrites.operands import orders, producer, rebuilt


class _Packed(NamedTuple):
    """The arguments of a packed op, and the `source` of its weights."""

    source: Value[Any]
    operands: list[Tensor | None]
    axis: int
    group: int = 1

    def given_to(self, op: OpDefinition, first: Tensor) -> Tensor:
        result: Tensor = op(first, *self.operands, axis=self.axis, group=self.group)
        return result


@NnDialect.rewrite(matmul, phase="optimize", target="simd", benefit=20)
def find_packed_matmul(op: Operation) -> Tensor | None:
    a, b = map(Tensor, op.operands)
    if a.element_type.carrier.dtype != np.float32:
        return None
    if b.shape[-1] != 1 and (found := _find(b.value, axis=0)):
        return found.given_to(packed_matmul, a)
    if a.shape[-2] != 1 and (found := _find(a.value, axis=1)):
        return found.given_to(packed_matmul, b.mT).mT
    return None


@NnDialect.rewrite(matmul, phase="optimize", target="gpu", benefit=20)
def find_block_matmul(op: Operation) -> Tensor | None:
    """The op's formula decodes blocks as it sums. Other packed weights are left to gemm."""
    a, b = map(Tensor, op.operands)
    found = _find(b.value, axis=0) if a.element_type.carrier.dtype == np.float32 else None
    is_blocks = found and isinstance(found.source.type.element_type, BlockType)
    return found.given_to(packed_matmul, a) if found and is_blocks and b.shape[-1] != 1 else None


@NnDialect.rewrite((gather, decode_blocks), phase="optimize", target="simd")
def find_tied_embedding(op: Operation) -> Tensor | None:
    """A look-up that is tied to no matmul reads its weights as they are, with no copy."""
    look_up = op if op.definition is gather else producer(op.operands[0], gather)
    if (
        look_up is None
        or len(look_up.operands[0].type.shape) != 2
        or look_up.attribute("axis", 0) % 2
    ):
        return None
    table, indices = look_up.operands
    found = _find(table, axis=1) if look_up is op else _Packed(table, [Tensor(table)], axis=1)
    if found is None or not _is_multiplied(found.source):
        return None
    return found.given_to(packed_gather, Tensor(indices)).astype(op.result.type.element_type)


def _is_multiplied(weights: Value[Any]) -> bool:
    return any(
        _is_multiplied(user.result)
        if user.definition is reshape
        else user.definition is packed_matmul
        and user.operands[1] is weights
        and user.attribute("axis")
        for user in weights.users
    )


def _find(matrix: Value[Any], axis: int) -> _Packed | None:
    """How a matrix that is summed along `axis` comes from packed weights, if it does."""
    if len(matrix.type.shape) != 2:
        return None
    if view := producer(matrix, transpose):
        return _find(view.operands[0], view.attribute("axes")[axis] % 2)
    if decoding := producer(matrix, decode_blocks):
        (blocks,) = decoding.operands
        return _Packed(blocks, [Tensor(blocks)], axis) if axis == 1 else None
    conversion = producer(matrix, cast)
    if conversion and producer(_unviewed(conversion.operands[0]), decode_blocks):
        # The weights of a model in f16 keep the digits that this cast would round away.
        return _find(conversion.operands[0], axis) if matrix.type.element_type.kind == "f" else None
    grouped = view.operands[0] if (view := producer(matrix, reshape)) else matrix
    for scaled, offset in _steps(grouped, add):
        for centred, scale in _steps(scaled, multiply, divide):
            for numbers, zero in _steps(centred, subtract):
                weights = _narrow_constant(numbers)
                if weights and weights.type.shape == grouped.type.shape:
                    if scale and producer(scaled, divide):
                        scale = (1 / Tensor(scale).astype(np.float32)).value
                    return _in_groups(Tensor(matrix), axis, weights, [scale, zero, offset])
    return None


def _steps(value: Value[Any], *definitions: OpDefinition) -> list[Any]:
    """Each way to see floats as `x op operand`, and first themselves, with no operand."""
    op = producer(value, *definitions)
    return [(value, None), *(orders(op) if op and value.type.element_type.kind == "f" else ())]


def _unviewed(value: Value[Any]) -> Value[Any]:
    while view := producer(value, transpose, reshape):
        value = view.operands[0]
    return value


def _narrow_constant(value: Value[Any]) -> Value[Any] | None:
    """The constant of few bits, or the view of one, that has the same numbers as `value`."""
    if view := producer(value, transpose, reshape):
        narrow = _narrow_constant(viewed := view.operands[0])
        return narrow and (value if narrow is viewed else rebuilt(view, [narrow]).value)
    conversion = producer(value, cast)
    weights = conversion.operands[0] if conversion else value
    element, source = weights.type.element_type, _unviewed(weights).op
    is_narrow = element.kind in "iuf" and element.bits <= Quantized.MAX_BITS
    if is_narrow and source and source.has(ConstantLike):
        return weights if _is_exact(element, value.type.element_type) else None
    return None


def _is_exact(element: ElementType, wide: ElementType) -> bool:
    """Whether a cast changes none of the numbers of a narrow type."""
    if element is wide or (wide.dtype == np.float32 and wide.carrier is wide):
        return True
    if element.bits > 8 or wide.kind != "f":
        return False
    with np.errstate(all="ignore"):
        values = np.float32(element.decode(np.arange(1 << element.bits, dtype=np.uint8)))
        return np.array_equal(wide.decode(wide.encode(values)), values, equal_nan=True)


def _in_groups(
    matrix: Tensor, axis: int, weights: Value[Any], parameters: list[Value[Any] | None]
) -> _Packed | None:
    """The parameters broadcast to the weights, which `matrix` may then reshape: with weights of
    `[n, 4, 32]`, scales of `[n, 4, 1]` and a matrix of `[n, 128]`, the groups are of 32."""
    shape = weights.type.shape
    cut = next((k for k in range(len(shape)) if sizes.product(shape[:k]) == matrix.shape[0]), None)
    if cut is None:
        return None
    summed, others = range(cut), range(cut, len(shape))
    summed, others = (others, summed) if axis else (summed, others)
    given = [None if x is None else Tensor(_narrow_constant(x) or x) for x in parameters]
    extents = [(1,) * (len(shape) - x.ndim) + x.shape for x in given if x is not None]
    last = max((k for k in summed if any(own[k] != 1 for own in extents)), default=-1)

    def as_matrix(x: Tensor) -> Tensor:
        own = (1,) * (len(shape) - x.ndim) + x.shape
        kept = [k for axes in (summed, others) if any(own[j] != 1 for j in axes) for k in axes]
        full = [n if k in kept and (k in others or k <= last) else 1 for k, n in enumerate(shape)]
        x = x if tuple(full) == own else broadcast_to(x, shape=full)
        return x.reshape(math.prod(full[:cut]), math.prod(full[cut:]))

    operands = [
        Tensor(weights).reshape(matrix.shape),
        *[x if x is None else as_matrix(x) for x in given],
    ]
    group = max(math.prod(shape[k] for k in summed if k > last), 1)
    return _Packed(_unviewed(weights), operands, axis, group)
