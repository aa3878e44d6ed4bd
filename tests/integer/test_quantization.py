"""Quantising and dequantising against NumPy, and the pass that does it to weights."""

import logging

import ml_dtypes
import numpy as np
import pytest
from plans import prepared_bytes

import lect
import lect_integer as integer
import lect_nn_ops as nn
from lect import LectError
from lect.testing import assert_relative_error
from lect_integer import IntegerType, QuantizeWeights

CTX = lect.IrContext.instance()
TARGETS = ["reference", None]  # And the default, which is native.


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(
    ("bits", "sign", "shape", "axis", "group", "spread"),
    [
        (8, 2, (), None, None, lambda p: p),
        (2, 1, (5,), 0, None, lambda p: p[:, None]),
        (4, 1, (5, 3), -1, 16, lambda p: p.repeat(16, 1)[:, :37]),
        (20, 2, (37,), 1, None, lambda p: p),
    ],
)
def test_by_tensor_channel_and_group(bits, sign, shape, axis, group, spread):
    element, random = IntegerType.get(CTX, bits, sign), np.random.default_rng(bits)
    low = -(1 << bits - 1) * (sign == 1)
    high = low + (1 << bits) - 1
    x, scale = normal(5, 37), np.float32(random.uniform(1, 4, shape) / high)
    zero = random.integers(low, high + 1, shape).astype(element.dtype)

    def round_trip(x):
        parameters = scale, lect.constant(zero, element)
        q = integer.quantize(x, *parameters, to=element, axis=axis, group=group)
        return q, integer.dequantize(q, *parameters, axis=axis, group=group)

    levels = np.clip(np.rint(x / spread(scale)).astype(int) + spread(zero), low, high)
    for target in TARGETS:
        q, restored = lect.compile(lect.trace(round_trip, x), target)(x)
        assert q.dtype == element.dtype
        assert q.tolist() == levels.tolist()
        assert restored.tolist() == (np.float32(levels - spread(zero)) * spread(scale)).tolist()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("zero", "expected"),
    [
        (np.int8(3), [3, 5, 5, 1, 3, 127, -128, 127, -128, 0]),
        (np.uint8(3), [3, 5, 5, 1, 3, 255, 0, 255, 0, 0]),
        (np.int32(3), [3, 5, 5, 1, 3, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 0]),
    ],
)
def test_ties_go_to_even_before_the_zero_point_and_the_rest_saturates(target, zero, expected):
    x = np.float32([0.5, 1.5, 2.5, -1.5, -0.0, 1e30, -1e30, np.inf, -np.inf, np.nan])
    quantize = lect.jit(lambda x: integer.quantize(x, 1.0, zero, to=zero.dtype), target=target)
    assert quantize(x).tolist() == expected


@pytest.mark.parametrize(
    ("scale", "zero", "options", "message"),
    [
        (np.int32(1), None, {}, "the scale must be of floats"),
        (np.float32(1), np.uint8(0), {}, "the zero point must be of i8"),
        (normal(4, 2), None, {"group": 3}, "a group needs an axis"),
        (normal(4, 2), None, {"axis": 1, "group": 2}, "with 3 on that axis"),
        (normal(4, 2), None, {"axis": 1, "group": 0}, "at least one element"),
        (normal(4, 1), None, {"axis": 0}, "are vectors"),
        (normal(4), None, {"axis": 2}, "no axis 2"),
        (normal(4), None, {"axis": 1}, "cannot broadcast"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(scale, zero, options, message):
    with pytest.raises(LectError, match=message):
        integer.dequantize(np.zeros((4, 6), np.int8), scale, zero, **options)


@pytest.mark.cpu
def test_the_range_of_a_tensor_is_found_and_keeps_nan_and_the_sign_of_zero():
    program = lect.trace(
        lambda x: (nn.minimum(nn.reduce_min(x), 0.0), nn.maximum(0.0, nn.reduce_max(x))),
        CTX.foundation.tensor_type(["n"], np.float32),
    )
    reference = lect.compile(program, "reference")
    lect.apply_passes(program, ["optimize"], target="cpu")
    assert [op.name for op in program] == ["integer.value_range"]
    native = lect.compile(program, "cpu")
    cases = [normal(0), normal(1), normal(20_001), abs(normal(37)) + 1, -abs(normal(37)) - 1]
    specials = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45])
    for x in [*cases, *(np.append(x, special) for x in cases for special in specials)]:
        assert repr(native(x)) == repr(reference(x))
    x = normal(3, 50, 100)
    assert lect.jit(integer.value_range, target="cpu")(x) == (x.min(), x.max())


@pytest.mark.parametrize("bits", range(2, 9))
def test_the_pass_rounds_to_the_nearest_level_and_reports_it(bits, caplog):
    weights, one = normal(80, 24), np.eye(80, dtype=np.float32)
    weights[:32, 0], weights[5, 1] = 0, 0
    program = lect.trace(lambda x: x @ weights, one)
    quantize = QuantizeWeights(bits=bits, group=32)
    with caplog.at_level(logging.INFO, "lect.integer"):
        assert lect.apply_passes(program, [quantize])
    restored = lect.compile(program, "reference")(one)
    for rows in (slice(0, 32), slice(32, 64), slice(64, 80)):
        step = np.ptp(weights[rows], axis=0) / (2**bits - 1)
        assert (abs(restored - weights)[rows] <= step * 0.5001).all()
    assert restored[5, 1] == 0
    (layer,) = quantize.report.layers
    constants = [c for op in program if (c := op.interface(lect.ConstantLike))]
    assert layer.bytes_before == weights.nbytes
    assert layer.bytes_after == sum(constant.storage.nbytes for constant in constants)
    assert layer.error == pytest.approx(
        np.linalg.norm(restored - weights) / np.linalg.norm(weights)
    )
    assert "test_quantization.py" in layer.name
    assert f"saved {weights.nbytes - layer.bytes_after:,} bytes" in caplog.text
    assert not lect.apply_passes(program, [quantize])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (ml_dtypes.bfloat16, 2e-2)])
@pytest.mark.cpu
def test_a_tied_table_is_quantised_once_and_never_expanded(dtype, tolerance):
    table, ids = normal(128, 64, dtype=dtype), np.array([3, 127, 0])

    def model(ids):
        shared = lect.constant(table)
        return shared[ids] @ shared.T

    program = lect.trace(model, ids)
    lect.apply_passes(program, "quantize-weights{bits=4 group=16}")
    assert [op.name for op in program].count("integer.dequantize") == 1
    executable = lect.compile(program, "cpu")
    assert prepared_bytes(executable) < table.size
    expected = lect.compile(program, "reference")(ids)
    assert_relative_error(executable(ids).astype(float), expected.astype(float), tolerance)


@pytest.mark.parametrize(
    "weights",
    [normal(1, 8), normal(64, 0), normal(2, 64, 8), np.full((64, 8), np.float32("inf"))],
    ids=["would grow", "empty", "batched", "infinite"],
)
def test_the_pass_leaves_what_it_cannot_shrink(weights):
    program = lect.trace(lambda x: x @ weights, normal(3, weights.shape[-2]))
    assert not lect.apply_passes(program, "quantize-weights")


@pytest.mark.parametrize(
    ("options", "message"),
    [("bits=1", "2 to 8 bits"), ("bits=9", "2 to 8 bits"), ("group=0", "at least one element")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(LectError, match=message):
        lect.apply_passes(lect.trace(np.exp, normal(2)), f"quantize-weights{{{options}}}")
