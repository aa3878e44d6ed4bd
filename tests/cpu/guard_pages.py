"""Runs kernels with every buffer against a page that can be neither read nor written.

Inside `guard_pages()`, what is compiled for the CPU runs twice: with each operand, result, constant
and workspace ending at such a page, and with each starting at one. A child process takes the crash.
"""

import contextlib
import ctypes
import faulthandler
import math
import mmap
import os
import warnings
from unittest import mock

import numpy as np

from lect import sizes
from lect_cpu import backend
from lect_cpu.codegen import workspace_bytes
from lect_cpu.runtime import Frame, LaunchRow, LaunchTable
from lect_cpu.runtime.bytecode import State
from lect_cpu.subplan import Workspace

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MOAT = 16 * mmap.PAGESIZE  # Wide enough that one row too many does not jump it.


class StrayAccessError(AssertionError):
    pass


def guard_pages():
    """Nothing is linked, so Python runs the control flow around the guarded segments."""
    unlinked = dict.fromkeys(["link", "BytecodeRunner"], lambda *_: None)
    return mock.patch.multiple(backend, SegmentRunner=_GuardedRunner, **unlinked)


def guarded_blocks(side):
    """Inside this, native control flow gets such a buffer for each value, and uses none twice.

    The crash is the caller's to survive.
    """

    def allocate(workspace, size):
        return guarded([size], np.uint8, side), State.DISCARDED

    return mock.patch.object(Workspace, "allocate", allocate)


def guarded(shape, dtype, side):
    """An array whose "start" or "end" touches unreadable pages. Child processes share it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * _MOAT), np.uint8)
    for moat in (0, _MOAT + room):
        assert _mprotect(pages.ctypes.data + moat, _MOAT, 0) == 0
    # Not zeros, so that what a kernel uses without having written it shows in its results.
    pages[_MOAT : _MOAT + room] = 0xFF
    return np.ndarray(shape, dtype, pages, _MOAT + (room - size if side == "end" else 0))


def guarded_copy(array, side):
    copy = guarded(array.shape, array.dtype, side)
    copy[...] = array
    return copy


def survives(function):
    """Whether a child process gets through `function`."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        faulthandler.disable()
        with contextlib.suppress(BaseException):
            function()
            os._exit(0)
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


class _GuardedRunner:
    def __init__(self, segment, data, addresses, library, threads):
        self.segment, self.data, self.addresses, self.library = segment, data, addresses, library

    def __call__(self, inputs, symbols):
        for guard in self.segment.guards:
            guard.check(symbols)
        self._run(inputs, symbols, "start")
        return self._run(inputs, symbols, "end")

    def _run(self, inputs, symbols, side):
        segment = self.segment
        arrays = {b: guarded_copy(a, side) for b, a in zip(segment.inputs, inputs, strict=True)}
        frames = [self._frame(launch, arrays, symbols, side) for launch in segment.launches]
        progress = guarded([2], np.int64, side)

        def run():
            for at, (frame, _) in enumerate(frames):
                progress[:] = at, 0
                if frame.run(()):
                    progress[1] = frame.words[0]
                    return

        if frames and not survives(run):
            names = ", ".join(sorted({op.name for op in segment.launches[progress[0]].sources}))
            raise StrayAccessError(f"the kernel of {names} went past the {side} of a buffer")
        if frames and progress[1]:
            raise segment.launches[progress[0]].fault(int(progress[1]), symbols)
        for output, tied in segment.ties.items():
            arrays[segment.outputs[output]] = arrays[segment.inputs[tied]]
        return [np.array(arrays[buffer]) for buffer in segment.outputs]

    def _frame(self, launch, arrays, symbols, side):
        """A frame for one launch, and the workspace that must live as long."""
        code = launch.code
        for buffer in launch.inputs:
            if buffer not in arrays:
                arrays[buffer] = guarded_copy(self.data[buffer], side)
        for buffer in set(launch.outputs) - arrays.keys():
            shape = [sizes.evaluate(extent, symbols) for extent in buffer.type.shape]
            arrays[buffer] = guarded(shape, buffer.type.element_type.dtype, side)
        workspace = guarded([sizes.evaluate(workspace_bytes(code), symbols)], np.uint8, side)
        arguments = [arrays[buffer].ctypes.data for buffer in (*launch.inputs, *launch.outputs)]
        arguments += [*(sizes.evaluate(n, symbols) for n in code.parameters), workspace.ctypes.data]
        count = len(arguments)
        step = LaunchRow(self.addresses[code], range(1, count + 1), count + 1, count + 2)
        frame = Frame(LaunchTable([step]), count + 3, 0, 1)
        frame.words[1:] = [*arguments, sizes.evaluate(code.tasks, symbols), 0]
        return frame, workspace
