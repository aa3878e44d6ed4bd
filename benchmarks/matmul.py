"""Large matmuls and matrix-vector products beside NumPy's OpenBLAS, on one thread."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from timing import Row, race

import lect

SIDE = 4096


def compare(work: str, function: Callable[..., Any], *fed: np.ndarray) -> Row:
    executable, expected = lect.compile(lect.trace(function, *fed), threads=1), function(*fed)
    np.testing.assert_allclose(executable(*fed), expected, atol=1e-5 * abs(expected).max())
    times = race({"ours": lambda: executable(*fed), "theirs": lambda: function(*fed)}, seconds=2)
    return Row(work, "NumPy", times["ours"], times["theirs"])


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def measure() -> list[Row]:
    found = []
    for m, k, n in ((256, 16384, 256), (2048, 2048, 2048), (1, SIDE, SIDE)):
        a, b, work = normal(m, k), normal(k, n), f"{m}x{k} by {k}x{n}"
        found.append(compare(f"{work}, both fed", np.matmul, a, b))
        found.append(compare(f"{work}, constant RHS", lambda a, b=b: a @ b, a))
    a, b, work = normal(SIDE, SIDE), normal(SIDE, 1), f"{SIDE}x{SIDE} by {SIDE}x1"
    found.append(compare(f"{work}, both fed", np.matmul, a, b))
    found.append(compare(f"{work}, constant LHS", lambda b: a @ b, b))
    return found


def rows() -> list[Row]:
    """OpenBLAS reads its settings when it is loaded, so the work is done in a fresh process."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They can only slow it.
        os.environ.pop(setting, None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure).result()


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
