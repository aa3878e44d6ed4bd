"""LLVM IR to object code, and object code to addresses in this process, from any thread."""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Sequence

import llvmlite
from llvmlite import binding as llvm

from lect import LectError
from lect_cpu.libllvm import Compiler
from lect_cpu.processor import Processor, host_features

_idle_compilers: defaultdict[tuple[Processor, bool], list[Compiler]] = defaultdict(list)


def compile_object(llvm_ir: str, processor: Processor, optimizes: bool = True) -> bytes:
    """Compile `llvm_ir` to a relocatable object. Optimising takes three quarters of the time."""
    return _compile(llvm_ir, processor, optimizes, as_object=True)


def assembly(llvm_ir: str, processor: Processor) -> str:
    """What `compile_object` makes, as assembly text."""
    return _compile(llvm_ir, processor, optimizes=True, as_object=False).decode()


def _compile(llvm_ir: str, processor: Processor, optimizes: bool, as_object: bool) -> bytes:
    idle = _idle_compilers[processor, optimizes]
    try:
        compiler = idle.pop()
    except IndexError:
        _initialise()
        compiler = Compiler(processor.triple, processor.name, _feature_flags(processor), optimizes)
    try:
        return compiler.compile(llvm_ir, as_object)
    finally:
        idle.append(compiler)


def fingerprint(processor: Processor) -> tuple[str, ...]:
    """What object code depends on besides its IR: a part of its key in the compile cache."""
    return (llvmlite.__version__, processor.triple, processor.name, _feature_flags(processor))


class Library:
    """Machine code in this process. Its addresses are valid for as long as this object lives."""

    def __init__(self, linker: llvm.LLJIT, tracker: llvm.ResourceTracker) -> None:
        self._tracker = tracker
        # Not at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _unload, linker, tracker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def _unload(linker: llvm.LLJIT, tracker: llvm.ResourceTracker) -> None:
    tracker.close()
    linker.close()


def load(objects: Sequence[bytes], symbols: Sequence[str]) -> Library:
    """Link `objects` with each other and with the process, and look `symbols` up in them."""
    _initialise()
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for symbol in symbols:
        builder.export_symbol(symbol)
    # A linker for each library, as a shared one keeps 10 KB of every library it has ever loaded.
    # JITLink keeps an object's sections together, which the small code model relies on.
    linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    try:
        return Library(linker, builder.link(linker, "lect"))
    except RuntimeError as error:
        raise LectError(f"cannot load compiled code: {error}") from None


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _feature_flags(processor: Processor) -> str:
    # The host's name may imply features that a hypervisor or the kernel has switched off.
    is_host = processor.name == Processor.host().name
    absent = host_features().keys() - processor.features if is_host else set()
    return ",".join(
        [f"-{name}" for name in sorted(absent)]
        + [f"+{name}" for name in sorted(processor.features)]
    )
