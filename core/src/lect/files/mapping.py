"""Weights that are a memory mapping of a file.

A write to the file changes them, and reading past the end of a truncated file is a SIGBUS. So a
program checks the file before it reads them, and an executable copies those that its calls read.
"""

from __future__ import annotations

import mmap
import os
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from lect.errors import LectError
from lect.ir.operation import Operation

Array: TypeAlias = np.ndarray[Any, Any]

_CLOCK_TICK = 0.01  # Seconds. Linux stamps files with a clock that ticks at least this often.
_CHUNK_BYTES = 1 << 21
_LARGEST_IN_MEMORY = 1 << 25  # Above this, it is often an embedding table that calls barely read.


class _FileMapping(mmap.mmap):
    path: str
    descriptor: int
    version: tuple[int, int]


class _Snapshot(mmap.mmap):
    """A mapping of a file that nothing else can open."""


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """The bytes of a file, read-only. The mapping lasts while any array points into it."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < mmap.PAGESIZE:
            return memoryview(file.read())
        # A second write within the same tick would leave the modification time as it is.
        if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        version = _version(file.fileno())
        mapping = _FileMapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        # The descriptor, unlike the path, still names this file after a rename.
        mapping.descriptor = os.dup(file.fileno())
    weakref.finalize(mapping, os.close, mapping.descriptor).atexit = False
    mapping.path, mapping.version = os.fspath(path), version
    return memoryview(mapping)


def check_unchanged(array: Array) -> None:
    """Raises a `LectError` if an array lies in a file that was written to since `map_file`."""
    mapping = _mapping_of(array)
    if isinstance(mapping, _FileMapping) and _version(mapping.descriptor) != mapping.version:
        raise LectError(
            f"{mapping.path} has changed since the program was loaded from it; load it again",
            notes=["a program reads its weights from the file; renaming another over it is safe"],
        )


def detach_weights(op: Operation) -> None:
    """Replaces the attributes of an op that lie in a file by private copies."""
    for name, attribute in op.attributes.items():
        parameters = () if attribute.interned else attribute.storage.parameters
        if any(map(_is_mapped, parameters)):
            copies = [_copy(p) if _is_mapped(p) else p for p in parameters]
            op.attributes = {**op.attributes, name: attribute.get(op.ir_context, *copies)}


def mapped_weights(ops: Iterable[Operation]) -> list[Array]:
    large = [a for op in ops for a in op.attributes.values() if not a.interned]
    return [p for attribute in large for p in attribute.storage.parameters if _is_mapped(p)]


def release_pages(array: Array) -> None:
    """Gives back the memory of a mapped array. A later read fetches it from the file again."""
    mapping = _mapping_of(array)
    if mapping is not None and array.flags.c_contiguous:
        start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        slack = start % mmap.PAGESIZE
        with suppress(OSError):  # The host may have locked its memory.
            mapping.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)


def _copy(array: Array) -> Array:
    check_unchanged(array)
    if array.nbytes > _LARGEST_IN_MEMORY:
        with suppress(OSError):  # The temporary folder may be full or read-only.
            return _snapshot(array)
    copy = np.empty(array.shape, array.dtype)
    destination = copy.reshape(-1).view(np.uint8)
    for start, chunk in _chunks(array):
        destination[start : start + chunk.size] = chunk
    copy.flags.writeable = False
    return copy


def _snapshot(array: Array) -> Array:
    """A copy in a file without a name, of which only the pages that are read take memory."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        for start, chunk in _chunks(array):
            if chunk.max():  # As with `cp`, a sparse file stays sparse.
                file.seek(start)
                file.write(chunk.data)
        file.truncate(array.nbytes)
        mapping = _Snapshot(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, array.dtype).reshape(array.shape)


def _chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """The bytes with their offsets. Each chunk is released, so none is resident twice."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _CHUNK_BYTES):
        yield start, (chunk := flat[start : start + _CHUNK_BYTES])
        release_pages(chunk)


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def _is_mapped(value: Any) -> bool:
    mapping = _mapping_of(value) if isinstance(value, np.ndarray) else None
    return mapping is not None and not isinstance(mapping, _Snapshot)


def _mapping_of(owner: Any) -> mmap.mmap | None:
    """Read-only ones only: a writable one may hold changes that releasing its pages would lose."""
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None
