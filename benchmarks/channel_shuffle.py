"""Channel shuffle on ShuffleNet's 72 shapes, against XNNPACK and beside a plain copy.

It needs XNNPACK as a shared library, such as Debian's `libxnnpack-dev`.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

import numpy as np
from timing import Row, race, thread_counts

from lect.testing import random_tensor
from lect_nn_ops import ChannelShuffle

V1_BATCHES = (3136, 784), (784, 196), (196, 49)
V1_CHANNELS = {2: (25, 50, 100), 3: (20, 40, 80), 4: (17, 34, 68), 8: (12, 24, 48)}
V2_BATCHES = 784, 196, 49
V2_CHANNELS = (24, 48, 96), (58, 116, 232), (88, 176, 352), (122, 244, 488)

SHAPES = [
    *(
        (batch, groups, channels)
        for groups, stages in V1_CHANNELS.items()
        for batches, channels in zip(V1_BATCHES, stages, strict=True)
        for batch in batches
    ),
    *((batch, 2, c) for stages in V2_CHANNELS for batch, c in zip(V2_BATCHES, stages, strict=True)),
]
CASES = [(np.dtype(dtype), *shape) for dtype in ("uint8", "uint32") for shape in SHAPES]


@functools.cache
def library(name: str) -> ctypes.CDLL:
    path = ctypes.util.find_library(name)
    if path is None:
        sys.exit(f"lib{name} is not installed")
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


@contextmanager
def xnnpack(x: np.ndarray, y: np.ndarray, groups: int, threads: int) -> Iterator[Callable]:
    pools, xnn = library("pthreadpool"), library("XNNPACK")
    pools.pthreadpool_create.restype = c_void_p
    pool = c_void_p(pools.pthreadpool_create(c_size_t(threads)) if threads > 1 else None)
    (batch, width), op, name = x.shape, c_void_p(), f"channel_shuffle_nc_x{8 * x.itemsize}"
    sizes = map(c_size_t, (groups, width // groups, width, width))
    buffers = c_void_p(x.ctypes.data), c_void_p(y.ctypes.data)
    if (
        xnn.xnn_initialize(None)
        or xnn[f"xnn_create_{name}"](*sizes, 0, byref(op))
        or xnn[f"xnn_setup_{name}"](op, c_size_t(batch), *buffers, pool)
    ):
        sys.exit("XNNPACK refused the operator")
    yield functools.partial(xnn.xnn_run_operator, op, pool)
    xnn.xnn_delete_operator(op)
    pools.pthreadpool_destroy(pool)


def measure(dtype: np.dtype, batch: int, groups: int, channels: int, threads: int) -> dict:
    # XNNPACK may read 16 bytes past the end, so its input has a row to spare.
    x = random_tensor((batch + 1, groups * channels), dtype, 0, np.iinfo(dtype).max)[:batch]
    y = np.empty_like(x)
    with (
        ChannelShuffle(groups, channels, dtype=dtype, threads=threads) as ours,
        xnnpack(x, y, groups, threads) as theirs,
    ):
        ours.setup(batch, x, y)
        for run in (ours.run, theirs):
            y.fill(0)
            run()
            np.testing.assert_array_equal(y, x.reshape(batch, groups, -1).mT.reshape(x.shape))
        copy = functools.partial(
            ctypes.memmove, c_void_p(y.ctypes.data), c_void_p(x.ctypes.data), x.nbytes
        )
        contestants = {"lect": ours.run, "XNNPACK": theirs, "memcpy": copy}
        return race(contestants, seconds=0.06, rounds=5, pause=0.015 * (threads > 1))


def empty_call() -> float:
    """What XNNPACK pays for being called from Python, and would not from C."""
    nothing = np.empty((0, 2), np.uint8)
    with xnnpack(nothing, nothing, 2, 1) as run:
        return race({"call": run}, seconds=0.05)["call"]


def rows(each_case: bool = False) -> Iterator[Row]:
    for threads in thread_counts():
        times = {case: measure(*case, threads) for case in CASES}
        for (dtype, batch, groups, channels), taken in times.items() if each_case else ():
            for peer in ("XNNPACK", "memcpy"):
                work = f"channel shuffle, {batch} x {groups} x {channels} {dtype}"
                yield Row(work, peer, taken["lect"], taken[peer], threads)
        ours, xnn, copy = (
            statistics.geometric_mean(taken[name] for taken in times.values())
            for name in ("lect", "XNNPACK", "memcpy")
        )
        work = f"channel shuffle, geometric mean of {len(CASES)} cases"
        yield Row(work, "XNNPACK", ours, xnn, threads)
        call = empty_call()
        net = statistics.geometric_mean(taken["XNNPACK"] - call for taken in times.values())
        yield Row(work, "XNNPACK, less the cost of ctypes", ours, net, threads)
        yield Row(work, "memcpy on one thread, through ctypes", ours, copy, threads)


if __name__ == "__main__":
    for row in rows(each_case="--each" in sys.argv):
        print(row)
