"""Elements with fewer bits than their dtype: element i starts at bit i * bits, lowest first."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect

_CHUNK = 1 << 18  # Elements at a time, since each bit takes a byte on the way. A multiple of 8.


def is_packed(element: lect.ElementType) -> bool:
    return element.bits < 8 * element.dtype.itemsize


def byte_count(count: int, element: lect.ElementType) -> int:
    return (count * min(element.bits, 8 * element.dtype.itemsize) + 7) // 8


def _word(element: lect.ElementType) -> np.dtype[Any]:
    """The smallest unsigned integer that holds an element's bits."""
    return np.min_scalar_type((1 << element.bits) - 1).newbyteorder("<")


def pack(array: np.ndarray[Any, Any], element: lect.ElementType) -> np.ndarray[Any, Any]:
    flat, word, width = array.reshape(-1), _word(element), element.bits
    packed = np.empty(byte_count(flat.size, element), np.uint8)
    for start in range(0, flat.size, _CHUNK):
        raw = element.encode(flat[start : start + _CHUNK].astype(element.carrier.dtype))
        bits = np.unpackbits(raw.astype(word).view(np.uint8), bitorder="little")
        chunk = np.packbits(bits.reshape(-1, 8 * word.itemsize)[:, :width], bitorder="little")
        packed[start * width // 8 :][: chunk.size] = chunk
    return packed


def unpack(
    packed: np.ndarray[Any, Any], count: int, element: lect.ElementType
) -> np.ndarray[Any, Any]:
    word, width = _word(element), element.bits
    flat = np.empty(count, element.dtype)
    for start in range(0, count, _CHUNK):
        size = min(_CHUNK, count - start)
        source = np.unpackbits(packed[start * width // 8 :], count=size * width, bitorder="little")
        bits = np.zeros((size, 8 * word.itemsize), np.uint8)
        bits[:, :width] = source.reshape(size, width)
        flat[start : start + size] = element.decode(np.packbits(bits, bitorder="little").view(word))
    return flat
