"""Gives back the memory of weights that only the setup reads.

An executable keeps its program, to be pickled and inspected. Weights that were loaded from a file
are a mapping of it, whose pages can be dropped once they are packed: a later read fetches them.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from lect_kernel.compiler.plan import Segment


def release_packed_weights(setups: Iterable[Segment]) -> None:
    for buffer in {b for setup in setups for launch in setup.launches for b in launch.inputs}:
        if buffer.constant and (mapping := _read_only_mapping(buffer.constant.storage)):
            _drop_pages(mapping, buffer.constant.storage)


def _read_only_mapping(owner: Any) -> mmap.mmap | None:
    """A writable one may hold changes that its file lacks, and that dropping pages would lose."""
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None


def _drop_pages(mapping: mmap.mmap, array: np.ndarray[Any, Any]) -> None:
    start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    slack = start % mmap.PAGESIZE
    with suppress(OSError):  # The host may have locked its memory.
        mapping.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)
