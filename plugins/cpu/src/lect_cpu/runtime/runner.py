"""The native function that runs a frame's steps, and how it comes into the process.

Python calls it as a builtin function, since ctypes would take several times as long as a small
program does.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NoReturn, TypeAlias

import numpy as np
from llvmlite import ir

from lect import LectError
from lect_cpu import jit
from lect_cpu.processor import Processor
from lect_cpu.runtime import pool, size_program
from lect_cpu.runtime.bytecode import State, interpret
from lect_cpu.runtime.float_mode import default_float_mode
from lect_cpu.runtime.function_builder import WORD_BYTES, FunctionBuilder, Word, WordLike, native
from lect_cpu.runtime.launches import run_launches
from lect_cpu.version import GENERATOR_VERSION
from lect_kernel.targets import cached

Array: TypeAlias = np.ndarray[Any, Any]

WRONG_ARRAY_COUNT = -1


class Header(IntEnum):
    """The words that describe a frame to the runner."""

    WORDS = 0
    ARRAYS = 1
    STEPS = 2
    STEP_COUNT = 3
    THREADS = 4
    TIMES = 5  # Where to write each step's nanoseconds, or null.
    STATUS = 6  # What a bound run that failed would have returned.


# Asking Python for an array's address takes longer than a whole call should, so the runner reads
# it from the object. A tuple's length and an array's data both come first after the object header.
_TUPLE_LENGTH = _ARRAY_DATA = object.__basicsize__ // WORD_BYTES
_TUPLE_ITEMS = tuple.__basicsize__ // WORD_BYTES


@native
def _run_frame(code: FunctionBuilder, header: Word, arrays: Word) -> None:
    words = header[Header.WORDS].load()
    _gather_addresses(code, arrays, header[Header.ARRAYS].load(), words.offset(1))
    fields = Header.STEPS, Header.STEP_COUNT, Header.THREADS, Header.TIMES
    code.leave(run_launches(code, words, *[header[field].load() for field in fields]))


@native
def _resume_frame(code: FunctionBuilder, words: Word, arrays: Word) -> None:
    _gather_addresses(code, arrays, words[State.INPUT_COUNT].load(), words.offset(State.INPUTS))
    code.leave(interpret(code, words))


def _gather_addresses(code: FunctionBuilder, arrays: Word, count: Word, to: Word) -> None:
    """This needs no GIL: the call holds the tuple, which cannot change and holds the arrays."""
    with code.when(arrays[_TUPLE_LENGTH].load().differs(count)):
        code.leave(WRONG_ARRAY_COUNT)
    with code.count(0, count) as index:
        to[index].store(_item(arrays, index)[_ARRAY_DATA].load())


def _item(tuple_: Word, index: WordLike) -> Word:
    return tuple_[index + _TUPLE_ITEMS].load()


def _run_without_gil(code: FunctionBuilder, run: native, own: Word, arrays: Word) -> Word:
    thread = code.python("PyEval_SaveThread")
    with default_float_mode(code):
        status = run(code, _item(own, 0)[_ARRAY_DATA].load(), arrays)
    code.python("PyEval_RestoreThread", thread)
    return status


@native
def _run(code: FunctionBuilder, own: Word, arrays: Word) -> None:
    code.leave(code.python("PyLong_FromLongLong", _run_without_gil(code, _run_frame, own, arrays)))


@native
def _resume(code: FunctionBuilder, own: Word, arrays: Word) -> None:
    status = _run_without_gil(code, _resume_frame, own, arrays)
    code.leave(code.python("PyLong_FromLongLong", status))


@native
def _run_bound(code: FunctionBuilder, own: Word, unused: Word) -> None:
    arrays, fail, none = (_item(own, index) for index in (1, 2, 3))
    status = _run_without_gil(code, _run_frame, own, arrays)
    with code.when(status.differs(0)):
        _item(own, 0)[_ARRAY_DATA].load()[Header.STATUS].store(status)
        code.leave(code.python("PyObject_CallNoArgs", fail))
    code.python("Py_IncRef", none)
    code.leave(none)


_ENTRIES = _run, _run_bound, _resume, pool.forget_workers, pool.allow_core


def runtime_ir(processor: Processor) -> str:
    """The runner, the pool and the interpreters of size programs and of bytecode, as LLVM IR."""
    module = ir.Module("lect_runtime")
    module.triple = processor.triple
    size_program.define_interpreter(module)
    for entry in _ENTRIES:
        entry.define(module)
    return str(module)


def _check_object_layout() -> None:
    def word(owner: object, index: int) -> int:
        return ctypes.c_int64.from_address(id(owner) + index * WORD_BYTES).value

    array = np.zeros(4)[1:]
    pair = (None, array)
    found = word(pair, _TUPLE_LENGTH), word(pair, _TUPLE_ITEMS + 1), word(array, _ARRAY_DATA)
    if ctypes.sizeof(ctypes.c_void_p) != WORD_BYTES or found != (2, id(array), array.ctypes.data):
        raise LectError(
            "the cpu target needs 64-bit CPython, and tuples and NumPy arrays laid out as usual; "
            'use target="reference" with this interpreter'
        )


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_NOARGS, _METH_O = 4, 8


class Runtime:
    """The loaded code. It is never dropped, since workers stay inside it until the process ends."""

    def __init__(self) -> None:
        _check_object_layout()
        host = Processor.host()
        # Not by its IR, which takes longer to generate than a small model does to run.
        key = [
            "runtime",
            GENERATOR_VERSION,
            str((_ARRAY_DATA, _TUPLE_ITEMS)),
            sys.version,
            *jit.fingerprint(host),
        ]
        code = cached(key, lambda: jit.compile_object(runtime_ir(host), host))
        self._library = jit.load([code], [*(e.symbol for e in _ENTRIES), size_program.SYMBOL])
        self._run = _MethodDefinition(b"run", self._library[_run.symbol], _METH_O)
        self._run_bound = _MethodDefinition(b"run", self._library[_run_bound.symbol], _METH_NOARGS)
        self._resume = _MethodDefinition(b"resume", self._library[_resume.symbol], _METH_O)
        signature = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self._new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        self.forget_workers = ctypes.CFUNCTYPE(None)(self._library[pool.forget_workers.symbol])
        self.run_size_program = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)(
            self._library[size_program.SYMBOL]
        )
        self.allow_core = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(
            self._library[pool.allow_core.symbol]
        )

    def function(self, header: Array, memory: object) -> Callable[[tuple[Array, ...]], int]:
        """Takes arrays, runs the frame that `header` describes, and keeps `memory` alive."""
        return self._builtin(self._run, header, memory)

    def bound_function(
        self, header: Array, arrays: tuple[Array, ...], fail: Callable[[], NoReturn]
    ) -> Callable[[], None]:
        """Runs the frame on `arrays`, and calls `fail` if a step fails."""
        return self._builtin(self._run_bound, header, arrays, fail, None)

    def interpreter(self, words: Array) -> Callable[[tuple[Array, ...]], int]:
        """Takes the inputs, runs bytecode from where `words` say, and gives a `Status`."""
        return self._builtin(self._resume, words)

    def _builtin(self, method: _MethodDefinition, *own: object) -> Callable[..., Any]:
        # A function points to its definition until it is freed, which may be after this module is.
        function: Callable[..., Any] = self._new_function(
            ctypes.addressof(method), (*own, self), None
        )
        return function


_runtime: Runtime | None = None
_loading = threading.Lock()


def runtime() -> Runtime:
    """The process's one runner, loaded on first use."""
    global _runtime
    with _loading:
        if _runtime is None:
            _runtime = Runtime()
        return _runtime


def _reset_in_child() -> None:
    global _loading
    _loading = threading.Lock()
    if _runtime is not None:
        _runtime.forget_workers()


os.register_at_fork(after_in_child=_reset_in_child)
