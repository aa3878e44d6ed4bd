"""Reads an `.onnx` file without reading its weights.

Protobuf copies every byte that it parses. So the file is mapped, and its large initializers are
rewritten, in the wire format, as references into the file itself. Protobuf sees only the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from lect import LectError
from lect_onnx.files.external import OWN_FILE, ExternalData, map_file

_SMALLEST_MAPPED = 4096
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def read_model(path: Path) -> tuple[onnx.ModelProto, ExternalData]:
    content = map_file(path)
    if not content:
        raise LectError(f"{path} is empty")
    try:
        model = onnx.ModelProto.FromString(_without_weights(content))
    except DecodeError:
        # Writers put the IR version first, which tells a cut model from another kind of file.
        is_model = content[0] == onnx.ModelProto.IR_VERSION_FIELD_NUMBER << 3
        fault = "truncated or damaged" if is_model else "not an ONNX model"
        raise LectError(f"{path} is {fault}") from None
    if not model.HasField("graph"):
        raise LectError(f"{path} is truncated, or not an ONNX model: it has no graph")
    if not model.opset_import:
        raise LectError(f"{path} is truncated or damaged: it names no opset")
    return model, ExternalData(path.parent, path, content)


def _without_weights(content: memoryview) -> bytes:
    def edit(start: int, end: int, number: int, change: Callable[[int, int], bytes]) -> bytes:
        """The message in a range, with `change` in place of its large fields of that number."""
        pieces: list[bytes | memoryview] = []
        for found, first, payload, last in _delimited_fields(content, start, end):
            if found == number and last - payload >= _SMALLEST_MAPPED:
                pieces += content[start:first], change(payload, last)
                start = last
        return b"".join([*pieces, content[start:end]])

    def raw_data(start: int, end: int) -> bytes:
        # Protobuf merges messages that follow one another, so this adds fields to the tensor.
        reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
        for key, value in ("location", OWN_FILE), ("offset", start), ("length", end - start):
            reference.external_data.add(key=key, value=str(value))
        return bytes(reference.SerializeToString())

    def initializer(start: int, end: int) -> bytes:
        tensor = edit(start, end, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, raw_data)
        return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)

    def graph(start: int, end: int) -> bytes:
        fields = edit(start, end, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, initializer)
        return _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, fields)

    return edit(0, len(content), onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)


def _delimited_fields(content: memoryview, at: int, end: int) -> Iterator[tuple[int, ...]]:
    """For each field with a length: its number, its start, that of its payload, and its end."""
    while at < end:
        first = at
        tag, at = _read_varint(content, at)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise DecodeError
        if wire_type in (_FIXED32, _FIXED64):
            at += 4 if wire_type == _FIXED32 else 8
            continue
        value, at = _read_varint(content, at)
        if wire_type == _DELIMITED:
            if at + value > end:
                raise DecodeError
            yield number, first, at, at + value
            at += value


def _read_varint(content: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError


def _field(number: int, payload: bytes) -> bytes:
    head, length = [number << 3 | _DELIMITED], len(payload)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + payload
