"""Quantised programs as ONNX files, judged by ONNX Runtime."""

import numpy as np
import onnx_runtime
import pytest

import lect
import lect_integer as integer
from lect.testing import assert_relative_error, random_tensor


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantised_weights_stay_small_in_the_file(bits, tmp_path):
    x, weights, path = random_tensor((3, 200)), random_tensor((200, 99)), tmp_path / "small.onnx"
    program, quantize = lect.trace(lambda x: x @ weights, x), integer.QuantizeWeights(bits=bits)
    lect.apply_passes(program, [quantize])
    lect.save(program, path)
    assert path.stat().st_size < quantize.report.bytes_after + 1000
    expected = lect.compile(program, "reference")(x)
    assert_relative_error(onnx_runtime.run(path, {"x": x})[0], expected, 1e-5)
    assert_relative_error(lect.compile(lect.load(path), "reference")(x), expected, 1e-5)


def test_a_width_that_onnx_lacks_is_named(tmp_path):
    program = lect.trace(lambda x: x @ random_tensor((64, 8)), random_tensor((3, 64)))
    lect.apply_passes(program, "quantize-weights{bits=3}")
    with pytest.raises(lect.LectError, match=r"ONNX has no type for !integer.int<3, unsigned>"):
        lect.save(program, tmp_path / "small.onnx")


@pytest.mark.parametrize(
    ("shape", "axis", "group"),
    [
        ((), None, None),
        ((1, 1), None, None),
        ((4, 1), None, None),
        ((4,), -2, None),
        ((4, 6), None, None),
        ((1, 1, 2), -1, 4),
    ],
)
def test_every_layout_of_scales(shape, axis, group, tmp_path):
    random = np.random.default_rng(0)
    x, scale = random_tensor((2, 4, 6)), np.float32(random.uniform(0.005, 0.01, shape))
    parameters = scale, random.integers(-9, 9, shape, np.int8)

    def round_trip(x):
        q = integer.quantize(x, *parameters, to=np.int8, axis=axis, group=group)
        return q, integer.dequantize(q, *parameters, axis=axis, group=group)

    lect.save(lect.trace(round_trip, x), tmp_path / "model.onnx")
    results = onnx_runtime.run(tmp_path / "model.onnx", {"x": x})
    for actual, expected in zip(results, round_trip(x), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
