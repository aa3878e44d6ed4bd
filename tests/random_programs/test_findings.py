"""Faults of the kinds that random programs look for, at their smallest, with the right values."""

import ml_dtypes
import numpy as np
import pytest
from cpu.guard_pages import guard_pages

import lect
import lect_nn_ops as nn


def on_cpu(function, *arrays):
    with guard_pages():
        return lect.compile(lect.trace(function, *arrays), "cpu")(*arrays)


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 5), (np.int64, 5), (np.float32, 9)])
def test_a_register_whose_lanes_are_all_masked_off_is_not_loaded(dtype, width):
    x = counting(3, width, dtype=dtype)
    actual = on_cpu(lambda x: nn.pad(x, dtype(7), pads=[1, -1, 1, 1]), x)
    np.testing.assert_array_equal(actual, np.pad(x[:, 1:], [(1, 1), (0, 1)], constant_values=7))


def test_a_load_keeps_its_mask_where_a_select_has_the_same():
    type = lect.IrContext.instance().foundation.tensor_type(["n"], np.float32)
    program = lect.trace(lambda x, y: (x[-1:] * y).sum(), type, counting(1))
    with guard_pages():
        assert lect.compile(program, "cpu")(counting(7), np.float32([2])) == 12


def test_merged_loops_read_through_two_reshapes():
    x = counting(2, 842)
    actual = on_cpu(lambda x: x.reshape(4, 1, 421).reshape(842, 2), x)
    np.testing.assert_array_equal(actual, x.reshape(842, 2))


@pytest.mark.parametrize(("dtype", "power"), [(np.int32, 30), (np.int64, 60), (np.uint64, 63)])
def test_an_integer_rounds_once_on_its_way_to_bf16(dtype, power, target):
    low, step = 2**power, 2 ** (power - 7)
    tie = low + step // 2
    cases = {tie - 1: low, tie: low, tie + 1: low + step, tie + step - 1: low + step, 3: 3}
    if dtype is not np.uint64:
        cases |= {-number: -nearest for number, nearest in cases.items()}
    cast = lect.jit(lambda x: nn.cast(x, to=ml_dtypes.bfloat16), target=target)
    assert cast(np.array([*cases], dtype)).astype(np.float64).tolist() == [*cases.values()]


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_infinite_weight_reaches_only_where_its_tap_lands(is_constant):
    x, w = np.float32([[[1, 2]]]), np.float32([[[np.inf, 1, 10]]])
    actual = on_cpu(lambda x, v: nn.conv_transpose(x, w if is_constant else v, strides=[2]), x, w)
    np.testing.assert_array_equal(actual, [[[np.inf, 1, np.inf, 2, 20]]])
    actual = on_cpu(lambda x, v: nn.conv_transpose(x, w if is_constant else v), x, w)
    np.testing.assert_array_equal(actual, [[[np.inf, np.inf, 12, 20]]])


def test_a_batch_norm_is_not_folded_into_weights_that_would_overflow():
    w, one, zero = np.float32([[[2.0**127, 1]]]), np.float32([1]), np.float32([0])
    actual = on_cpu(
        lambda x: nn.batch_norm(nn.conv(x, w), 4 * one, zero, zero, one, eps=0),
        np.float32([[[0, 2.0**-127, 3]]]),
    )
    np.testing.assert_array_equal(actual, [[[2.0**-125, 16]]])


@pytest.mark.parametrize(("dtype", "start"), [(ml_dtypes.bfloat16, 256), (np.float16, 2048)])
def test_a_scatter_of_narrow_floats_rounds_once(dtype, start):
    def scatters(x, indices, ones):
        by_rows = nn.scatter_nd(x, indices[:, None], ones, reduction="add")
        return by_rows, nn.scatter_elements(x, indices, ones, reduction="add")

    results = on_cpu(scatters, np.array([start], dtype), np.zeros(8, np.int64), np.ones(8, dtype))
    assert [float(result[0]) for result in results] == [start + 8] * 2


def test_a_power_of_one_half_is_not_a_square_root(target):
    x = np.float32([-np.inf, -0.0, 4])
    result = lect.jit(lambda x: x**0.5, target=target)(x)
    assert result.tobytes() == np.float32([np.inf, 0.0, 2]).tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrowed_vector_with_one_lane_on_stores_one_narrow_element(dtype):
    x, w = np.ones((9, 3, 2), dtype), np.array([[[1]], [[2]], [[3]]], dtype)
    actual = on_cpu(lambda x: nn.conv(x, w, groups=3, strides=[2]), x)
    assert actual[..., 0].astype(int).tolist() == [[1, 2, 3]] * 9


@pytest.mark.parametrize("narrow", [np.float16, np.int32, np.int16, np.int8])
def test_a_narrowing_cast_of_rows_with_a_tail_of_one(narrow):
    x = counting(4, 3, 17, 3, dtype=np.uint64) % 100
    actual = on_cpu(lambda x: x.transpose(1, 0, 3, 2).astype(narrow), x)
    np.testing.assert_array_equal(actual, x.transpose(1, 0, 3, 2))


def test_a_loop_kernel_that_needs_a_size_does_not_run_ahead_of_the_inputs():
    tensor = lect.IrContext.instance().foundation.tensor_type
    types = [tensor(["n", 3, 0], dtype) for dtype in (np.float32, np.int64)]
    program = lect.trace(lambda x, at: nn.scatter_elements(x, at, x, axis=-1), *types)
    x = np.zeros((8, 3, 0), np.float32)
    assert lect.compile(program, "cpu")(x, x.astype(np.int64)).shape == (8, 3, 0)


def test_an_epilogue_whose_result_is_only_reshaped():
    a, b = (np.ones(shape, np.float16) for shape in [(2, 16, 9), (2, 9, 15)])
    np.testing.assert_array_equal(
        on_cpu(lambda a, b: (a @ b + 1).reshape(8, 60), a, b), np.full((8, 60), 10)
    )
