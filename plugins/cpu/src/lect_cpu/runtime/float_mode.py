"""Runs kernels in IEEE 754's default floating-point mode, whatever mode the host's thread is in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from lect_cpu.runtime.function_builder import FunctionBuilder, Word, WordLike

_MXCSR_DEFAULT = 0x1F80  # Exceptions masked, rounding to nearest, subnormal numbers kept.
_MXCSR_CONTROL = 0xFFC0  # The bits below these only record exceptions.
_FPCR_DEFAULT = 0


@contextmanager
def default_float_mode(code: FunctionBuilder) -> Iterator[None]:
    """The block must not leave the function. A mode is written only if it differs: that is slow."""
    host = _read(code)
    default = _MXCSR_DEFAULT if code.is_x86 else _FPCR_DEFAULT
    differs = (host & _MXCSR_CONTROL if code.is_x86 else host).differs(default)
    with code.when(differs):
        _write(code, default)
    yield
    with code.when(differs):
        _write(code, host)


def _read(code: FunctionBuilder) -> Word:
    if not code.is_x86:
        return code.intrinsic("llvm.aarch64.get.fpcr", result=ir.IntType(64))
    place = code.variable(0)
    code.intrinsic("llvm.x86.sse.stmxcsr", place.pointer)
    # Read as narrow as it was written: a wider load would stall until the store is done.
    builder = place.builder
    mode = builder.load(builder.bitcast(place.pointer, ir.IntType(32).as_pointer()))
    return Word(builder, builder.zext(mode, ir.IntType(64)))


def _write(code: FunctionBuilder, mode: WordLike) -> None:
    place = code.variable(mode)
    if code.is_x86:
        code.intrinsic("llvm.x86.sse.ldmxcsr", place.pointer)
    else:
        code.intrinsic("llvm.aarch64.set.fpcr", place.load().value)
