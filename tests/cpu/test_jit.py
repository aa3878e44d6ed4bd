"""Compiling LLVM IR and loading it."""

import ctypes
import math
import mmap
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from llvmlite.binding import ffi

import lect
from lect_cpu import jit, libllvm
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


def test_many_threads_give_the_code_of_one():
    def compiled(scale):
        return jit.compile_object(scaled_sine(scale), Processor.host())

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(compiled, range(24))) == list(map(compiled, range(24)))


def test_threads_are_inside_llvm_at_once(monkeypatch):
    emit, together = libllvm._emit, threading.Barrier(3)

    def emit_together(*arguments):
        together.wait(timeout=30)
        return emit(*arguments)

    monkeypatch.setattr(libllvm, "_emit", emit_together)
    with ThreadPoolExecutor(3) as threads:
        objects = threads.map(jit.compile_object, [ADD_VECTORS] * 3, [Processor.host()] * 3)
        assert len(set(objects)) == 1


def test_bad_ir_is_an_error():
    with pytest.raises(RuntimeError, match="nonsense"):
        jit.compile_object("nonsense", Processor.host())


def test_compiling_does_not_wait_for_llvmlite_s_lock():
    expected = jit.compile_object(ADD_VECTORS, Processor.host())
    with ThreadPoolExecutor(1) as other, ffi.lib._lock:
        compiled = other.submit(jit.compile_object, ADD_VECTORS, Processor.host())
        assert compiled.result(timeout=30) == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_until_no_thread_is_inside_llvm(monkeypatch):
    emit, has_entered, has_left = libllvm._emit, threading.Event(), []

    def slow_emit(*arguments):
        has_entered.set()
        time.sleep(0.1)
        has_left.append(True)
        return emit(*arguments)

    def compile_in_child():
        assert has_left
        assert call(build(scaled_sine(2)), 1.0) == 2 * math.sin(1)

    monkeypatch.setattr(libllvm, "_emit", slow_emit)
    with ThreadPoolExecutor(1) as other:
        other.submit(jit.compile_object, ADD_VECTORS, Processor.host())
        assert has_entered.wait(30)
        child = multiprocessing.get_context("fork").Process(target=compile_in_child, daemon=True)
        child.start()
    child.join(30)
    assert child.exitcode == 0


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
