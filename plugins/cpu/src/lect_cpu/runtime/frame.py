"""What the native runner reads: a table of steps, and a frame of words for one caller."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from lect_cpu.affinity import openmp_cores
from lect_cpu.runtime.launches import Column
from lect_cpu.runtime.pool import MAX_THREADS
from lect_cpu.runtime.runner import Header, runtime


class Address(int):
    """Of a table or an array, which it keeps alive. A library has its `owner` elsewhere."""

    owner: Any

    @classmethod
    def of(cls, array: NDArray[Any], owner: object = None) -> Address:
        address = cls(array.ctypes.data)
        address.owner = array if owner is None else owner
        return address


@dataclass(frozen=True)
class LaunchRow:
    """One launch of a kernel. All but `function` are indices into a frame's words."""

    function: int
    """The kernel's address."""
    slots: Sequence[int]
    """The words that are its arguments."""
    tasks: int
    """The word that holds the number of tasks."""
    work: int
    """The word that holds a rough count of the cycles that one thread would take for them all."""


class LaunchTable:
    """Steps in the runner's layout. It never changes, so any number of frames may share it."""

    def __init__(self, steps: Iterable[LaunchRow]) -> None:
        self.steps = steps = list(steps)
        indices = [index for step in steps for index in (*step.slots, step.tasks, step.work)]
        if min(indices, default=0) < 0:
            raise ValueError("a step refers to a negative word")
        self.words_needed = max(indices, default=0) + 1
        self._slots = np.array([slot for step in steps for slot in step.slots], np.int32)
        self._rows = np.empty((len(steps), len(Column)), np.int64)
        slots_address = self._slots.ctypes.data
        for row, step in zip(self._rows, steps, strict=True):
            row[Column.FUNCTION], row[Column.SLOTS] = step.function, slots_address
            row[Column.TASKS], row[Column.WORK] = step.tasks, step.work
            slots_address += len(step.slots) * self._slots.itemsize

    @property
    def address(self) -> Address:
        return Address.of(self._rows, self)

    def __len__(self) -> int:
        return len(self._rows)


def usable_threads(threads: int) -> int:
    """Call this as late as possible, since the host may import torch after compiling."""
    if threads > 1:
        _allow_openmp_cores(len(sys.modules), os.getpid())
    return min(threads, MAX_THREADS)


@functools.lru_cache(maxsize=1)
def _allow_openmp_cores(modules: int, process: int) -> None:
    """This can take a millisecond, and finds something new only after an import or a fork."""
    for core in openmp_cores():
        runtime().allow_core(core)


class Frame:
    """The state of one run of a table. It serves one call at a time.

    Its owner fills `words` with sizes and addresses, and keeps the kernels' library alive.
    `words[0]` is for error codes, and each run puts its arrays' addresses in the words after it.
    """

    run: Callable[[tuple[np.ndarray, ...]], int]
    """Run the steps with the GIL released. Returns 0, or 1 + the index of the step that failed.

    The argument must be a tuple of ndarrays. If it has the wrong length, the result is negative
    and nothing has run.
    """

    def __init__(self, table: LaunchTable, words: int, arrays: int, threads: int) -> None:
        if words < max(table.words_needed, 1 + arrays):
            raise ValueError(f"{words} words are too few for these steps and arrays")
        self.words: NDArray[np.int64] = np.zeros(words, np.int64)
        self._header = np.zeros(len(Header), np.int64)
        self._header[Header.WORDS] = self.words.ctypes.data
        self._header[Header.ARRAYS] = arrays
        self._header[Header.STEPS] = table.address
        self._header[Header.STEP_COUNT] = len(table)
        self._header[Header.THREADS] = usable_threads(threads)
        # `run` may be kept without the frame, so it holds the memory that it reads.
        self.run = runtime().function(self._header, (self.words, table))

    def bind(
        self, arrays: tuple[np.ndarray, ...], fail: Callable[[int], NoReturn]
    ) -> Callable[[], None]:
        """`run` on these arrays, with no Python in between. `fail` gets a result that is not 0."""
        return runtime().bound_function(
            self._header, arrays, lambda: fail(int(self._header[Header.STATUS]))
        )

    def profile(self, arrays: tuple[np.ndarray, ...]) -> list[float]:
        """Run once, and return the seconds that each step took: 0 for one that did not run."""
        nanoseconds = np.zeros(self._header[Header.STEP_COUNT], np.int64)
        self._header[Header.TIMES] = nanoseconds.ctypes.data
        try:
            self.run(arrays)
        finally:
            self._header[Header.TIMES] = 0
        return [int(time) * 1e-9 for time in nanoseconds]
