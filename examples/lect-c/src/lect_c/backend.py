"""Compiles the kernels into one shared library, and loads it."""

import ctypes
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import lect
from lect_c.codegen import PRELUDE, KernelWriter
from lect_kernel import targets as kt

CC = sys.executable, "-m", "ziglang", "cc", "-march=native", "-w"
FLAGS = "-O2", "-g0", "-fwrapv", "-fno-math-errno", "-ffp-contract=fast", "-shared", "-nostdlib"


def run(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, input="")
    if done.returncode:
        raise lect.LectError(f"the C compiler failed:\n{done.stderr:.2000}")
    return done.stdout


@functools.cache
def this_machine() -> kt.Machine:
    macros = run(*CC, "-dM", "-E", "-xc", "-")
    width = 64 if "__AVX512F__" in macros else 32 if "__AVX2__" in macros else 16
    registers = 32 if width == 64 or "__aarch64__" in macros else 16
    return kt.Machine(width, registers, l1_bytes=32 << 10, l2_bytes=512 << 10)


class CBackend(kt.HostBackend):
    def __init__(self, name: str, options: lect.CompileOptions) -> None:
        super().__init__(name, this_machine(), options)

    def listings(self, launch: kt.KernelLaunch) -> dict[str, str]:
        return super().listings(launch) | {"C": KernelWriter(launch.code).text}

    def compile(self, codes: Sequence[kt.KernelCode]) -> list[kt.HostKernel]:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(folder, "kernels.c"), Path(folder, "kernels.so")
            source.write_text(PRELUDE + "".join(KernelWriter(code).text for code in codes))
            run(*CC, *FLAGS, source, "-o", library)
            loaded = ctypes.CDLL(library)  # libm and libc are those that Python has loaded.
        return [functools.partial(call, loaded[code.name]) for code in codes]


def call(function: Callable[[object], None], arguments: Sequence[int], tasks: int) -> int:
    function(words := (ctypes.c_int64 * (2 + len(arguments)))(0, tasks, *arguments))
    return words[0]
