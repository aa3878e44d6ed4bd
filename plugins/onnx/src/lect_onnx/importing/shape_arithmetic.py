"""Arithmetic on shapes, done while importing.

Exporters compute the argument of a Reshape with a chain of Shape, Gather, Unsqueeze and Concat.
Here such nodes act on small arrays of sizes, so that the program is left with a reshape to
`(batch, length, 12, 32)` and no op of the chain. A rule that cannot tell its result gives None,
and the node is converted like any other.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lect import Dim, Size, sizes
from lect_onnx.files.tensors import Array
from lect_onnx.importing.registry import Converter, NodeInfo
from lect_onnx.importing.value import OnnxValue

MOST_ELEMENTS = 64
# Each step may double the length of an expression. One longer than this is left to the run.
_LONGEST_SIZE = 1000

_RULES: dict[str, Converter] = {}


class _UndecidedError(Exception):
    """The result depends on the values of symbols in a way that sizes cannot express."""


def fold(node: NodeInfo, inputs: Sequence[OnnxValue | None], attributes: Mapping[str, Any]) -> Any:
    """The node's result, if it is arithmetic on a few known integers. Otherwise None."""
    rule = _RULES.get(node.op_type)
    given = [operand for operand in inputs if operand is not None]
    if rule is None or not all(map(is_small, given)) or any(x.known is None for x in given):
        return None
    try:
        result = rule(node, inputs, attributes)
    except _UndecidedError:
        return None
    if result is None or not is_small(result):
        return None
    return None if any(len(str(size)) > _LONGEST_SIZE for size in result.sizes()) else result


def is_small(operand: OnnxValue) -> bool:
    count = operand.size
    is_shape_type = operand.element.dtype in (np.int64, np.int32, np.bool_)
    return is_shape_type and isinstance(count, int) and count <= MOST_ELEMENTS


def _rule(op_type: str) -> Callable[[Callable[..., OnnxValue | None]], None]:
    return lambda function: _RULES.update({op_type: Converter(function)})


def _items(operand: OnnxValue) -> Array:
    assert operand.known is not None
    return operand.known.astype(object)


def _integers(operand: OnnxValue) -> list[int]:
    integers = operand.integers()
    if integers is None:
        raise _UndecidedError
    return integers


def _at_least(a: Size, b: Size) -> bool:
    if not sizes.nonnegative(a - b) and not sizes.nonnegative(b - a - 1):
        raise _UndecidedError
    return a >= b


def _equal(a: Size, b: Size) -> bool:
    if sizes.nonnegative(a - b - 1) or sizes.nonnegative(b - a - 1):
        return False
    return _at_least(a, b) and _at_least(b, a)


def _truncating_divide(a: Size, b: Size) -> Size:
    if not _at_least(b, 0):
        return -_truncating_divide(a, -b)
    return 0 if b == 0 else sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b


