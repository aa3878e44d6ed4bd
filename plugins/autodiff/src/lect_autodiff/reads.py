"""A read of a formula over all its iterations, and its transpose.

Where the read's index can be solved for, each element of the transpose gathers its terms: for
`x[2 * i + k]`, element `j` sums over `k` what iteration `i = (j - k) / 2` read. Any other read
becomes a scatter-add, whose order is fixed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Dim, Size, Tensor, sizes
from lect.sizes import Index
from lect_kernel import Scalar

_MOST_LOOPS = 16
_ON_SCALARS: dict[str, Any] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}


def on_scalars(size: Size, values: Mapping[Index, Any]) -> Scalar:
    """A size in the formula that is being traced, given the values of its loop indices."""
    return kernel.scalar(
        sizes.interpret(
            size, lambda x: kernel.scalar(values[x.index] if x.index else x), _ON_SCALARS
        )
    )


@dataclass(frozen=True)
class Domain:
    """The loops around a scalar. Its tensor has an axis for each, of 1 if it is the same there."""

    loops: Mapping[Index, Size]

    def over(self, function: Any, *used: Size | Tensor, dtype: Any = None) -> Tensor:
        """The tensor of `function(indices)`, which depends on the sizes and tensors `used`."""
        varied = sizes.indices(*[x for x in used if not isinstance(x, Tensor)])
        shapes = [
            (1,) * (len(self.loops) - x.ndim) + x.shape for x in used if isinstance(x, Tensor)
        ]
        shape = [
            extent if index in varied or any(own[axis] != 1 for own in shapes) else 1
            for axis, (index, extent) in enumerate(self.loops.items())
        ]
        return kernel.compute(
            shape, lambda *i: function(dict(zip(self.loops, i, strict=True))), dtype
        )

    def element(self, x: Size | Tensor, at: Mapping[Index, Any]) -> Scalar:
        if not isinstance(x, Tensor):
            return on_scalars(x, at)
        own = zip(list(self.loops)[len(self.loops) - x.ndim :], x.shape, strict=True)
        return kernel.element(x, [0 if extent == 1 else at[index] for index, extent in own])

    def read(self, x: Tensor, key: Sequence[Size | Tensor]) -> Tensor:
        """Out of range it is 0. The formula itself reports the reads that are errors."""
        return self.over(
            lambda at: kernel.padded(x)[*[self.element(k, at) for k in key]],
            *key,
            dtype=x.element_type.carrier,
        )

    def transposed(self, g: Tensor, x: Tensor, key: Sequence[Size | Tensor]) -> Tensor:
        """The cotangent of x, from that of `read(x, key)`."""
        plain = [k for k in key if not isinstance(k, Tensor)]
        varied = {i: n for i, n in self.loops.items() if i in sizes.indices(*plain)}
        solution = _Solution(varied, list(self.loops))
        if len(plain) == len(key) and solution.solve(plain, x.shape):
            return solution.gathered(g, x.shape)
        return self._scattered(g, x, key)

    def _scattered(self, g: Tensor, x: Tensor, key: Sequence[Size | Tensor]) -> Tensor:
        def place(at: Mapping[Index, Any]) -> Any:
            flat, inside = kernel.scalar(0, np.int64), kernel.scalar(True)
            for k, extent in zip(key, x.shape, strict=True):
                i = kernel.scalar(self.element(k, at), np.int64)
                flat, inside = flat * extent + i, inside & (i >= 0) & (i < extent)
            return np.where(inside, flat, kernel.scalar(x.size))  # A spare one takes the rest.

        places = self.over(place, *key, dtype=np.int64)
        zeros = nn.broadcast_to(lect.constant(0, g.element_type), shape=[x.size + 1])
        total = nn.scatter_elements(
            zeros, places.reshape(g.size), g.reshape(g.size), reduction="add"
        )
        return nn.slice_(total, starts=[0], shape=[x.size], steps=[1]).reshape(x.shape)


class _Solution:
    """The iterations that read one element, in terms of its indices and of loops that stay free."""

    def __init__(self, free: Mapping[Index, Size], loops: Sequence[Index]) -> None:
        self._free = dict(free)
        self._iteration = [sizes.symbol(i, free[i]) if i in free else 0 for i in loops]
        self._pending: list[tuple[Size, Size]] = []
        self._zeros: list[Size] = []
        """What must be 0."""
        self._ranges: list[tuple[Size, Size]] = []
        """What must not be negative and be below its bound, besides the iteration itself."""
        self._made = 0

    def solve(self, key: Sequence[Size], shape: Sequence[Size]) -> bool:
        bounded = {i: sizes.symbol(i, extent) for i, extent in self._free.items()}
        self._pending = [
            (sizes.substitute(k, bounded), sizes.symbol(Index("element", axis), extent))
            for axis, (k, extent) in enumerate(zip(key, shape, strict=True))
        ]
        while self._pending:
            if not (self._split_quotient() or self._eliminate()):
                return False
        return True

    def _substitute(self, index: Index, value: Size) -> None:
        del self._free[index]

        def changed(size: Size) -> Size:
            return sizes.substitute(size, {index: value})

        self._iteration, self._zeros = (
            [*map(changed, each)] for each in (self._iteration, self._zeros)
        )
        self._pending, self._ranges = (
            [(changed(a), changed(b)) for a, b in each] for each in (self._pending, self._ranges)
        )

    def _split_quotient(self) -> bool:
        """Makes `i // n` and `i % n` two loops, with `i = n * quotient + remainder`."""
        for size, _ in self._pending:
            for atom in size.atoms() if isinstance(size, Dim) else ():
                if atom.kind not in ("//", "%") or sizes.indices(atom.arguments[1]):
                    continue
                dividend, divisor = atom.arguments
                index = dividend.index if isinstance(dividend, Dim) else None
                if index in self._free and index and sizes.nonnegative(divisor):
                    count = (self._free[index] + divisor - 1) // divisor
                    self._substitute(index, self._loop(count) * divisor + self._loop(divisor))
                    return self._made < _MOST_LOOPS
        return False

    def _loop(self, extent: Size) -> Size:
        index, self._made = Index("part", self._made), self._made + 1
        self._free[index] = extent
        return sizes.symbol(index, extent)

    def _eliminate(self) -> bool:
        """Solves the first equation for one of its loops."""
        (left, right), *self._pending = self._pending
        unknowns = sorted(sizes.indices(left - right) & self._free.keys(), key=str)
        if not unknowns:
            self._zeros.append(left - right)
            return True
        linear = {
            i: parts
            for i in unknowns
            if (parts := sizes.split(left, i))
            and _is_step(*parts)
            and i not in sizes.indices(right)
        }
        if not linear:
            return False
        # With `rest` below the step, the two are a quotient and a remainder, and nothing is summed.
        digits = [i for i, (step, rest) in linear.items() if _is_below(rest, step) and rest != 0]
        index = max(digits or linear, key=lambda i: _magnitude(self._free[i]))
        (step, rest), extent = linear[index], self._free[index]
        if digits:
            value = right // step
            self._pending.insert(0, (rest, right % step))
        else:
            value = (right - rest) // step
            self._zeros.append((right - rest) % step)
        self._substitute(index, value)
        self._ranges += [(value, extent)] * (index.kind == "part")
        return True

    def gathered(self, g: Tensor, shape: Sequence[Size]) -> Tensor:
        def term(*values: Scalar) -> Any:
            names = [*(Index("element", axis) for axis in range(len(shape))), *self._free]
            at = dict(zip(names, values, strict=True))
            tests = [on_scalars(size, at) == 0 for size in self._zeros if size != 0]
            for size, bound in self._ranges:
                if not _is_below(size, bound):
                    tests += [on_scalars(size, at) >= 0, on_scalars(size, at) < bound]
            value = kernel.padded(g)[*[on_scalars(i, at) for i in self._iteration]]
            return np.where(functools.reduce(operator.and_, tests), value, 0) if tests else value

        extents = list(self._free.values())
        return kernel.compute(shape, lambda *j: kernel.sum(extents, functools.partial(term, *j)))


def _is_step(step: Size, rest: Size) -> bool:
    """Whether an index can be divided by it: it is not 0 wherever something is read."""
    is_positive = sizes.nonnegative(step - 1) or _is_below(rest, step)
    return not sizes.indices(step) and (isinstance(step, int) or is_positive)


def _is_below(size: Size, bound: Size) -> bool:
    return sizes.nonnegative(size) and sizes.nonnegative(bound - 1 - size)


def _magnitude(extent: Size) -> float:
    return extent if isinstance(extent, int) else float("inf")
