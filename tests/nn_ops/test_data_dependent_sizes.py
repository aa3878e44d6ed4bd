"""Masks, `nonzero`, `unique` and non-maximum suppression, which learn a size from their data."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import random_tensor

X = random_tensor((4, 3, 5))


def native(function, *examples):
    executable = lect.compile(lect.trace(function, *examples))
    assert executable.host_ops == ()
    return executable


def tensor(*shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def masked(x):
    return (
        x[x > 0],
        x[x[:, 0, 0] > 0],
        x[1:, ..., x[0, 0] > 0],
        x[None, :, x[0] > 0],
        x[x[..., 0] > 0, 2],
        x[:, [True, False, True]],
        np.argwhere(x > 1),
        np.flatnonzero(x < 0),
        *np.where(x[0] > 0),
    )


def test_masks_index_as_in_numpy():
    executable = native(masked, X)
    for x in X, -abs(X), abs(X):
        for actual, expected in zip(executable(x), masked(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_mask_of_a_free_size_must_fit():
    executable = native(lambda x, mask: x[mask], tensor("n"), tensor("m", dtype="bool"))
    with pytest.raises(lect.LectError, match="does not fit"):
        executable(X[0, 0], np.ones(4, bool))


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64"])
def test_nonzero_across_blocks(dtype):
    executable = native(lambda x: nn.nonzero(x), tensor("n", "m", dtype=dtype))
    values = np.array([0, -0.0, 1, np.nan if dtype == "float16" else -2]).astype(dtype)
    for shape in (0, 3), (1, 1), (32, 32), (7, 601), (140, 300):
        x = np.random.default_rng(0).choice(values, shape)
        np.testing.assert_array_equal(executable(x), np.nonzero(x))
    np.testing.assert_array_equal(executable(np.ones((3, 700), dtype)), np.ones((3, 700)).nonzero())


@pytest.mark.parametrize(
    ("shape", "dtype", "axis", "sort"),
    [(["n"], "float32", 0, True), (["m", "n"], "int8", -1, False)],
)
def test_unique_agrees_with_the_reference(shape, dtype, axis, sort):
    def unique(x):
        return nn.unique(x, axis=axis, sort=sort)

    executable, draw = native(unique, tensor(*shape, dtype=dtype)), np.random.default_rng(0)
    values = np.array([0, -0.0, -3, np.nan if dtype == "float32" else 1]).astype(dtype)
    for extents in (3, 60), (1, 1), (2, 0), (0, 4):
        x = draw.choice(values, extents[-len(shape) :])
        for actual, expected in zip(executable(x), unique(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_sizes_from_a_narrow_type_cannot_be_negative():
    executable = native(lambda n: nn.iota(count=nn.define_sizes(n).shape[0]), np.int8([0]))
    assert executable(np.int8([3])).tolist() == [0, 1, 2]
    with pytest.raises(lect.LectError, match=r"cannot be negative, but these are \[-3\]"):
        executable(np.int8([-3]))


@pytest.mark.parametrize(("centered", "thresholds"), [(False, [0.3]), (True, [0.1, 0.2])])
def test_suppression_agrees_with_the_reference(centered, thresholds):
    def suppress(*operands):
        return nn.non_max_suppression(*operands, centered=centered)

    thresholds = np.float32(thresholds)
    types = tensor("b", "n", 4), tensor("b", "c", "n"), np.int64([0]), *thresholds
    executable, draw = native(suppress, *types), np.random.default_rng(0)
    for batch, classes, count, limit in [
        *[(2, 3, 200, limit) for limit in (2**63 - 1, 4, 0, -1)],
        *[(1, 1, count, 99) for count in (0, 1, 2, 3, 17)],
        (0, 2, 5, 3),
    ]:
        boxes = draw.integers(0, 12, (batch, count, 4)).astype("f4")  # Some have no area.
        scores = draw.choice(np.float32([*range(9), -np.inf, np.nan]), (batch, classes, count))
        operands = boxes, scores, np.int64([limit]), *thresholds
        np.testing.assert_array_equal(executable(*operands), suppress(*operands), strict=True)
