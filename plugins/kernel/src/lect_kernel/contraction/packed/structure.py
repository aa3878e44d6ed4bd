"""Finds `scale * (levels[code] - zero) + offset` in a block format's `decode`.

The code is a few bits that differ from value to value, and the other three are each the same over
a group. This goes by what the expression computes, not by how its bits are laid out or spelt.
"""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import lect
from lect_kernel import Scalar
from lect_kernel.contraction.packed.expression import ByteReader, Graph, Node
from lect_kernel.evaluation import carried
from lect_kernel.language.functions import Array

_MAX_CODE_BITS, _MAX_ENUMERATED_BITS = 8, 16
_MIN_GROUP = 4
_F32 = np.dtype(np.float32)
_EXACT_ON_INTEGERS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@dataclass(frozen=True)
class Code:
    """Integer nodes that decide another node's value. The code is their bits, side by side."""

    parts: tuple[Node, ...] = ()

    @property
    def bits(self) -> int:
        return sum(map(_bits, self.parts))

    def _shifts(self) -> zip[tuple[Node, int]]:
        return zip(
            self.parts, itertools.accumulate(map(_bits, self.parts), initial=0), strict=False
        )

    def table(self, node: Node) -> Array:
        """The node's value for each code. One that cannot occur repeats another's."""
        codes, known = np.arange(1 << self.bits), {}
        for part, shift in self._shifts():
            low, high = part.interval
            field = codes >> shift & (1 << _bits(part)) - 1
            known[part] = np.minimum(field + low, high).astype(part.dtype)
        return np.broadcast_to(node.evaluate(known), codes.shape)

    def emit(self, read_byte: ByteReader, position: Scalar) -> Scalar:
        known: dict[Node, Scalar] = {}
        fields = [
            part.emit(known, read_byte, position).astype(np.uint8) - part.interval[0] % 256 << shift
            for part, shift in self._shifts()
        ]
        return functools.reduce(operator.or_, fields)


@dataclass(frozen=True)
class _Affine:
    """`scale * (level - zero) + offset`, where the three are f32, or absent."""

    level: Node
    zero: Node | None = None
    scale: Node | None = None
    offset: Node | None = None

    @property
    def terms(self) -> list[Node | None]:
        return [self.zero, self.scale, self.offset]


@dataclass(frozen=True)
class Structure:
    """`terms` are the zero, the scale and the offset, which are computed from the `stored` nodes.

    Each of those is kept once for each of its groups, in the narrowest type that holds it exactly.
    """

    code: Code
    levels: Array
    terms: list[Node | None]
    stored: dict[Node, lect.ElementType]

    @property
    def bits_per_value(self) -> float:
        return self.code.bits + _cost(self.stored)


def find_structure(ctx: lect.IrContext, graph: Graph, value: Node) -> Structure | None:
    finder = _Finder(ctx, graph)
    form = finder.affine(value)
    code = finder.code(form.level)
    if code is None or not 0 < code.bits <= _MAX_CODE_BITS:
        return None
    stored = {n: t for term in form.terms if term for n, t in finder.storage(term).items()}
    return Structure(code, code.table(form.level).astype(_F32), form.terms, stored)


