"""Reads an `.onnx` file without reading its weights.

Protobuf copies every byte that it parses. So the file is mapped, and its large initializers are
rewritten, in the wire format, as references into the file itself. Protobuf sees only the rest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from lect import LectError
from lect.files import map_file
from lect_onnx.files.external import OWN_FILE, ExternalData

_SMALLEST_MAPPED = 4096
_VARINT, _FIXED64, _DELIMITED, _START_GROUP, _END_GROUP, _FIXED32 = range(6)


def read_model(source: Path | bytes) -> tuple[onnx.ModelProto, ExternalData]:
    if isinstance(source, bytes):
        content = memoryview(source)
        return _parse(content, "the content"), ExternalData(None, content=content)
    content = map_file(source)
    return _parse(content, str(source)), ExternalData(source.parent, source, content)


def _parse(content: memoryview, name: str) -> onnx.ModelProto:
    if not content:
        raise LectError(f"{name} is empty")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(_without_weights(content))
    except DecodeError:
        # Writers put the IR version first, which tells a cut model from another kind of file.
        is_model = content[0] == onnx.ModelProto.IR_VERSION_FIELD_NUMBER << 3
        fault = "truncated or damaged" if is_model else "not an ONNX model"
        raise LectError(f"{name} is {fault}") from None
    if not model.HasField("graph"):
        raise LectError(f"{name} is truncated, or not an ONNX model: it has no graph")
    if not model.opset_import:
        raise LectError(f"{name} is truncated or damaged: it names no opset")
    return model


def _without_weights(content: memoryview) -> bytes:
    def edit(start: int, end: int, number: int, change: Callable[[int, int], bytes]) -> bytes:
        """The message in a range, with `change` applied to its large fields of that number."""
        parts: list[bytes | memoryview] = []
        for field in _delimited_fields(content, start, end, number):
            if field.end - field.payload >= _SMALLEST_MAPPED:
                changed = _encode_field(number, change(field.payload, field.end))
                parts += content[start : field.start], changed
                start = field.end
        return b"".join([*parts, content[start:end]])

    def graph(start: int, end: int) -> bytes:
        initializer = functools.partial(_with_reference, content)
        return edit(start, end, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, initializer)

    return edit(0, len(content), onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)


def _with_reference(content: memoryview, start: int, end: int) -> bytes:
    """The tensor in a range, with a reference to its raw data in place of the data.

    Fields come in any order, and of one that is repeated the last counts. So the reference is set
    only after protobuf has parsed all the others.
    """
    raw = list(_delimited_fields(content, start, end, onnx.TensorProto.RAW_DATA_FIELD_NUMBER))
    if not raw:
        return bytes(content[start:end])
    gaps = zip([start, *(f.end for f in raw)], [*(f.start for f in raw), end], strict=True)
    tensor = onnx.TensorProto.FromString(b"".join(content[a:b] for a, b in gaps))
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        offset, length = raw[-1].payload, raw[-1].end - raw[-1].payload
        for key, value in ("location", OWN_FILE), ("offset", offset), ("length", length):
            tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


class _WireField(NamedTuple):
    """Offsets in the file."""

    start: int
    payload: int
    end: int


def _delimited_fields(content: memoryview, at: int, end: int, wanted: int) -> Iterator[_WireField]:
    """The length-delimited fields of a message that have the number `wanted`."""
    groups: list[int] = []  # ONNX has none, but an unknown field may be one.
    while at < end:
        start = at
        tag, at = _read_varint(content, at)
        number, wire_type = tag >> 3, tag & 7
        if number == 0:
            raise DecodeError
        if wire_type == _DELIMITED:
            length, payload = _read_varint(content, at)
            at = payload + length
            if number == wanted and not groups and at <= end:
                yield _WireField(start, payload, at)
        elif wire_type == _VARINT:
            _, at = _read_varint(content, at)
        elif wire_type in (_FIXED32, _FIXED64):
            at += 4 if wire_type == _FIXED32 else 8
        elif wire_type == _START_GROUP:
            groups.append(number)
        elif wire_type != _END_GROUP or not groups or groups.pop() != number:
            raise DecodeError
    if at > end or groups:
        raise DecodeError


def _read_varint(content: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError


def _encode_field(number: int, payload: bytes) -> bytes:
    head, length = [number << 3 | _DELIMITED], len(payload)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + payload
