"""Runs a built library in a C program of its own, perhaps under an emulator."""

from __future__ import annotations

import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lect import LectError
from lect_cpu.library.interface import dtype_name
from lect_cpu.library.linker import SOURCES

RUN, RUN_SESSION, RESET = range(3)


def compile_driver(path: Path, architecture: str = "x86_64") -> Path:
    compiler = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        f"{architecture}-linux-gnu",
        "-O2",
    ]
    source = Path(__file__).with_suffix(".c")
    subprocess.run([*compiler, "-I", SOURCES, source, "-ldl", "-o", path], check=True)
    return path


class Driver(subprocess.Popen):
    """`seconds` is what the latest run took inside the C program."""

    def __init__(self, command: Sequence[object], library: Path, threads: int = 1) -> None:
        arguments = [*command, library, library.with_suffix(".weights"), threads]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        super().__init__([*map(str, arguments)], **pipes)

    def reset(self) -> None:
        self.stdin.write(np.int64(RESET).tobytes())

    def run(self, inputs: Sequence[np.ndarray], request: int = RUN) -> list[np.ndarray]:
        parts = [part for x in inputs for part in (np.int64(np.shape(x)), np.asarray(x))]
        self.stdin.write(b"".join(part.tobytes() for part in [np.int64(request), *parts]))
        self.stdin.flush()
        nanoseconds, count = self._read([2]).tolist()
        self.seconds, outputs = nanoseconds / 1e9, []
        for _ in range(count):
            code, bits, rank = self._read([3]).tolist()
            outputs.append(self._read(self._read([rank]).tolist(), dtype_name(code, bits)))
        return outputs

    def _read(self, shape: Sequence[int], dtype: str = "int64") -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if len(content := self.stdout.read(size)) < size:
            raise LectError(f"status {self.wait()}: {self.stderr.read().decode()}")
        return np.frombuffer(content, dtype).reshape(shape)
