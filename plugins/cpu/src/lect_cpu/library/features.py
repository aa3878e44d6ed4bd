"""Where a processor reports each feature that LLVM's code generator may use unasked."""

from __future__ import annotations

from collections.abc import Iterator

from lect_cpu.processor import Processor

_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM, _APX = 0x6, 0xE6, 1 << 19  # The registers that the system must save, in XCR0.

# By cpuid's leaf, subleaf and register, and those registers: each feature's bit.
_CPUID = {
    (1, 0, _ECX, 0): {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23},
    (1, 0, _ECX, _YMM): {"fma": 12, "avx": 28, "f16c": 29},
    (7, 0, _EBX, 0): {"bmi": 3, "bmi2": 8, "adx": 19},
    (7, 0, _EBX, _YMM): {"avx2": 5},
    (7, 0, _EBX, _ZMM): {"avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX, 0): {"gfni": 8},
    (7, 0, _ECX, _ZMM): {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11, "avx512bitalg": 12}
    | {"avx512vpopcntdq": 14},
    (7, 0, _EDX, _ZMM): {"avx512fp16": 23},
    (7, 1, _EAX, _YMM): {"avxvnni": 4, "avxifma": 23},
    (7, 1, _EAX, _ZMM): {"avx512bf16": 5},
    (7, 1, _EDX, _YMM): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (7, 1, _EDX, _APX): {"egpr": 21},
    (0x80000001, 0, _ECX, 0): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
_HWCAP = {"neon": 1, "lse": 8, "fullfp16": 10, "rdm": 12, "rcpc": 15, "dotprod": 20, "sve": 22}


def required_features(processor: Processor) -> Iterator[tuple[str, int, int, int, int, int]]:
    """The fields of a `Feature` in host.h."""
    tables = _CPUID if processor.architecture == "x86_64" else {(0, 0, 0, 0): _HWCAP}
    for (leaf, subleaf, register, saved), bits in tables.items():
        for name, bit in bits.items():
            if name in processor.features:
                yield name, leaf, subleaf, register, bit, saved