def rounded(size: Size) -> Size:
    """The size, with a remainder that rounds the rest of it to a multiple made a quotient.

    Models pad to whole windows with `n + (7 - n % 7) % 7`. As `7 * ((n + 6) // 7)`, the windows
    divide it exactly, so the reshapes around them need neither guards nor ever longer sizes.
    """
    if isinstance(size, int):
        return size
    forms: list[Size] = [size]
    for factor, dividend, divisor in _remainders(size):
        rest = size - factor * (dividend % divisor)
        for inner_factor, inner, modulus in _remainders(dividend):
            if inner_factor * modulus % divisor == 0:
                dividend += inner_factor * (inner - inner % modulus)
        for n in (dividend, -dividend) if divisor == 2 else (dividend,):
            quotient = -((divisor - 1 - n) // divisor) if _is_negated(n) else n // divisor
            forms.append(rest + factor * (n - divisor * quotient))
    return min(forms, key=lambda form: len(set(form.atoms())) if isinstance(form, Dim) else 0)


def _remainders(size: Size) -> Iterator[tuple[int, Size, int]]:
    """The factor, dividend and divisor of each term that is a remainder by a constant."""
    for atoms, factor in size.terms if isinstance(size, Dim) else ():
        if len(atoms) == 1 and atoms[0].kind == "%":
            dividend, divisor = atoms[0].arguments
            if isinstance(divisor, int):
                yield factor, dividend, divisor


def _is_negated(size: Size) -> bool:
    return isinstance(size, Dim) and size.terms[0][1] < 0


def _elementwise(op_type: str, function: Callable[..., Any], dtype: Any = None) -> None:
    @_rule(op_type)
    def apply(*operands: OnnxValue) -> OnnxValue:
        result = np.frompyfunc(function, len(operands), 1)(*map(_items, operands))
        return OnnxValue.of(np.asarray(result, object), dtype or operands[-1].element)


_elementwise("Add", lambda a, b: rounded(a + b))
_elementwise("Sub", lambda a, b: rounded(a - b))
_elementwise("Mul", operator.mul)
_elementwise("Div", _truncating_divide)
_elementwise("Neg", operator.neg)
_elementwise("Abs", lambda a: sizes.maximum(a, -a))
_elementwise("Max", lambda *items: functools.reduce(sizes.maximum, items))
_elementwise("Min", lambda *items: functools.reduce(sizes.minimum, items))
_elementwise("Where", lambda condition, a, b: a if condition else b)
_elementwise("Equal", _equal, np.bool_)
_elementwise("GreaterOrEqual", _at_least, np.bool_)
_elementwise("Greater", lambda a, b: _at_least(a, b + 1), np.bool_)
_elementwise("LessOrEqual", lambda a, b: _at_least(b, a), np.bool_)
_elementwise("Less", lambda a, b: _at_least(b, a + 1), np.bool_)
_elementwise("Not", operator.not_)
_elementwise("And", operator.and_)
_elementwise("Or", operator.or_)


@_rule("Mod")
def _mod(a: OnnxValue, b: OnnxValue, *, fmod: int = 0) -> OnnxValue | None:
    if fmod or any(divisor == 0 for divisor in b.sizes()):
        return None
    return OnnxValue.of(np.asarray(_items(a) % _items(b), object), a.element)


@_rule("Cast")
def _cast(
    x: OnnxValue, *, to: int, saturate: int = 1, round_mode: str = "up", node: NodeInfo
) -> OnnxValue | None:
    element = node.element_type(to)
    if element.dtype == np.bool_:
        result = np.frompyfunc(lambda item: not _equal(item, 0), 1, 1)(_items(x))
        return OnnxValue.of(result, element)
    return OnnxValue.of(_items(x), element) if element.dtype in (np.int32, np.int64) else None


@_rule("Gather")
def _gather(data: OnnxValue, indices: OnnxValue, *, axis: int = 0) -> OnnxValue:
    positions = np.array(_integers(indices), np.int64).reshape(_items(indices).shape)
    return OnnxValue.of(np.take(_items(data), positions, axis), data.element)


@_rule("Concat")
def _concat(*parts: OnnxValue, axis: int) -> OnnxValue:
    return OnnxValue.of(np.concatenate([_items(part) for part in parts], axis), parts[0].element)


@_rule("Slice")
def _slice(
    data: OnnxValue,
    starts: OnnxValue,
    ends: OnnxValue,
    axes: OnnxValue | None,
    steps: OnnxValue | None,
) -> OnnxValue:
    key = [slice(None)] * data.ndim
    for at, (start, end) in enumerate(zip(_integers(starts), _integers(ends), strict=True)):
        axis, step = _integers(axes)[at] if axes else at, _integers(steps)[at] if steps else 1
        key[axis] = slice(max(start, -_items(data).shape[axis]), end, step)
    return OnnxValue.of(_items(data)[tuple(key)], data.element)


@_rule("Unsqueeze")
def _unsqueeze(data: OnnxValue, axes: OnnxValue) -> OnnxValue:
    return OnnxValue.of(np.expand_dims(_items(data), tuple(_integers(axes))), data.element)


@_rule("Squeeze")
def _squeeze(data: OnnxValue, axes: OnnxValue | None) -> OnnxValue:
    chosen = tuple(_integers(axes)) if axes else None
    return OnnxValue.of(np.squeeze(_items(data), chosen), data.element)


@_rule("Reshape")
def _reshape(data: OnnxValue, shape: OnnxValue, *, allowzero: int = 0) -> OnnxValue | None:
    extents = _integers(shape)
    return None if 0 in extents else OnnxValue.of(_items(data).reshape(extents), data.element)


@_rule("Transpose")
def _transpose(data: OnnxValue, *, perm: Sequence[int] | None = None) -> OnnxValue:
    return OnnxValue.of(_items(data).transpose(perm), data.element)


@_rule("Expand")
def _expand(data: OnnxValue, shape: OnnxValue) -> OnnxValue | None:
    extents = np.broadcast_shapes(_items(data).shape, _integers(shape))
    if np.prod(extents, dtype=object) > MOST_ELEMENTS:
        return None
    return OnnxValue.of(np.broadcast_to(_items(data), extents), data.element)


@_rule("ReduceProd")
def _reduce_prod(
    data: OnnxValue, axes: OnnxValue | None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> OnnxValue | None:
    if noop_with_empty_axes:
        return None
    chosen = tuple(_integers(axes)) if axes else ()
    product = np.prod(_items(data), chosen or None, keepdims=bool(keepdims))
    return OnnxValue.of(np.asarray(product, object), data.element)


@_rule("Range")
def _range(
    start: OnnxValue, limit: OnnxValue, delta: OnnxValue, *, stash_type: int = 1
) -> OnnxValue | None:
    (first,), (last,), (step,) = start.sizes(), limit.sizes(), _integers(delta)
    span = last - first
    if isinstance(span, Dim) or step == 0 or span // step > MOST_ELEMENTS:
        return None
    return OnnxValue.of(np.array([first + k for k in range(0, span, step)], object), start.element)
