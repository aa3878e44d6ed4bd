"""LLVM's optimiser and code generator, callable from many threads at once.

llvmlite's classes take one lock for every call, though LLVM is thread-safe where threads share no
context and no target machine. They also release the GIL for every call, and getting it back from a
busy thread takes 5 ms. So this calls llvmlite's C functions itself, and releases the GIL only for
the long ones.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import binding as llvm
from llvmlite.binding import ffi


def _bind(name: str, prototype: Callable[..., Any] = ctypes.PYFUNCTYPE) -> Any:
    declared = getattr(ffi.lib, f"LLVMPY_{name}")
    return prototype(declared.restype, *declared.argtypes or ())((f"LLVMPY_{name}", ffi.lib))


_create_context, _dispose_context = _bind("ContextCreate"), _bind("ContextDispose")
_set_triple, _set_layout = _bind("SetTarget"), _bind("SetDataLayout")
_verify, _dispose_string = _bind("VerifyModule"), _bind("DisposeString")
_functions, _dispose_functions = _bind("ModuleFunctionsIter"), _bind("DisposeFunctionsIter")
_next_function, _is_declaration = _bind("FunctionsIterNext"), _bind("IsDeclaration")
_create_builder, _dispose_builder = _bind("CreatePassBuilder"), _bind("DisposePassBuilder")
_create_passes = _bind("buildFunctionSimplificationPipeline")
_dispose_passes = _bind("DisposeNewFunctionPassManger")
_buffer_start, _buffer_size = _bind("GetBufferStart"), _bind("GetBufferSize")
_dispose_buffer = _bind("DisposeMemoryBuffer")
_blocks, _dispose_blocks = _bind("FunctionBlocksIter"), _bind("DisposeBlocksIter")
_next_block, _parse = _bind("BlocksIterNext"), _bind("ParseAssembly")
_run_passes_briefly = _bind("RunNewFunctionPassManager")
_run_passes = _bind("RunNewFunctionPassManager", ctypes.CFUNCTYPE)
_emit = _bind("TargetMachineEmitToMemory", ctypes.CFUNCTYPE)

_SPEED_LEVEL = 1


class Compiler:
    """A target machine, which compiles one module at a time."""

    def __init__(self, triple: str, cpu: str, features: str, optimizes: bool) -> None:
        self._optimizes = optimizes
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=cpu, features=features, opt=2 if optimizes else 0, reloc="pic", codemodel="small"
        )
        self._triple, self._layout = triple.encode(), str(self._machine.target_data).encode()
        self._options = options = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        self._busy = threading.RLock()
        with _registering:
            _busy_locks.append(self._busy)

    def compile(self, llvm_ir: str, as_object: bool) -> bytes:
        """The module as a relocatable object, or else as assembly text."""
        # Types and constants live as long as their context, which also frees its modules.
        with self._busy, _owned(_create_context(), _dispose_context) as context:
            module = _checked(_parse, context, llvm_ir.encode())
            _set_triple(module, self._triple)
            _set_layout(module, self._layout)
            _checked(_verify, module)
            with _owned(_functions(module), _dispose_functions) as functions:
                while function := _next_function(functions):
                    if self._optimizes and not _is_declaration(function):
                        self._simplify(function)
            emitted = _checked(_emit, self._machine, module, as_object)
            with _owned(emitted, _dispose_buffer) as buffer:
                return ctypes.string_at(_buffer_start(buffer), _buffer_size(buffer))

    def _simplify(self, function: object) -> None:
        """Run LLVM's scalar clean-up: SROA, CSE, instcombine, CFG simplification and code motion.

        Kernels arrive vectorised and unrolled, so the passes that do either would only cost time.
        llvmlite offers early CSE and LICM only as parts of a stock pipeline, hence the lightest.
        """
        with _owned(_blocks(function), _dispose_blocks) as blocks:
            has_branches = _next_block(blocks) and _next_block(blocks)
        # A run leaves callbacks into its own stack frame in the builder: one builder a run.
        with (
            _owned(_create_builder(self._machine, self._options), _dispose_builder) as builder,
            _owned(_create_passes(builder, _SPEED_LEVEL), _dispose_passes) as passes,
        ):
            (_run_passes if has_branches else _run_passes_briefly)(passes, function, builder)


@contextmanager
def _owned(pointer: object, dispose: Callable[[object], None]) -> Iterator[object]:
    try:
        yield pointer
    finally:
        dispose(pointer)


def _checked(function: Callable[..., object], *arguments: object) -> object:
    """Calls a function whose last argument receives an error message."""
    error = ctypes.c_char_p()
    result = function(*arguments, ctypes.byref(error))
    message = error.value
    _dispose_string(error)
    if message:
        raise RuntimeError(message.decode(errors="replace"))
    return result


# A child forked while another thread is inside LLVM would inherit locks that nobody releases.
_registering = threading.RLock()
_busy_locks: list[threading.RLock] = []
_held_for_fork = ExitStack()


def _wait_for_llvm() -> None:
    _held_for_fork.enter_context(_registering)
    # llvmlite's lock comes last, since a finalizer may take it in the middle of a compilation.
    for lock in (*_busy_locks, ffi.lib._lock):
        _held_for_fork.enter_context(lock)


def _resume() -> None:
    _held_for_fork.pop_all().close()


os.register_at_fork(before=_wait_for_llvm, after_in_parent=_resume, after_in_child=_resume)