class _Finder:
    def __init__(self, ctx: lect.IrContext, graph: Graph) -> None:
        self._graph = graph
        self._types = [ctx.foundation.element_type(t) for t in ("u1", "i1", "f2", "bfloat16", "f4")]
        self.code = functools.cache(self._code)
        self._dominators = functools.cache(self._find_dominators)
        self.affine = functools.cache(self._affine)

    def _affine(self, node: Node) -> _Affine:
        """Takes the linear steps with a group's values off the top of an expression."""
        if node.name not in ("add", "sub", "mul", "div", "neg", "cast") or not _is_exact(node):
            return _Affine(node)
        varying = [x for x in node.operands if not _is_shared(x)]
        shared = [x for x in node.operands if _is_shared(x)]
        forms = [self.affine(x) for x in varying]
        if not any(any(f.terms) for f in forms) and all(x.is_constant for x in shared):
            return _Affine(node)  # All of this is in the table of levels.
        if len(forms) != 1:
            if node.name != "mul" or not forms or any(f.zero or f.offset for f in forms):
                return _Affine(node)
            level = self._apply("mul", forms[0].level, forms[1].level)
            scales = [f.scale for f in forms if f.scale]
            return _Affine(level, scale=functools.reduce(self._times, scales))
        (form,), is_second = forms, node.operands[0] is not varying[0]
        if node.name == "neg" or (node.name == "sub" and is_second):
            form = self._scaled(form, "mul", self._graph.literal(-1, _F32))
        if node.name in ("add", "sub"):
            is_added = node.name == "add" or is_second
            return self._shifted(form, shared[0], is_added)
        if node.name in ("mul", "div"):
            is_divisor = node.name == "div" and is_second
            return _Affine(node) if is_divisor else self._scaled(form, node.name, shared[0])
        return form

    def _scaled(self, form: _Affine, name: str, factor: Node) -> _Affine:
        if form.scale is None and name == "mul":
            scale = self._as_f32(factor)
        else:
            scale = self._apply(name, form.scale or self._graph.literal(1, _F32), factor)
        offset = form.offset and self._apply(name, form.offset, factor)
        return replace(form, scale=scale, offset=offset)

    def _shifted(self, form: _Affine, term: Node, is_added: bool) -> _Affine:
        if not any(form.terms):
            return replace(form, zero=self._apply("neg", term) if is_added else self._as_f32(term))
        if form.offset:
            return replace(
                form, offset=self._apply("add" if is_added else "sub", form.offset, term)
            )
        return replace(form, offset=self._as_f32(term) if is_added else self._apply("neg", term))

    def _times(self, a: Node, b: Node) -> Node:
        return self._apply("mul", a, b)

    def _apply(self, name: str, *operands: Node) -> Node:
        return self._graph.node(name, _F32, *map(self._as_f32, operands))

    def _as_f32(self, node: Node) -> Node:
        return node if node.dtype == _F32 else self._graph.node("cast", _F32, node)

    def _code(self, node: Node) -> Code | None:
        """The fewest bits that decide a node, whatever the position."""
        if node.is_constant:
            return Code()
        options = [Code((x,)) for x in self._dominators(node) if x.dtype.kind != "f"]
        if node.fixed is None and node.name != "byte":
            codes = [self.code(x) for x in node.operands]
            if all(codes):
                parts = [part for code in codes if code for part in code.parts]
                options.append(Code(tuple(dict.fromkeys(parts))))
        return min(options, key=lambda code: code.bits, default=None)

    def _find_dominators(self, node: Node) -> list[Node]:
        """The nodes of which this is a function alone, from the bytes up to itself."""
        if node.fixed is not None or node.name == "byte":
            return [node]
        first, *others = [self._dominators(x) for x in node.operands if not x.is_constant]
        return [*[x for x in first if all(x in other for other in others)], node]

    def storage(self, node: Node) -> dict[Node, lect.ElementType]:
        """What to store for an f32: itself, or its operands where those take fewer bits."""
        if node.is_constant:
            return {}
        whole = {node: self._narrowest(node)}
        if node.name not in ("add", "sub", "mul", "div", "neg"):
            return whole
        parts = {n: t for x in node.operands for n, t in self.storage(x).items()}
        return parts if _cost(parts) < _cost(whole) else whole

    def _narrowest(self, node: Node) -> lect.ElementType:
        code = self.code(node)
        if code is None or code.bits > _MAX_ENUMERATED_BITS:
            return self._types[-1]
        values = code.table(node)
        return next(type for type in self._types if _holds(type, values))


def _bits(node: Node) -> int:
    low, high = node.interval
    return (high - low).bit_length()


def _is_shared(node: Node) -> bool:
    return node.is_constant or node.group >= _MIN_GROUP


def _is_exact(node: Node) -> bool:
    """Whether a step neither wraps nor truncates, and so is the same step on real numbers."""
    if node.dtype.kind == "f":
        return True
    if any(x.dtype.kind == "f" for x in node.operands):
        return False
    step: Any = _EXACT_ON_INTEGERS.get(node.name, operator.neg if node.name == "neg" else int)
    ends = [step(*corner) for corner in itertools.product(*[x.interval for x in node.operands])]
    return node.holds(min(ends), max(ends))


def _cost(stored: dict[Node, lect.ElementType]) -> float:
    return sum(type.bits / node.group for node, type in stored.items())


def _holds(type: lect.ElementType, values: Array) -> bool:
    with np.errstate(all="ignore"):
        back = carried(values.astype(type.dtype), type).astype(_F32)
    is_same = back.view(np.uint32) == values.view(np.uint32)
    return bool(np.all(is_same | (np.isnan(back) & np.isnan(values))))
