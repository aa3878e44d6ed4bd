"""An entry of the plan cache: the length of a JSON header, the header, and then texts and arrays.

Most weights are not stored. They lie within `sources`, arrays that the reader has too, such as a
model's mapped file, and the header says where.
"""

from __future__ import annotations

import bisect
import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import lect
from lect_kernel import cache
from lect_kernel.plan_cache.programs import Array, ProgramText

_LENGTH_BYTES = 8
_ALIGNMENT = 64
_STORED = -1  # In place of the index of a source.


class EntryWriter:
    def __init__(self, sources: Iterable[Array]) -> None:
        self._sources = sorted(
            (lect.files.locate(array), array.nbytes, at) for at, array in enumerate(sources)
        )
        self._numbers: dict[tuple[tuple[str, int], int], int] = {}
        self._ranges: list[tuple[int, int, int]] = []
        self._stored: list[bytes | memoryview] = []
        self._stored_bytes = 0

    def program(self, program: ProgramText) -> Any:
        """What the header holds for `Entry.program`."""
        packed = zlib.compress(program.text.encode(errors="surrogatepass"), 1)
        numbers = {name: self.array(array) for name, array in program.weights.items()}
        return self._store(np.frombuffer(packed, np.uint8))[1], len(packed), numbers

    def array(self, array: Array) -> int:
        """The array's index in `Entry.arrays`."""
        key = lect.files.locate(array), array.nbytes
        if key not in self._numbers:
            self._numbers[key] = len(self._ranges)
            # Parsing checks bools, which must not read a file that may have been truncated since.
            found = None if array.dtype == bool else self._find(*key)
            self._ranges.append((*(found or self._store(array)), array.nbytes))
        return self._numbers[key]

    def _find(self, place: tuple[str, int], size: int) -> tuple[int, int] | None:
        if after := bisect.bisect(self._sources, place, key=lambda source: source[0]):
            (file, start), length, at = self._sources[after - 1]
            if file == place[0] and place[1] + size <= start + length:
                return at, place[1] - start
        return None

    def _store(self, array: Array) -> tuple[int, int]:
        start, padding = self._stored_bytes, bytes(-array.nbytes % _ALIGNMENT)
        self._stored += _as_bytes(array).data, padding
        self._stored_bytes += array.nbytes + len(padding)
        return _STORED, start

    def write(self, key: Sequence[str], **header: Any) -> None:
        text = json.dumps({**header, "ranges": self._ranges}).encode()
        text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
        cache.store(key, [len(text).to_bytes(_LENGTH_BYTES, "little"), text, *self._stored])


class Entry:
    def __init__(self, payload: bytes) -> None:
        end = _LENGTH_BYTES + int.from_bytes(payload[:_LENGTH_BYTES], "little")
        self.header: dict[str, Any] = json.loads(payload[_LENGTH_BYTES:end])
        self._stored = np.frombuffer(payload, np.uint8)[end:]
        self.arrays: list[Array] = []

    def bind(self, sources: Iterable[Array]) -> None:
        """Fills `arrays` with read-only bytes, given the writer's `sources`."""
        holders = [*map(_as_bytes, sources), self._stored]
        self.arrays = [holders[at][start:][:size] for at, start, size in self.header["ranges"]]

    def program(self, stored: Any) -> ProgramText:
        start, size, numbers = stored
        text = zlib.decompress(self._stored[start:][:size].data).decode(errors="surrogatepass")
        return ProgramText(text, {name: self.arrays[number] for name, number in numbers.items()})


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
