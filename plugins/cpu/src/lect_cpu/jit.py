"""LLVM IR to object code, and object code to addresses in this process.

llvmlite serialises every call into LLVM, and each compilation here has a context of its own, so
any thread may call these functions.
"""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import llvmlite
from llvmlite import binding as llvm
from llvmlite.binding import ffi
from llvmlite.binding.newpassmanagers import NewPassManager

from lect import LectError
from lect_cpu.processor import Processor, host_features

# A child forked while another thread is inside LLVM would inherit a lock that nobody releases.
os.register_at_fork(
    before=ffi.lib._lock.__enter__,
    after_in_parent=ffi.lib._lock.__exit__,
    after_in_child=ffi.lib._lock.__exit__,
)


def compile_object(llvm_ir: str, processor: Processor) -> bytes:
    """Optimise `llvm_ir` and compile it to a relocatable object for `processor`."""
    with _optimised(llvm_ir, processor) as module:
        return bytes(_machine(processor).emit_object(module))


def assembly(llvm_ir: str, processor: Processor) -> str:
    """What `compile_object` makes, as assembly text."""
    with _optimised(llvm_ir, processor) as module:
        return str(_machine(processor).emit_assembly(module))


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


@functools.cache
def _machine(processor: Processor) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=_feature_flags(processor), reloc="pic", codemodel="small"
    )


def _feature_flags(processor: Processor) -> str:
    # The host's name may imply features that a hypervisor or the kernel has switched off.
    is_host = processor.name == Processor.host().name
    absent = host_features().keys() - processor.features if is_host else set()
    return ",".join(
        [f"-{name}" for name in sorted(absent)]
        + [f"+{name}" for name in sorted(processor.features)]
    )


@contextmanager
def _optimised(llvm_ir: str, processor: Processor) -> Iterator[llvm.ModuleRef]:
    machine = _machine(processor)
    # Types and constants live as long as their context, so the global one would only grow.
    with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
        module.triple = processor.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _simplify(module, machine)
        yield module


def _simplify(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Run LLVM's scalar clean-up: SROA, CSE, instcombine, CFG simplification and code motion.

    Kernels arrive vectorised and unrolled, so the passes that do either would only cost time.
    llvmlite offers early CSE and LICM only as parts of a stock pipeline, hence the lightest one.
    """
    with llvm.create_pipeline_tuning_options(speed_level=1) as options:
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        for function in module.functions:
            if function.is_declaration:
                continue
            # A run leaves callbacks into its own stack frame in the builder: one builder a run.
            with llvm.create_pass_builder(machine, options) as builder:
                passes = builder.getFunctionPassManager()
                passes.run(function, builder)
                # Closing a pass manager frees nothing, as an empty `_dispose` hides the real one.
                NewPassManager._dispose(passes)
                passes.detach()
