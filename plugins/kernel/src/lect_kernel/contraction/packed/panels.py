"""Packed weights laid out in panels, so that each lane of a register holds one column's bits."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import ElementType, Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.halves import from_half
from lect_kernel.contraction.indexing import ceil_div, grid
from lect_kernel.contraction.packed.matrices import Blocks, Parameter, Quantized
from lect_kernel.contraction.tile import CACHE_LINE, Tile

RUN = 32
"""So many codes of any width fill whole words."""

_WORD = 32
_PREFETCH_BYTES = 2048
_MAX_UNROLLED = 16

Weights: TypeAlias = Iterator[tuple[Scalar, int, Scalar]]
"""A loop that gives each weight's row, its place in the unrolled code, and its levels."""


class Affine(NamedTuple):
    zero: Scalar | None = None
    scale: Scalar | None = None
    offset: Scalar | None = None

    def centred(self, level: Scalar) -> Scalar:
        return level if self.zero is None else level - self.zero

    def weight(self, level: Scalar) -> Scalar:
        scaled = self.centred(level) if self.scale is None else self.centred(level) * self.scale
        return scaled if self.offset is None else scaled + self.offset


class Field(NamedTuple):
    """The `width` bits of a code from bit `low` up, which lie from bit `start` of a run."""

    start: Any
    width: int
    low: int = 0


