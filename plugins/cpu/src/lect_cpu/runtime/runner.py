"""The native function that runs a frame's steps, and how it comes into the process."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from lect import LectError
from lect_cpu import jit
from lect_cpu.processor import Processor
from lect_cpu.runtime import pool
from lect_cpu.runtime.routine import WORD_BYTES, Routine, Word, native
from lect_kernel.experimental import cached

Runner: TypeAlias = Callable[[ctypes.c_void_p, tuple[np.ndarray, ...]], int]

WRONG_ARRAY_COUNT = -1


class Header(IntEnum):
    """The words that describe a frame to the runner."""

    WORDS = 0
    ARRAYS = 1
    STEPS = 2
    STEP_COUNT = 3
    THREADS = 4
    TIMES = 5  # Where to write each step's nanoseconds, or null.


class Row(IntEnum):
    """The words of one step in a table."""

    FUNCTION = 0
    SLOTS = 1
    TASKS = 2
    WORK = 3


# Asking Python for an array's address takes longer than a whole call should, so the runner reads
# it from the object. A tuple's length and an array's data both come first after the object header.
_TUPLE_LENGTH = _ARRAY_DATA = object.__basicsize__ // WORD_BYTES
_TUPLE_ITEMS = tuple.__basicsize__ // WORD_BYTES


@native
def _run_frame(code: Routine, header: Word, arrays: Word) -> None:
    words, times = header[Header.WORDS].load(), header[Header.TIMES].load()
    _gather_addresses(code, arrays, header[Header.ARRAYS].load(), words)
    words[0].store(0)
    with code.count(0, header[Header.STEP_COUNT].load()) as index:
        row = header[Header.STEPS].load().offset(index * len(Row))
        tasks = words[row[Row.TASKS].load()].load()
        with code.when(tasks > 0):
            with code.when(times.differs(0)):
                times[index].store(pool.nanoseconds(code))
            function, slots = row[Row.FUNCTION].load(), row[Row.SLOTS].load()
            work = words[row[Row.WORK].load()].load()
            pool.run_step(code, function, words, slots, tasks, work, header[Header.THREADS].load())
            with code.when(times.differs(0)):
                times[index].store(pool.nanoseconds(code) - times[index].load())
            with code.when(words[0].load().differs(0)):
                code.leave(index + 1)


def _gather_addresses(code: Routine, arrays: Word, count: Word, words: Word) -> None:
    """This needs no GIL: the call holds the tuple, which cannot change and holds the arrays."""
    with code.when(arrays[_TUPLE_LENGTH].load().differs(count)):
        code.leave(WRONG_ARRAY_COUNT)
    with code.count(0, count) as index:
        array = arrays[index + _TUPLE_ITEMS].load()
        words[index + 1].store(array[_ARRAY_DATA].load())


def runtime_ir(processor: Processor) -> str:
    """The runner and the pool as LLVM IR."""
    module = ir.Module("lect_runtime")
    module.triple = processor.triple
    _run_frame.define(module)
    pool.forget_workers.define(module)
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


class _Runtime:
    """The loaded code. It is never dropped, since workers stay inside it until the process ends."""

    def __init__(self) -> None:
        _check_object_layout()
        host = Processor.host()
        source = runtime_ir(host)
        code = cached([source, *jit.fingerprint(host)], lambda: jit.compile_object(source, host))
        self._library = jit.load([code], [_run_frame.symbol, pool.forget_workers.symbol])
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
        self.run: Runner = signature(self._library[_run_frame.symbol])
        self.forget_workers = ctypes.CFUNCTYPE(None)(self._library[pool.forget_workers.symbol])


_runtime: _Runtime | None = None
_loading = threading.Lock()


def runner() -> Runner:
    """The process's one runner, loaded on first use."""
    global _runtime
    with _loading:
        if _runtime is None:
            _runtime = _Runtime()
        return _runtime.run


def _reset_in_child() -> None:
    global _loading
    _loading = threading.Lock()
    if _runtime is not None:
        _runtime.forget_workers()


os.register_at_fork(after_in_child=_reset_in_child)
