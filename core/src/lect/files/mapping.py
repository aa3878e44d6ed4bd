"""Weights that are a memory mapping of a file.

A write to the file changes them, and reading past the end of a truncated file is a SIGBUS. So a
program checks the file before it reads them, and an executable copies those that its calls read.
"""

from __future__ import annotations

import hashlib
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
_COARSE_TICK = 2.0  # FAT has this, and other file systems whole seconds.
_CHUNK_BYTES = 1 << 21
_LARGEST_IN_MEMORY = 1 << 25  # Above this, it is often an embedding table that calls barely read.


class _FileMapping(mmap.mmap):
    path: str
    descriptor: int
    version: tuple[int, int]
    identity: str
    """Names the file and its content as it was mapped. Empty if a write could go unnoticed."""
    address: int


class _PrivateCopy(mmap.mmap):
    """A mapping of a file that nothing else can open."""


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """The bytes of a file, read-only. The mapping lasts while any array points into it."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < mmap.PAGESIZE:
            return memoryview(file.read())
        # A second write within the same tick would leave the modification time as it is.
        if 0 <= (age := time.time() - max(status.st_mtime, status.st_ctime)) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)
        version, identity = _version(file.fileno()), _identity(file.fileno())
        mapping = _FileMapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        # The descriptor, unlike the path, still names this file after a rename.
        mapping.descriptor = os.dup(file.fileno())
    weakref.finalize(mapping, os.close, mapping.descriptor).atexit = False
    mapping.path, mapping.version, mapping.identity = os.fspath(path), version, identity
    mapping.address = np.frombuffer(mapping, np.uint8).ctypes.data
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
        if any(map(is_mapped, parameters)):
            copies = map(detached, parameters)
            op.attributes = {**op.attributes, name: attribute.get(op.ir_context, *copies)}


def locate(array: Array) -> tuple[str, int]:
    """The identity of the file that an array lies in and its offset, or else "" and its address."""
    mapping, address = _mapping_of(array), array.ctypes.data
    if isinstance(mapping, _FileMapping) and mapping.identity:
        return mapping.identity, address - mapping.address
    return "", address


def fingerprint(array: Array) -> str:
    """Equal only for equal bytes, in any process. An array that lies in a file is not read."""
    file, offset = locate(array)
    if file and array.flags.c_contiguous:
        return f"{file} {offset} {array.nbytes}"
    check_unchanged(array)
    digest = hashlib.sha256()
    for _, chunk in _chunks(array):
        digest.update(chunk.data)
    return digest.hexdigest()


def mapped_weights(ops: Iterable[Operation]) -> list[Array]:
    """The arrays in the ops' attributes that lie in a file."""
    large = [a for op in ops for a in op.attributes.values() if not a.interned]
    return [p for attribute in large for p in attribute.storage.parameters if is_mapped(p)]


def release_pages(array: Array) -> None:
    """Gives back the memory of a mapped array. A later read fetches it from the file again."""
    mapping = _mapping_of(array)
    if mapping is not None and array.flags.c_contiguous:
        start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        slack = start % mmap.PAGESIZE
        with suppress(OSError):  # The host may have locked its memory.
            mapping.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)


def detached(array: Array) -> Array:
    """A private, read-only copy of an array that lies in a file; any other array as it is."""
    if not is_mapped(array):
        return array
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
        mapping = _PrivateCopy(file.fileno(), 0, access=mmap.ACCESS_READ)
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


def _identity(descriptor: int) -> str:
    """Every write moves the change time, which unlike the modification time cannot be set back."""
    status = os.fstat(descriptor)
    is_coarse = status.st_ctime_ns % round(_CLOCK_TICK * 1e9) == 0
    if is_coarse and time.time() - status.st_ctime < _COARSE_TICK:
        return ""
    times = status.st_mtime_ns, status.st_ctime_ns
    return str((status.st_dev, status.st_ino, status.st_size, *times))


def is_mapped(value: Any) -> bool:
    """Whether this is an array that lies in a file which others can write to."""
    mapping = _mapping_of(value) if isinstance(value, np.ndarray) else None
    return mapping is not None and not isinstance(mapping, _PrivateCopy)


def _mapping_of(owner: Any) -> mmap.mmap | None:
    """Read-only ones only: a writable one may hold changes that releasing its pages would lose."""
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None