@dataclass(frozen=True)
class Layout:
    """Where the codes of a run lie in its words.

    They follow one another, so that one shift gives a code. `in_bytes` instead puts four
    neighbours in the four bytes of a word, so that one shift gives an operand of a dot product.
    Codes are then cut into planes of 8, 4, 2 and 1 bits, which fill bytes evenly.
    """

    bits: int
    in_bytes: bool

    @property
    def run(self) -> int:
        return RUN if self.in_bytes else RUN // math.gcd(_WORD, self.bits)

    @property
    def words(self) -> int:
        return self.run * self.bits // _WORD

    def fields(self, k: Any) -> list[Field]:
        if not self.in_bytes:
            return [Field(k * self.bits, self.bits)]
        fields, low = [], 0
        for width in (width for width in (8, 4, 2, 1) if self.bits & width):
            at = k // 4 * width
            fields.append(Field((low + at // 8) * _WORD + k % 4 * 8 + at % 8, width, low))
            low += width
        return fields

    def extract(self, word: Callable[[Any], Scalar], k: Any, codes: int = 1) -> Scalar:
        """Code `k` of a run as a u32, or so many `codes` from it on as the bytes of one."""
        parts: list[Scalar] = []
        for start, width, low in self.fields(k):
            first, last, shift = start // _WORD, (start + width - 1) // _WORD, start % _WORD
            bits = word(first) >> shift
            if _WORD % width and (not isinstance(k, int) or last > first):
                bits |= word(last) << _WORD - shift  # A shift by the whole word gives nothing.
            parts.append((bits & _mask(width, codes)) << low)
        return functools.reduce(operator.or_, parts)


def _mask(width: int, codes: int) -> int:
    return sum((1 << width) - 1 << 8 * k for k in range(codes))


class QuantizedPanels:
    """The codes as words `[panel, run, word, lane]`, and each parameter as `[panel, group, lane]`.

    Every parameter is the same over a `span` of weights. Columns are padded to a `depth` of whole
    units.
    """

    unit = RUN

    def __init__(self, matrix: Quantized, tile: Tile, in_bytes: bool = False) -> None:
        self.matrix, self.tile, self.layout = matrix, tile, Layout(matrix.bits, in_bytes)
        self.panels = ceil_div(matrix.shape[0], tile.width)
        self.depth = ceil_div(matrix.shape[1], RUN) * RUN
        self.span = span_of(matrix)
        self._words = self._pack()
        self._parameters = [self._in_panels(parameter) for parameter in matrix.parameters]

    def _pack(self) -> Tensor:
        layout, width, (columns, depth) = self.layout, self.tile.width, self.matrix.shape
        runs = self.depth // layout.run

        def task(result: kx.Memory, panel: Scalar) -> None:
            for lane, run in grid([width, runs]):
                words = [kernel.scalar(0, np.uint32)] * layout.words
                column = kx.minimum(panel * width + lane, columns - 1)
                for k in range(layout.run):
                    row = run * layout.run + k
                    row = row if depth == self.depth else kx.minimum(row, depth - 1)
                    code = self.matrix.code(column, row).astype(np.uint32)
                    for start, bits, low in layout.fields(k):
                        (at, shift), field = divmod(start, _WORD), code >> low & _mask(bits, 1)
                        words[at] |= field << shift
                        if shift + bits > _WORD:
                            words[at + 1] |= field >> _WORD - shift
                for at, word in enumerate(words):
                    result[panel, run, at, lane] = word

        shape = [self.panels, runs, layout.words, width]
        type = lect.Builder.current().ir_context.foundation.tensor_type(shape, np.uint32)
        return kx.launch(task, type, tasks=[self.panels], work=columns * depth)

    def _in_panels(self, parameter: Parameter) -> Tensor:
        """One that all columns share has one panel of one lane."""
        values, element = parameter.values, parameter.values.element_type
        groups = 1 if values.shape[1] == 1 else ceil_div(self.depth, parameter.group)
        panels, width = (1, 1) if values.shape[0] == 1 else (self.panels, self.tile.width)

        def value(panel: Scalar, group: Scalar, lane: Scalar) -> Scalar:
            found = kernel.padded(values)[panel * width + lane, group]
            if element.dtype == np.float16:
                return found.view(np.uint16)
            return found if element.bits % 8 == 0 else found.astype(element.carrier)

        return kx.materialize(kernel.compute([panels, groups, width], value))

    def affine(self, panel: Scalar, row: Any, lane: Scalar | None = None) -> Affine:
        """The terms for a row of a panel, or in a formula for one `lane` of it."""
        values, matrix = [], self.matrix
        for parameter, stored in zip(matrix.parameters, self._parameters, strict=True):
            at = [
                panel,
                row // parameter.group,
                kx.lanes(int(stored.shape[2])) if lane is None else lane,
            ]
            at = [0 if extent == 1 else i for i, extent in zip(at, stored.shape, strict=True)]
            value = kernel.element(stored, at)
            if lane is None and stored.shape[1] != 1:
                self._prefetch(stored, at[:2], 1, _PREFETCH_BYTES // 4)
            is_half = parameter.values.dtype == np.float16
            values.append(
                from_half(value, self.tile.machine) if is_half else value.astype(np.float32)
            )
        terms = matrix.zero, matrix.scale, matrix.offset
        return Affine(*[term(values) if term else None for term in terms])

    def words(self, panel: Scalar, run: Scalar) -> Callable[[int], Scalar]:
        self._prefetch(self._words, [panel, run, 0], self.layout.words, _PREFETCH_BYTES)
        return functools.cache(lambda at: self._words[panel, run, at, kx.lanes(self.tile.width)])

    def _prefetch(self, stored: Tensor, at: Sequence[Any], rows: int, ahead: int) -> None:
        size = stored.dtype.itemsize
        for line in range(0, rows * int(stored.shape[-1]) * size, CACHE_LINE):
            kx.memory(stored).prefetch([*at, (ahead + line) // size])

    def groups(self, panel: Scalar, first: Scalar, rows: Size) -> Iterator[tuple[Affine, Weights]]:
        """Loops over the spans in so many `rows` from the `first`, which are whole units."""
        run, span = self.layout.run, self.span
        stride = max(run, span)

        def weights(start: Scalar, within: int) -> Weights:
            for i in kx.loop(stride // run):
                word = self.words(panel, (first + start) // run + i)
                if self._looks_up_bytes:
                    for turn, (k, level) in enumerate(self._levels_by_bytes(word(0))):
                        yield start + i * run + k, turn, level
                    continue
                for k in range(within, within + min(run, span)):
                    yield start + i * run + k, k, self._level(self.layout.extract(word, k))

        for i in kx.loop(rows // stride):
            for within in range(0, stride, span):
                yield self.affine(panel, first + i * stride + within), weights(i * stride, within)

    @property
    def _looks_up_bytes(self) -> bool:
        """With 256 bits, a table of 16 words is read fastest for 32 codes at once."""
        is_table = self.matrix.spacing is None and self.layout == Layout(4, in_bytes=False)
        return is_table and self.tile.machine.vector_bytes == 32 and self.span >= self.layout.run

    def _levels_by_bytes(self, word: Scalar) -> Iterator[tuple[int, Scalar]]:
        """Each place in a run with its levels: first the low halves of the bytes, then the high."""
        lanes, registers = self.tile.lanes, range(0, self.tile.width, self.tile.lanes)
        order = [4 * (r + k) + byte for r in registers for byte in range(4) for k in range(lanes)]
        pairs = kx.shuffle([word.view(np.uint8)], order)
        for half in range(2):
            levels = kernel.element(self._table, [pairs >> 4 * half & 15])
            for byte in range(4):
                own = [4 * r + byte * lanes + k for r in registers for k in range(lanes)]
                yield 2 * byte + half, kx.shuffle([levels], own)

    def weight(self, column: Scalar, row: Scalar) -> Scalar:
        """One weight, in a formula."""
        panel, lane, run = column // self.tile.width, column % self.tile.width, self.layout.run
        code = self.layout.extract(lambda at: self._words[panel, row // run, at, lane], row % run)
        return self.affine(panel, row, lane).weight(self._level(code, in_formula=True))

    def _level(self, code: Scalar, in_formula: bool = False) -> Scalar:
        levels, spacing = self.matrix.levels, self.matrix.spacing
        if isinstance(levels, ElementType):
            raw = code.astype(np.uint16)
            if levels.dtype == np.float16:
                return from_half(raw, self.tile.machine)
            return kernel.scalar(levels.decode(raw)).astype(np.float32)
        # With 512 bits a look-up in two registers is one instruction, which also masks the code.
        is_shuffled = self.tile.machine.vector_bytes == 64 and len(levels) <= 32 and not in_formula
        if spacing is None or is_shuffled:
            return kernel.element(self._table, [code])
        steps = code.view(np.int32).astype(np.float32)
        steps = steps + levels[0] / spacing if levels[0] else steps
        return steps if spacing == 1 else steps * spacing

    @functools.cached_property
    def _table(self) -> Tensor:
        return lect.constant(np.resize(np.asarray(self.matrix.levels), 1 << self.matrix.bits))


def span_of(matrix: Quantized) -> int:
    """The longest part of a run over which no parameter changes."""
    return math.gcd(RUN, *[p.group for p in matrix.parameters if p.values.shape[1] != 1])


class BlockPanels:
    """The bytes of blocks as `[panel, block, byte, lane]`, which `decode` reads as vectors."""

    def __init__(self, matrix: Blocks, tile: Tile) -> None:
        self.tile, self._value, self.unit = tile, matrix.value, matrix.value.size
        (columns, count, length), self.depth = matrix.data.shape, matrix.shape[1]

        def byte(panel: Scalar, block: Scalar, offset: Scalar, lane: Scalar) -> Scalar:
            column = kx.minimum(panel * tile.width + lane, columns - 1)
            return kernel.element(matrix.data, [column, block, offset])

        shape = [ceil_div(columns, tile.width), count, length, tile.width]
        self._bytes = kx.materialize(kernel.compute(shape, byte))
        self._tables: dict[Any, Tensor] = {}

    def groups(self, panel: Scalar, first: Scalar, rows: Size) -> Iterator[tuple[Affine, Weights]]:
        size, width = self.unit, self.tile.width
        unrolled = math.gcd(size, _MAX_UNROLLED)

        def weights(b: Scalar) -> Weights:
            block = first // size + b

            @functools.cache
            def read(offset: Size) -> Scalar:
                if kernel.scalar(offset).lanes == 1:
                    kx.memory(self._bytes).prefetch([panel, block, offset, _PREFETCH_BYTES])
                return kernel.element(self._bytes, [panel, block, offset, kx.lanes(width)])

            for i in kx.loop(size // unrolled):
                for k in range(unrolled):
                    at, among = i * unrolled + k, slice(k, None, unrolled)
                    value = self._value.emit(
                        {}, lambda n: read(kx.as_size(n)), at, among, self._tables
                    )
                    yield b * size + at, k, value

        for b in kx.loop(rows // size):
            yield Affine(), weights(b)

    def weight(self, column: Scalar, row: Scalar) -> Scalar:
        panel, lane, block = column // self.tile.width, column % self.tile.width, row // self.unit
        return self._value.emit({}, lambda n: self._bytes[panel, block, n, lane], row % self.unit)
