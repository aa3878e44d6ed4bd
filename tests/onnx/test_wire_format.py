"""The scan for weights must read every legal encoding as protobuf does."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import lect

from .test_files import WEIGHTS, adding, written


def varint(value, padding=0):
    digits = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    digits += [0] * padding
    return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])


def delimited(number, payload, padding=0):
    return varint(number << 3 | 2, padding) + varint(len(payload), padding) + payload


def fields(**values):
    return TensorProto(**values).SerializeToString()


HEAD = fields(name="w", data_type=TensorProto.FLOAT, dims=WEIGHTS.shape)
RAW, OTHER = fields(raw_data=WEIGHTS.tobytes()), fields(raw_data=(-WEIGHTS).tobytes())
DEFAULT, EXTERNAL = fields(data_location=0), fields(data_location=1)
REFERENCE = fields(external_data=[{"key": "location", "value": "data"}])
GROUP = varint(99 << 3 | 3) + OTHER + varint(99 << 3 | 4)
UNKNOWN = varint(98 << 3 | 1) + bytes(8) + varint(9 << 3 | 5) + bytes(4) + varint(9 << 3) + b"\1"


def outline():
    model = adding()
    del model.graph.initializer[:]
    return model.SerializeToString()


def assert_read_as_protobuf_does(folder, content):
    path = written(folder, content)
    (expected,) = onnx.load(path).graph.initializer
    (constant,) = lect.load(path).values(["w"])
    np.testing.assert_array_equal(constant.constant, numpy_helper.to_array(expected))


@pytest.mark.parametrize(
    "parts",
    [
        [HEAD, RAW, DEFAULT],
        [HEAD, RAW, OTHER],
        [HEAD, RAW, REFERENCE],
        [HEAD + REFERENCE, RAW, DEFAULT, EXTERNAL],
        [HEAD, RAW, GROUP, UNKNOWN],
        [HEAD, delimited(9, WEIGHTS.tobytes(), padding=2)],
    ],
    ids=["location", "twice", "stale reference", "both", "unknown fields", "long varints"],
)
def test_the_fields_of_a_tensor_in_any_order(tmp_path, parts):
    written(tmp_path, (WEIGHTS * 2).tobytes(), "data")
    for order in itertools.permutations(parts):
        graph = delimited(7, delimited(5, b"".join(order)))
        assert_read_as_protobuf_does(tmp_path, outline() + graph)


def test_small_raw_data_replaces_large(tmp_path):
    tensor = fields(name="w", data_type=1, dims=[2]) + RAW + fields(raw_data=WEIGHTS[5:7].tobytes())
    assert_read_as_protobuf_does(tmp_path, outline() + delimited(7, delimited(5, tensor)))


def test_a_graph_in_parts_among_unknown_fields(tmp_path):
    graph = delimited(7, GROUP + delimited(5, HEAD + RAW, padding=1) + UNKNOWN, padding=1)
    for order in itertools.permutations([outline(), graph, GROUP, UNKNOWN]):
        assert_read_as_protobuf_does(tmp_path, b"".join(order))
