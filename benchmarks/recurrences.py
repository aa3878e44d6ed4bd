"""Recurrences written with `kernel.scan`, against the plain loops that numba compiles.

It needs numba, which is in the dependency group `benchmarks`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numba
import numpy as np
from timing import Row, race

import lect
import lect_kernel as kernel
from lect import Tensor
from lect.testing import random_tensor


def decay(a: Tensor, b: Tensor) -> Tensor:
    return kernel.scan(a.shape, lambda h, t, c: a[t, c] * h + b[t, c], axis=0, initial=0)


@numba.njit
def decay_by_loops(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result, h = np.empty_like(a), np.zeros(a.shape[1], a.dtype)
    for t in range(a.shape[0]):
        for c in range(a.shape[1]):
            h[c] = result[t, c] = a[t, c] * h[c] + b[t, c]
    return result


@numba.njit
def decay_by_lines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The faster order for few channels, since h stays in a register."""
    result = np.empty_like(a)
    for c in range(a.shape[1]):
        h = np.float32(0)
        for t in range(a.shape[0]):
            h = result[t, c] = a[t, c] * h + b[t, c]
    return result


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    """Mamba's layer, for x and dt of [time, channels], and b and c of [time, states]."""

    def step(h, t, d, n):
        return np.exp(dt[t, d] * a[d, n]) * h + dt[t, d] * x[t, d] * b[t, n]

    h = kernel.scan((*x.shape, a.shape[1]), step, axis=0, initial=0)
    return (h * c[:, None, :]).sum(axis=2) + skip * x


@numba.njit
def selective_scan_by_loops(x, dt, a, b, c, skip):
    result, h = np.empty_like(x), np.zeros_like(a)
    for t in range(x.shape[0]):
        for d in range(x.shape[1]):
            total = skip[d] * x[t, d]
            for n in range(a.shape[1]):
                h[d, n] = np.exp(dt[t, d] * a[d, n]) * h[d, n] + dt[t, d] * x[t, d] * b[t, n]
                total += h[d, n] * c[t, n]
            result[t, d] = total
    return result


def compare(work: str, ours: Callable, theirs: Callable, *inputs: np.ndarray) -> Row:
    executable = lect.compile(lect.trace(ours, *inputs), "cpu", threads=1)
    np.testing.assert_allclose(executable(*inputs), theirs(*inputs), rtol=1e-4, atol=1e-4)
    contestants = {"lect": executable, "numba": theirs}
    times = race({name: functools.partial(run, *inputs) for name, run in contestants.items()})
    return Row(work, "numba", times["lect"], times["numba"])


def rows() -> Iterator[Row]:
    for shape, peer in [((2048, 512), decay_by_loops), ((48000, 1), decay_by_lines)]:
        a, b = random_tensor(shape, low=0.5, high=1), random_tensor(shape, seed=1)
        yield compare("h = a·h + b, {} steps of {}".format(*shape), decay, peer, a, b)
    steps, channels, states = 512, 768, 16
    inputs = [
        random_tensor((steps, channels)),
        random_tensor((steps, channels), low=0.001, high=0.1, seed=1),
        random_tensor((channels, states), low=-16, high=-1, seed=2),
        *(random_tensor((steps, states), seed=seed) for seed in (3, 4)),
        random_tensor(channels, seed=5),
    ]
    work = f"selective scan, {steps} steps of {channels}x{states}"
    yield compare(work, selective_scan, selective_scan_by_loops, *inputs)


if __name__ == "__main__":
    for row in rows():
        print(row)
