"""The size of a pool's result, as ONNX Runtime and ONNX's shape inference have it.

They round `(padded - span) / stride` toward zero, where the spec rounds down. So a window that
overhangs by less than a stride gives one value, and halving `n` gives `max(n // 2, min(1, n))`.
That mentions `n` twice, and would double in length at each pool of a network. Instead, both terms
are written in the size that the network started from: five pools give `max(n // 32, min(1, n))`.
"""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from lect import Size, sizes

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": sizes.minimum,
    "max": sizes.maximum,
}
_VARIABLE = "x"
_LARGEST = 1 << 62


class _Monotone(NamedTuple):
    """A size as a nondecreasing `function` of one variable, whose value is `base`."""

    function: Size
    base: Size

    @property
    def size(self) -> Size:
        return sizes.substitute(self.function, {_VARIABLE: self.base})


def pooled_size(extent: Size, needed: int, stride: int) -> Size:
    """The number of windows, where an extent of `needed` would just hold one."""
    least_nonempty = max(needed - stride + 1, 1)
    if isinstance(extent, int):
        return max((extent - needed) // stride + 1, int(extent >= least_nonempty))
    function, base = _as_monotone(extent)
    has_one, has_two = (_least(function, size) for size in (least_nonempty, needed + stride))

    def maximum(a: Size, b: Size) -> Size:
        """Drops an earlier pool's second term, if it matters only where this pool's does."""
        for large, small in (a, b), (b, a):
            if sizes.nonnegative(1 - small) and _least(large, 1) <= has_two:
                return large
        return sizes.maximum(a, b)

    function = sizes.interpret(function, lambda symbol: symbol, _OPERATIONS | {"max": maximum})
    windows = (_Monotone(function, base).size - needed) // stride + 1
    return sizes.maximum(windows, sizes.minimum(1, base // has_one) if has_one else 1)


def _least(function: Size, value: int) -> int:
    """Where a nondecreasing function of the variable first reaches `value`."""
    return bisect.bisect_left(
        range(_LARGEST), value, key=lambda x: sizes.evaluate(function, {_VARIABLE: x})
    )


def _as_monotone(size: Size) -> _Monotone:
    variable = sizes.symbol(_VARIABLE)

    def apply(name: str, *operands: Any) -> _Monotone:
        base, *others = {each.base for each in operands if isinstance(each, _Monotone)}
        by_positive = isinstance(operands[1], int) and operands[1] > 0
        keeps_order = by_positive if name in ("*", "//") else name != "%"
        # The variable is a size, so the algebra takes it to be nonnegative.
        if keeps_order and not others and sizes.nonnegative(base):
            functions = (each if isinstance(each, int) else each.function for each in operands)
            return _Monotone(_OPERATIONS[name](*functions), base)
        whole = (each if isinstance(each, int) else each.size for each in operands)
        return _Monotone(variable, _OPERATIONS[name](*whole))

    operations = {name: functools.partial(apply, name) for name in _OPERATIONS}
    found = sizes.interpret(size, lambda symbol: _Monotone(variable, symbol), operations)
    assert isinstance(found, _Monotone)
    return found
