"""Indices as integers, and reads and writes as the cheapest access that their stride allows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from lect import Dim, Size, sizes
from lect_cpu.codegen.arithmetic import divide
from lect_cpu.codegen.tables import look_up
from lect_cpu.codegen.values import VectorBuilder, lanes_of, with_lanes
from lect_cpu.ir_builder import I1, I32, I64, POINTER, lane_list, uniform
from lect_cpu.processor import Processor
from lect_kernel.targets import indices

_LONGEST_SHUFFLED_STRIDE = 4  # Up to here, reading the gaps too beats a gather.
_MASKED_BITS = {"i32": 32, "float": 32, "i64": 64, "double": 64}  # What AVX can load under a mask.
_NARROWED = {"i8", "i16", "i32"}  # What AVX-512 can cut wider integers to as it stores them.
_NO_EFFECT = ("readnone", "nounwind")


@dataclass(frozen=True)
class Flat:
    """A buffer in memory, with its `length` if that is known."""

    pointer: ir.Value
    element: ir.Type
    length: Size | None = None


class Addressing:
    """`spare` is memory for a scalar access whose mask is off, which then needs no branch."""

    def __init__(self, builder: VectorBuilder, processor: Processor, spare: ir.Value) -> None:
        self.builder = builder
        self.parameters: dict[Size, ir.Value] = {}
        self.symbols: dict[str | sizes.Index, ir.Value] = {}
        self._emitted: list[dict[Hashable, ir.Value]] = [{}]
        self._spare, self._processor = spare, processor
        self._has_avx512 = "avx512f" in processor.features
        self._has_vmaskmov = "avx" in processor.features and not self._has_avx512

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a loop or a branch: what is computed inside is not available after it."""
        self._emitted.append({})
        yield
        self._emitted.pop()

    def bind(self, index: sizes.Index, value: ir.Value) -> None:
        if index in self.symbols:
            for emitted in self._emitted:
                emitted.clear()
        self.symbols[index] = value

    def _once(self, emit: Callable[..., ir.Value], *arguments: Any) -> ir.Value:
        """Offsets share most of their parts. LLVM would merge the copies, but at great cost."""
        key = emit, *arguments
        for emitted in self._emitted:
            if key in emitted:
                return emitted[key]
        value = self._emitted[-1][key] = emit(*arguments)
        return value

    def index(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return uniform(I64, (size + 2**63) % 2**64 - 2**63)
        return self._sum(size.terms)

    def _sum(self, terms: Sequence[Any]) -> ir.Value:
        return self._combine(self.builder.add, [self._once(self._term, *term) for term in terms])

    def _term(self, atoms: tuple[Any, ...], coefficient: int) -> ir.Value:
        factors = [self._once(self._atom, atom.as_size()) for atom in atoms]
        if coefficient != 1 or not factors:
            factors.append(self.index(coefficient))
        return self._combine(self.builder.mul, factors)

    def _combine(self, instruction: Callable[..., ir.Value], values: list[ir.Value]) -> ir.Value:
        values = sorted(values, key=lanes_of)  # Scalars first, so that they are spread only once.
        return functools.reduce(lambda a, b: self._once(self._apply, instruction, a, b), values)

    def _apply(self, instruction: Callable[..., ir.Value], a: ir.Value, b: ir.Value) -> ir.Value:
        return instruction(self.builder.spread(a, lanes_of(b)), b)

    def _atom(self, size: Dim) -> ir.Value:
        builder, atom = self.builder, size.atom
        assert atom is not None
        if size in self.parameters:
            return self.parameters[size]
        if atom.kind == "symbol":
            if size.index and (count := indices.lane_count(size.index)):
                return lane_list(range(count), I64)
            return self.symbols[atom.name]
        values = [self.index(argument) for argument in atom.arguments]
        a, b = [builder.spread(value, max(map(lanes_of, values))) for value in values]
        if atom.kind in ("min", "max"):
            return builder.overloaded(f"s{atom.kind}", a, b)
        signed = not all(map(sizes.nonnegative, atom.arguments))
        if not signed and isinstance(divisor := atom.arguments[1], int) and 0 < divisor < 2**63:
            return (builder.udiv if atom.kind == "//" else builder.urem)(a, b)
        return divide(builder, "floordiv" if atom.kind == "//" else "mod", signed, a, b)

    def address(self, memory: Flat, offset: Size) -> ir.Value:
        """A base that neighbouring accesses share, plus a constant: LLVM's canonical form."""
        terms = [((), offset)] if isinstance(offset, int) else offset.terms
        base = self._once(self._base, memory.pointer, memory.element, *[t for t in terms if t[0]])
        constant = sum(coefficient for atoms, coefficient in terms if not atoms)
        if not constant:
            return base
        return self.builder.gep(base, [self.index(constant)], source_etype=memory.element)

    def _base(self, pointer: ir.Value, element: ir.Type, *terms: Any) -> ir.Value:
        if not terms:
            return pointer
        return self.builder.gep(pointer, [self._sum(terms)], source_etype=element)

    def read(self, memory: Flat, offset: Size, lanes: int, mask: ir.Value | None) -> ir.Value:
        builder, type = self.builder, with_lanes(memory.element, lanes)
        zero = uniform(type, 0)
        if lanes == 1:
            value = builder.load(self._guarded(memory, offset, mask), align=1, typ=type)
            return value if mask is None else builder.select(mask, value, zero)
        mask = mask and builder.spread(mask, lanes)
        stride, start = self._stride(offset)
        if stride == 1:
            return self._read_span(self.address(memory, start), type, mask)
        if stride == 0:
            one = builder.spread(self.read(memory, start, 1, mask and builder.any(mask)), lanes)
            return one if mask is None else builder.select(mask, one, zero)
        if isinstance(stride, int) and -1 <= stride <= _LONGEST_SHUFFLED_STRIDE:
            lowest = min(0, (lanes - 1) * stride)
            places = [lane * stride - lowest for lane in range(lanes)]
            span = max(places) + 1
            if mask is not None:
                picks = [
                    places.index(k) if k in places else lanes for k in range(lanes * abs(stride))
                ]
                mask, span = builder.pick([mask, uniform(mask.type, 0)], picks), len(picks)
            wide = ir.VectorType(memory.element, span)
            return builder.pick(
                [self._read_span(self.address(memory, start + lowest), wide, mask)], places
            )
        if stride is None and isinstance(memory.length, int) and memory.length > 1:
            table = with_lanes(memory.element, memory.length)
            at = functools.partial(self.index, offset)
            if found := look_up(builder, self._processor, memory.pointer, table, at):
                return found if mask is None else builder.select(mask, found, zero)
        pointers = self._pointers(memory, offset, lanes)
        mask = mask or uniform(with_lanes(I1, lanes), 1)
        return builder.overloaded("masked.gather", pointers, mask, zero, on=[type, pointers.type])

    def write(self, memory: Flat, offset: Size, value: ir.Value, mask: ir.Value | None) -> None:
        builder, lanes = self.builder, self.lanes(offset)
        if lanes == 1:
            if lanes_of(value) > 1:
                value = builder.pick([value], [0])
            builder.store(value, self._guarded(memory, offset, mask and builder.any(mask)), align=1)
            return
        value, mask = builder.spread(value, lanes), mask and builder.spread(mask, lanes)
        stride, start = self._stride(offset)
        if stride == 1 and mask is None:
            builder.store(value, self.address(memory, start), align=1)
            return
        name = "masked.store" if stride == 1 else "masked.scatter"
        place = (
            self.address(memory, start) if stride == 1 else self._pointers(memory, offset, lanes)
        )
        mask = mask or uniform(with_lanes(I1, lanes), 1)
        if self._has_avx512 and stride == 1 and str(memory.element) in _NARROWED:
            mask = self._unknown(mask)
        builder.overloaded(
            name, value, place, mask, on=[value.type, place.type], result=ir.VoidType()
        )

    def lanes(self, offset: Size) -> int:
        counts = [indices.lane_count(i) or lanes_of(self.symbols[i]) for i in sizes.indices(offset)]
        return max(counts, default=1)

    def _stride(self, offset: Size) -> tuple[Size | None, Size]:
        """The distance between the lanes of an offset, if it is even, and the first lane."""
        lane = next(filter(indices.lane_count, sizes.indices(offset)), None)
        parts = sizes.split(offset, lane) if lane else (0, offset)
        return parts if parts and self.lanes(parts[0]) == self.lanes(parts[1]) == 1 else (None, 0)

    def _guarded(self, memory: Flat, offset: Size, mask: ir.Value | None) -> ir.Value:
        address = self.address(memory, offset)
        return address if mask is None else self.builder.select(mask, address, self._spare)

    def _read_span(self, address: ir.Value, type: ir.Type, mask: ir.Value | None) -> ir.Value:
        if mask is None:
            return self.builder.load(address, align=1, typ=type)
        bits = _MASKED_BITS.get(str(type.element))
        if bits and self._has_vmaskmov:
            mask = self._hidden(mask, bits)
        return self.builder.overloaded(
            "masked.load", address, mask, uniform(type, 0), on=[type, POINTER]
        )

    def _hidden(self, mask: ir.Value, bits: int) -> ir.Value:
        """The mask, through an empty piece of assembly that keeps LLVM from reasoning about it.

        Where LLVM 22 finds out late that a whole register of an AVX mask is off, it loads that
        register without any mask.
        """
        builder, lanes = self.builder, lanes_of(mask)
        count = (256 if lanes * bits > 128 else 128) // bits
        register = ir.VectorType(ir.IntType(bits), count)
        barrier = ir.InlineAsm(ir.FunctionType(register, [register]), "", "=x,0")
        parts = []
        for start in range(0, lanes, count):
            part = builder.pick([mask], [min(start + k, lanes - 1) for k in range(count)])
            parts.append(builder.call(barrier, [builder.sext(part, register)], attrs=_NO_EFFECT))
        signs = builder.pick(parts, range(lanes))
        return builder.icmp_signed("<", signs, uniform(signs.type, 0))

    def unshared(self, mask: ir.Value) -> ir.Value:
        """The mask of a load, as a value that no select has.

        LLVM 22 folds a load into an AVX-512 instruction with the same mask, and may later take it
        out again without the mask.
        """
        return self._unknown(mask) if self._has_avx512 and lanes_of(mask) > 1 else mask

    def _unknown(self, mask: ir.Value) -> ir.Value:
        """The mask, but never a constant.

        Where LLVM 22 finds that just one lane of a narrowing store is on, it stores the wide value.
        """
        builder = self.builder
        barrier = ir.InlineAsm(ir.FunctionType(I32, [I32]), "", "=r,0")
        true = builder.trunc(builder.call(barrier, [I32(1)], attrs=_NO_EFFECT), I1)
        return builder.and_(mask, builder.spread(true, lanes_of(mask)))

    def _pointers(self, memory: Flat, offset: Size, lanes: int) -> ir.Value:
        stride, start = self._stride(offset)
        if isinstance(stride, int) and abs(stride) * lanes < 2**31:
            base, steps = (
                self.address(memory, start),
                lane_list([k * stride for k in range(lanes)], I32),
            )
        else:
            base, steps = memory.pointer, self.index(offset)
        return self.builder.gep(base, [steps], source_etype=memory.element)
