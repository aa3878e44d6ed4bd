"""What the kernels know of a `[columns, depth]` matrix of packed weights, before it is laid out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import ElementType, Size, Tensor
from lect_kernel import Scalar
from lect_kernel.contraction.packed.expression import ByteReader, Graph, Node
from lect_kernel.contraction.packed.structure import find_structure
from lect_kernel.language.functions import Array

_MAX_GROWTH = 1.25
_MAX_TABLE_BITS = 8

CodeReader: TypeAlias = Callable[[Scalar, Scalar], Scalar]
Term: TypeAlias = Callable[[Sequence[Scalar]], Scalar]
"""Computes an f32 from the values of a matrix's `parameters`."""


@dataclass(frozen=True)
class Parameter:
    """`values[column, k // group]` serves weight `k` of a column. An axis of 1 broadcasts."""

    values: Tensor
    group: int


@dataclass(frozen=True)
class Quantized:
    """The weights `scale * (levels[code(column, k)] - zero) + offset`. A term may be absent.

    `levels` is a sorted table of f32, or for codes of more than 8 bits the type that decodes them.
    """

    MAX_BITS: ClassVar[int] = 16

    shape: Sequence[Size]
    code: CodeReader
    levels: Array | ElementType
    parameters: Sequence[Parameter] = ()
    zero: Term | None = None
    scale: Term | None = None
    offset: Term | None = None

    @classmethod
    def of_elements(cls, weights: Tensor, group: int, **terms: Tensor | None) -> Quantized:
        """For numbers of up to `MAX_BITS`, with the matrix of each term's groups."""
        element = weights.element_type
        raw = np.min_scalar_type((1 << element.bits) - 1)

        def code(n: Scalar, k: Scalar) -> Any:
            value = weights[n, k].carried_as(element.carrier)
            return value.view(raw) if element.carrier is element else element.encode(value)

        given = {name: x for name, x in terms.items() if x is not None}
        parameters = [Parameter(x, group) for x in given.values()]
        picks: dict[str, Any] = {name: operator.itemgetter(at) for at, name in enumerate(given)}
        if element.bits > _MAX_TABLE_BITS:
            return cls(weights.shape, code, element, parameters, **picks)
        levels = np.asarray(element.decode(np.arange(1 << element.bits, dtype=raw)), np.float32)
        return cls(weights.shape, *_sorted(code, levels), parameters, **picks)

    @property
    def bits(self) -> int:
        if isinstance(self.levels, ElementType):
            return self.levels.bits
        return max((len(self.levels) - 1).bit_length(), 1)

    @functools.cached_property
    def spacing(self) -> np.float32 | None:
        """The distance between the levels, if they are exactly `levels[0] + spacing * code`."""
        if isinstance(self.levels, ElementType) or len(self.levels) < 2:
            return None
        with np.errstate(all="ignore"):
            spacing = self.levels[1] - self.levels[0]
            steps = np.arange(len(self.levels), dtype=np.float32) + self.levels[0] / spacing
            return spacing if (steps * spacing).tobytes() == self.levels.tobytes() else None


@dataclass(frozen=True)
class Blocks:
    """Weights of no such structure: `value` decodes them from `[columns, count, length]` bytes."""

    data: Tensor
    value: Node

    @property
    def shape(self) -> Sequence[Size]:
        return self.data.shape[0], self.data.shape[1] * self.value.size


class Decoder:
    """The analysis of a block format: `decode(read_byte, i)` is value `i` of `length` bytes."""

    def __init__(
        self,
        ctx: lect.IrContext,
        size: int,
        length: int,
        decode: Callable[[ByteReader, Scalar], Scalar],
    ) -> None:
        graph = Graph(size)
        value = graph.trace(ctx, length, decode)
        self._value = value if value and value.reads_in_range() else None
        found = find_structure(ctx, graph, self._value) if self._value else None
        is_compact = found and found.bits_per_value * size <= _MAX_GROWTH * 8 * length
        self.structure = found if is_compact else None

    @property
    def suits_kernels(self) -> bool:
        """A loop kernel checks no index, so each must have been proved in range."""
        return self._value is not None

    def matrix(self, data: Tensor) -> Quantized | Blocks:
        """The weights in blocks whose bytes are `[columns, count, length]`."""
        assert self._value is not None
        if (found := self.structure) is None:
            return Blocks(data, self._value)
        size, (columns, count, _) = self._value.size, data.shape

        def parameter(node: Node, type: ElementType) -> Parameter:
            def value(n: Scalar, block: Scalar, g: Scalar) -> Scalar:
                return node.emit({}, lambda at: data[n, block, at], g * node.group)

            values = kernel.compute([columns, count, size // node.group], value, type)
            return Parameter(values.reshape(columns, count * (size // node.group)), node.group)

        def term(node: Node) -> Term:
            return lambda values: node.emit(dict(zip(found.stored, values, strict=True)))

        def code(n: Scalar, k: Scalar) -> Scalar:
            return found.code.emit(lambda at: data[n, k // size, at], k % size)

        parameters = [parameter(*each) for each in found.stored.items()]
        zero, scale, offset = (term(node) if node else None for node in found.terms)
        return Quantized(
            (columns, count * size), *_sorted(code, found.levels), parameters, zero, scale, offset
        )


def _sorted(code: CodeReader, levels: Array) -> tuple[CodeReader, Array]:
    """Renumbers the codes by their distinct levels in order, which shows if those are even."""
    bits = levels.view(np.int32)
    keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # Ordered as the floats, with NaN and -0.
    _, first, ranks = np.unique(keys, return_index=True, return_inverse=True)
    start, mask = int(ranks[0]), len(levels) - 1
    if np.array_equal(ranks, np.arange(len(levels)) + start & mask):
        return lambda n, k: code(n, k) + start & mask, levels[first]
    table = lect.constant(ranks.astype(np.uint8))
    return lambda n, k: table[code(n, k) & mask], levels[first]
