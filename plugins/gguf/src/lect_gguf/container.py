"""Reads a GGUF file's metadata and its list of tensors. The weights stay in the file."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import lect
from lect import LectError
from lect_gguf.formats.packing import Array

_LENGTH = struct.Struct("<Q")
_FORMAT_NAMES = {format.value: format.name for format in gguf.GGMLQuantizationType}


@dataclass(frozen=True)
class StoredTensor:
    """`format` is ggml's name, `shape` is in NumPy's order, and `data` is the bytes."""

    format: str
    shape: tuple[int, ...]
    data: Array


def read_container(path: Path) -> tuple[dict[str, Any], dict[str, StoredTensor]]:
    """The metadata but for lists of strings, which are a tokenizer's, and the tensors by name."""
    content = np.frombuffer(lect.files.map_file(path), np.uint8)
    if content[:4].tobytes() != b"GGUF"[: max(content.size, 1)]:
        raise LectError("it is not a GGUF file" if content.size else "it is empty")
    try:
        reader = _Reader(path, content)
        metadata = {
            key: field.contents()
            for key, field in reader.fields.items()
            if field.types[1:] != [gguf.GGUFValueType.STRING]
        }
    except (ValueError, KeyError, IndexError, OverflowError, RecursionError) as error:
        raise LectError(f"its header is damaged or of another version: {error}") from error
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise LectError("it is big-endian; convert it with gguf-convert-endian")
    if metadata.get("split.count", 1) not in (0, 1):
        raise LectError("it is one part of a model; join the parts with llama-gguf-split --merge")
    return metadata, reader.stored


class _Reader(gguf.GGUFReader):
    """The package's reader, with checks of each length, and arrays read in one step.

    As it comes, it makes NumPy arrays of each token, which takes seconds for a vocabulary.
    """

    def __init__(self, path: Path, content: Array) -> None:
        self._content = content
        self.stored: dict[str, StoredTensor] = {}
        super().__init__(path)

    def _require(self, end: int, what: str = "its header") -> None:
        if end > self._content.size:
            size = self._content.size
            raise LectError(f"it is truncated: it has {size:,} bytes, and {what} needs {end:,}")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        self._require(end := int(offset) + int(count) * dtype.itemsize)
        return np.frombuffer(self._content[offset:end], dtype)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        item = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count, end = int(self._get(orig_offs + 4, np.uint64)[0]), orig_offs + 12
        if item in self.gguf_scalar_to_np:
            values = self._get(end, self.gguf_scalar_to_np[item], count)
        elif item == gguf.GGUFValueType.STRING:
            start, content = end, self._content.data
            for _ in range(count):
                self._require(end + 8)
                end += 8 + _LENGTH.unpack_from(content, end)[0]
            values = self._get(start, np.uint8, end - start)
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        return 12 + values.nbytes, [values], [0], [gguf.GGUFValueType.ARRAY, item]

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            *_, extents, (format,), (offset,) = field.parts
            name, shape = field.name, tuple(extents[::-1].tolist())
            if format not in _FORMAT_NAMES:
                raise LectError(f"the tensor {name!r} has the unknown format {format}")
            size, width = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(format)]
            if name in self.stored or not shape or shape[-1] % size:
                raise LectError(f"the tensor {name!r} is listed twice, or has no whole blocks")
            start = int(start_offs) + int(offset)
            self._require(end := start + math.prod(shape) // size * width, f"the tensor {name!r}")
            self.stored[name] = StoredTensor(_FORMAT_NAMES[format], shape, self._content[start:end])
