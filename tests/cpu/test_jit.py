"""Compiling LLVM IR and loading it."""

import ctypes
import math
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import lect
from lect_cpu import jit
from lect_cpu.processor import Processor

ADD_VECTORS = """
define void @f(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = fadd <16 x float> %x, %x
  store <16 x float> %y, ptr %p
  ret void
}"""


def scaled_sine(scale):
    return f"""
    declare double @sin(double)
    define double @f(double %x) {{
      %variable = alloca double
      store double %x, ptr %variable
      %loaded = load double, ptr %variable
      %sine = call double @sin(double %loaded)
      %y = fmul double %sine, {scale}.0
      ret double %y
    }}"""


def build(source):
    return jit.load([jit.compile_object(source, Processor.host())], ["f"])


def call(library, x):
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["f"])(x)


def test_threads_compile_libraries_that_share_a_symbol_and_call_libm():
    with ThreadPoolExecutor(8) as threads:
        libraries = list(threads.map(lambda scale: build(scaled_sine(scale)), range(40)))
    del libraries[1::2]
    assert [call(each, 1.0) for each in libraries] == [math.sin(1) * n for n in range(0, 40, 2)]


def test_objects_of_one_library_see_each_other():
    caller = """
    declare double @f(double)
    define double @g() {
      %y = call double @f(double 2.0)
      ret double %y
    }"""
    objects = [jit.compile_object(text, Processor.host()) for text in (caller, scaled_sine(3))]
    library = jit.load(objects, ["g"])
    assert ctypes.CFUNCTYPE(ctypes.c_double)(library["g"])() == 3 * math.sin(2)


def test_a_missing_symbol_is_an_error():
    with pytest.raises(lect.LectError, match="absent"):
        jit.load([jit.compile_object(ADD_VECTORS, Processor.host())], ["absent"])


@pytest.mark.parametrize(
    ("level", "register", "adds"),
    [("sse2", "xmm", 4), ("avx2", "ymm", 2), ("avx512", "zmm", 1), ("neon", "4s", 4)],
)
def test_vectors_are_as_wide_as_the_level(level, register, adds):
    lines = jit.assembly(ADD_VECTORS, Processor.named(level)).splitlines()
    assert sum("add" in line and register in line for line in lines) == adds


def test_a_processor_tuned_for_256_bits_keeps_512_bit_vectors():
    skylake = replace(Processor.named("avx512"), name="skylake-avx512")
    assert "ymm" not in jit.assembly(ADD_VECTORS, skylake)


def test_fingerprints_tell_processors_apart():
    levels = ["sse2", "avx2", "avx512", "neon"]
    assert len({jit.fingerprint(Processor.named(level)) for level in levels}) == len(levels)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory from /proc")
def test_dropped_libraries_are_freed():
    child = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=True)
    assert float(child.stdout) < 8


def megabytes_kept_by_a_thousand_libraries():
    def resident_after(scales):
        for scale in scales:
            assert call(build(scaled_sine(scale)), 1.0) == scale * math.sin(1)
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6

    before = resident_after(range(50))
    return resident_after(range(50, 1050)) - before


if __name__ == "__main__":
    print(megabytes_kept_by_a_thousand_libraries())
