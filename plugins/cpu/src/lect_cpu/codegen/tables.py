"""Look-ups in a small buffer as shuffles of registers, which are much faster than a gather."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from lect_cpu.codegen.values import VectorBuilder, lanes_of
from lect_cpu.ir_builder import I8, I32, uniform, vector_type
from lect_cpu.processor import Processor

LARGEST_TABLE = 1024
"""In bytes."""

_BYTE_SHUFFLES = {
    16: "llvm.x86.ssse3.pshuf.b.128",
    32: "llvm.x86.avx2.pshuf.b",
    64: "llvm.x86.avx512.pshuf.b.512",
}


class _Shuffle(NamedTuple):
    """`emit(table, indices)` picks `lanes` of `entries` by the low bits of the indices.

    A longer table takes several, and a tree of selects. Beyond the `longest`, a gather is faster.
    """

    lanes: int
    entries: int
    longest: int
    emit: Callable[[ir.Value, ir.Value], ir.Value]


def look_up(
    builder: VectorBuilder,
    processor: Processor,
    pointer: ir.Value,
    type: ir.VectorType,
    indices: Callable[[], ir.Value],
) -> ir.Value | None:
    """Elements of the buffer that holds one `type`, or None if it is too long for a shuffle."""
    bits = {"float": 32, "i32": 32, "i8": 8}.get(str(type.element))
    choose = _for_words if bits == 32 else _for_bytes
    shuffle = choose(builder, processor, type.count) if bits else None
    if shuffle is None or type.count > shuffle.longest:
        return None
    integer, wide = ir.IntType(bits), indices()
    count = lanes_of(wide)
    table = builder.load(pointer, align=1, typ=vector_type(integer, type.count))
    lanes = processor.vector_bytes
    is_long = type.count > 128 and "avx512vbmi" in processor.features
    if bits == 32 and count % lanes == 0 and (is_long or (lanes == 32 and 8 < type.count <= 16)):
        words = _by_byte_planes(builder, table, builder.trunc(wide, vector_type(I8, count)), lanes)
        return builder.bitcast(words, vector_type(type.element, count))
    narrow = builder.trunc(wide, vector_type(integer, count))
    parts = [
        _part(builder, table, k, shuffle.entries) for k in range(0, type.count, shuffle.entries)
    ]
    found = []
    for start in range(0, count, shuffle.lanes):
        at = _part(builder, narrow, start, shuffle.lanes)
        found.append(_select(builder, [shuffle.emit(p, at) for p in parts], at, shuffle.entries))
    return builder.bitcast(builder.pick(found, range(count)), vector_type(type.element, count))


def _part(builder: VectorBuilder, vector: ir.Value, start: int, lanes: int) -> ir.Value:
    return builder.pick([vector], [(start + k) % lanes_of(vector) for k in range(lanes)])


def _select(
    builder: VectorBuilder, options: Sequence[ir.Value], indices: ir.Value, entries: int
) -> ir.Value:
    """In each lane, option `index // entries`."""
    if len(options) == 1:
        return options[0]
    bit = builder.and_(indices, uniform(indices.type, entries))
    is_odd = builder.icmp_unsigned("!=", bit, uniform(indices.type, 0))
    pairs = [options[k : k + 2] for k in range(0, len(options), 2)]
    return _select(
        builder, [builder.select(is_odd, p[-1], p[0]) for p in pairs], indices, 2 * entries
    )


def _by_byte_planes(
    builder: VectorBuilder, table: ir.Value, indices: ir.Value, lanes: int
) -> ir.Value:
    """Looks up each of the four bytes of `lanes` words at once, in fewer or faster shuffles."""
    data = builder.bitcast(table, vector_type(I8, 4 * lanes_of(table)))
    planes = [builder.pick([data], range(byte, lanes_of(data), 4)) for byte in range(4)]
    # Interleaving works within each 16 bytes, so the indices start in the order that it undoes.
    order = [lanes // 4 * (k // 4 % 4) + 4 * (k // 16) + k % 4 for k in range(lanes)]

    def plane(values: ir.Value, at: ir.Value) -> ir.Value:
        if lanes == 32:
            repeated = builder.pick([_part(builder, values, 0, 16)], [*range(16)] * 2)
            return builder.call_named(_BYTE_SHUFFLES[lanes], at.type, repeated, at)
        parts = [_part(builder, values, start, 64) for start in range(0, 256, 64)]
        halves = [
            builder.call_named("llvm.x86.avx512.vpermi2var.qi.512", at.type, low, at, high)
            for low, high in (parts[:2], parts[2:])
        ]
        return _select(builder, halves, at, 128)

    def interleaved(a: ir.Value, b: ir.Value, wider: ir.Type) -> list[ir.Value]:
        count, run = lanes_of(a), lanes_of(a) * 8 // lanes
        picks = [
            k // run * 2 * run + k % run + side for k in range(count // 2) for side in (0, count)
        ]
        halves = [builder.pick([a, b], [k + start for k in picks]) for start in (0, run)]
        return [builder.bitcast(half, vector_type(wider, count // 2)) for half in halves]

    words = []
    for start in range(0, lanes_of(indices), lanes):
        at = builder.pick([indices], [start + k for k in order])
        first, second, third, fourth = [plane(values, at) for values in planes]
        low, high = (
            interleaved(*pair, ir.IntType(16)) for pair in ((first, second), (third, fourth))
        )
        words += [part for pair in zip(low, high, strict=True) for part in interleaved(*pair, I32)]
    return builder.pick(words, range(lanes_of(indices)))


def _for_words(builder: VectorBuilder, processor: Processor, length: int) -> _Shuffle | None:
    def call(name: str, *operands: ir.Value) -> ir.Value:
        return builder.call_named(f"llvm.{name}", operands[-1].type, *operands)

    def two_registers(table: ir.Value, at: ir.Value) -> ir.Value:
        low, high = (_part(builder, table, start, 16) for start in (0, 16))
        return call("x86.avx512.vpermi2var.d.512", low, at, high)

    def four_registers(table: ir.Value, at: ir.Value) -> ir.Value:
        """Arm looks up bytes, so each index becomes those of its four."""
        spread = builder.mul(builder.and_(at, uniform(at.type, 15)), uniform(at.type, 0x04040404))
        offsets = builder.add(spread, uniform(at.type, 0x03020100))
        registers = [*[_part(builder, table, k, 4) for k in range(0, 16, 4)], offsets]
        operands = [builder.bitcast(x, vector_type(I8, 16)) for x in registers]
        return builder.bitcast(call("aarch64.neon.tbl4.v16i8", *operands), vector_type(I32, 4))

    if processor.vector_bytes == 64 and length > 16:
        return _Shuffle(16, 32, 256, two_registers)
    if processor.vector_bytes == 64:
        return _Shuffle(16, 16, 16, lambda *operands: call("x86.avx512.permvar.si.512", *operands))
    if "avx2" in processor.features:
        return _Shuffle(8, 8, 32, lambda *operands: call("x86.avx2.permd", *operands))
    return _Shuffle(4, 16, 32, four_registers) if "neon" in processor.features else None


def _for_bytes(builder: VectorBuilder, processor: Processor, length: int) -> _Shuffle | None:
    lanes, is_arm = processor.vector_bytes, "neon" in processor.features
    name = "llvm.aarch64.neon.tbl1.v16i8" if is_arm else _BYTE_SHUFFLES[lanes]

    def emit(table: ir.Value, at: ir.Value) -> ir.Value:
        """Each 16 lanes look in their own part of the register, so the table is repeated."""
        low = at if length <= 16 else builder.and_(at, uniform(at.type, 15))
        return builder.call_named(name, at.type, _part(builder, table, 0, lanes), low)

    return _Shuffle(lanes, 16, 256, emit) if is_arm or "ssse3" in processor.features else None
