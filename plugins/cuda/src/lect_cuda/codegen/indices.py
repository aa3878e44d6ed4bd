"""Indices as expressions of C. Their type `Index` has 32 bits, unless the sizes need 64.

GPUs have no 64-bit integer unit, so the wide form costs several instructions for each one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from lect import Dim, Operation, Size, sizes
from lect_cuda.codegen.expressions import integer
from lect_cuda.codegen.writer import Writer
from lect_cuda.geometry import BLOCK
from lect_kernel.targets import KernelCode, indices, ops

_LARGEST_NARROW = 2**31 - 1
_FUNCTIONS = {"min": "lesser", "max": "greater", "//": "floor_div", "%": "floor_mod"}

Name: TypeAlias = str | sizes.Index


class Indices:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._names: dict[Name, str] = {}
        self._lanes: dict[Name, int] = {}
        self._unbounded: set[Name] = set()

    def define(self, symbol: Name, name: str, type: str = "Index", lanes: int = 1) -> None:
        self._names[symbol] = name if lanes == 1 else f"{name}[l]"
        self._lanes[symbol] = lanes
        if type != "Index":
            self._unbounded.add(symbol)

    def type(self, size: Size | None) -> str:
        """The type that holds a size. What comes from data without a bound needs 64 bits."""
        return "i64" if size is None or self._unbounded & sizes.indices(size) else "Index"

    def lanes(self, size: Size) -> int:
        counts = [_lane_count(name) or self._lanes[name] for name in sizes.indices(size)]
        return max(counts, default=1)

    def text(self, size: Size) -> str:
        """The size, for the lane `l` if it has lanes."""
        if isinstance(size, int):
            return integer(size)
        terms = []
        for atoms, coefficient in size.terms:
            factors = [self._atom(atom.as_size()) for atom in atoms]
            if abs(coefficient) != 1 or not factors:
                factors.append(integer(abs(coefficient)))
            terms.append(("- " if coefficient < 0 else "+ ") + " * ".join(factors))
        return " ".join(sorted(terms, key=lambda term: term[0])).removeprefix("+ ")

    def _atom(self, size: Dim) -> str:
        atom = size.atom
        assert atom is not None
        if atom.kind == "symbol":
            return "l" if _lane_count(atom.name) else self._names[atom.name]
        left, right = atom.arguments
        a, b, type = self.text(left), self.text(right), self.type(size)
        is_plain = atom.kind in ("//", "%") and sizes.nonnegative(left)
        if is_plain and isinstance(right, int):
            text = f"{a if a.isidentifier() else f'({a})'} {atom.kind[0]} {b}"
        else:
            function = _FUNCTIONS[atom.kind]
            if is_plain and sizes.nonnegative(right):
                function = function.replace("floor", "trunc")
            text = f"{function}<{type}>({a}, {b})"
        return f"({text})" if self.lanes(size) > 1 else self._writer.constant(type, "at", text)


def _lane_count(name: Name) -> int | None:
    return indices.lane_count(name) if isinstance(name, sizes.Index) else None


def needs_wide_indices(code: KernelCode, symbols: Mapping[str, int] | None) -> bool:
    """Whether any step towards any index of the kernel may pass 31 bits, for these sizes.

    Without any, the answer is for the smallest.
    """
    if symbols is None:
        used = [size for op in code.ops for size in _sizes_in(op)]
        symbols = dict.fromkeys(sizes.symbols(code.tasks, *used), 1)
    magnitudes = _Magnitudes(symbols)
    magnitudes.limits[indices.TASK] = magnitudes.note(sizes.evaluate(code.tasks, symbols) + BLOCK)
    for op in code.ops:
        limit = max(map(magnitudes.of, _sizes_in(op)), default=1)
        if op.definition in (ops.for_, ops.bind):
            # Without a bound it is computed in 64 bits anyway, and only its factors matter.
            magnitudes.limits[indices.bound_index(op)] = limit
    return magnitudes.largest > _LARGEST_NARROW


def _sizes_in(op: Operation) -> Iterable[Size]:
    if op.definition is ops.scratch:
        return op.result.type.shape  # type: ignore[no-any-return]
    single = [op.attribute(name) for name in ("size", "extent", "below")]
    return [*op.attribute("indices", ()), *(size for size in single if size is not None)]


class _Magnitudes:
    """Bounds on magnitudes, and the largest that has been seen."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.limits: dict[Name, int] = dict(symbols.items())
        self.largest = 0

    def note(self, magnitude: int) -> int:
        self.largest = max(self.largest, magnitude)
        return magnitude

    def of(self, size: Size) -> int:
        if isinstance(size, int):
            return self.note(abs(size))
        total = 0
        for atoms, coefficient in size.terms:
            term = abs(coefficient)
            for atom in atoms:
                term *= max(1, self._atom(atom.as_size()))
            total += term
        return self.note(total)

    def _atom(self, size: Dim) -> int:
        atom = size.atom
        assert atom is not None
        if atom.kind == "symbol":
            return _lane_count(atom.name) or self.limits[atom.name]
        left, right = map(self.of, atom.arguments)
        if atom.kind != "//":
            return right if atom.kind == "%" else max(left, right)
        divisor = atom.arguments[1]
        if sizes.indices(divisor):
            return left
        return left // max(1, abs(sizes.evaluate(divisor, self.limits))) + 1
