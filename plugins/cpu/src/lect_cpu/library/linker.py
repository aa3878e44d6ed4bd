"""Compiles the runtime and the host, and links them with a model's kernels."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from llvmlite import ir

from lect import LectError
from lect_cpu import jit
from lect_cpu.library.image import HEADER_BYTES
from lect_cpu.library.messages import WORD_MARK
from lect_cpu.processor import Processor
from lect_cpu.runtime import bytecode, pool, size_program
from lect_cpu.runtime.float_mode import default_float_mode
from lect_cpu.runtime.function_builder import FunctionBuilder, Word, native
from lect_cpu.version import GENERATOR_VERSION
from lect_kernel.targets import ALIGNMENT, CODE_BITS, cached

SOURCES = Path(__file__).parent / "c"
_GLIBC = "2.17"
_CONSTANTS = {
    **{
        f"{kind.__name__.upper()}_{member.name}": member.value
        for kind in (bytecode.State, bytecode.Status, bytecode.Block)
        for member in kind
    },
    "ALIGNMENT": ALIGNMENT,
    "BLOCK_WORDS": len(bytecode.Block),
    "CODE_BITS": CODE_BITS,
    "CYCLES_PER_THREAD": pool.CYCLES_PER_THREAD,
    "MAX_THREADS": pool.MAX_THREADS,
    "MESSAGE_BYTES": 1024,
    "SMALLEST_BLOCK": bytecode.SMALLEST_BLOCK,
    "WEIGHTS_HEADER_BYTES": HEADER_BYTES,
    "WORD_MARK": ord(WORD_MARK),
}


@native
def _resume(code: FunctionBuilder, words: Word) -> None:
    with default_float_mode(code):
        status = bytecode.interpret(code, words)
    code.leave(status)


@native
def _run_on_pool(
    code: FunctionBuilder, kernel: Word, words: Word, slots: Word, tasks: Word, work: Word, n: Word
) -> None:
    pool.run_step(code, kernel, words, slots, tasks, work, n)


@native
def _run_tasks(
    code: FunctionBuilder, kernel: Word, words: Word, slots: Word, begin: Word, end: Word, n: Word
) -> None:
    with default_float_mode(code):
        code.call_address(kernel, words, slots, begin, end, n)


def _runtime(processor: Processor) -> list[bytes]:
    """The interpreter and the pool. The host lies between them, as `lect_run_step`."""

    def interpreter(module: ir.Module) -> None:
        pool.run_step.declare(module)
        size_program.define_interpreter(module)
        _resume.define(module)

    def workers(module: ir.Module) -> None:
        entries = [
            entry.define(module) for entry in (_run_on_pool, _run_tasks, pool.forget_workers)
        ]
        for function in module.functions:
            if function.blocks and function not in entries:
                function.linkage = "internal"

    def compiled(define: Callable[[ir.Module], None]) -> bytes:
        module = ir.Module()
        module.triple = processor.triple
        define(module)
        return jit.compile_object(str(module), processor)

    key = ["library", GENERATOR_VERSION, *jit.fingerprint(processor)]
    return [
        cached([*key, part.__name__], partial(compiled, part)) for part in (interpreter, workers)
    ]


def require_linker() -> None:
    if importlib.util.find_spec("ziglang") is None:
        raise LectError(
            "building a library needs the package ziglang, which lect's extra `build` installs"
        )


def link(
    kernels: Sequence[bytes],
    image: str,
    constants: Mapping[str, object],
    processor: Processor,
    path: Path,
) -> None:
    defined = "".join(
        f"#define {name} {value}\n" for name, value in {**_CONSTANTS, **constants}.items()
    )
    objects = {f"{at}.o": code for at, code in enumerate([*_runtime(processor), *kernels])}
    exports = f"{{ global: lect_api; {constants['ENTRY_POINT']}; local: *; }};"
    texts = {"image.c": image, "constants.h": defined, "exports.map": exports}
    with tempfile.TemporaryDirectory(prefix="lect-") as folder:
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        for name, content in {**objects, **{n: t.encode() for n, t in texts.items()}}.items():
            Path(folder, name).write_bytes(content)
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-fPIC", "-O2", "-s"]
        command += ["-target", f"{processor.architecture}-linux-gnu.{_GLIBC}", "-mcpu=baseline"]
        # Workers stay inside the library until the process ends, so it is never unloaded.
        command += ["-fvisibility=hidden", "-Wl,-z,nodelete,-z,defs,--version-script=exports.map"]
        command += [*sorted(file.name for file in Path(folder).glob("*.c")), *objects]
        done = subprocess.run(
            [*command, "-lm", "-o", "library.so"], cwd=folder, capture_output=True
        )
        if done.returncode:
            raise LectError(
                "linking failed", notes=done.stderr.decode(errors="replace").splitlines()
            )
        shutil.copy(Path(folder, "library.so"), path)
