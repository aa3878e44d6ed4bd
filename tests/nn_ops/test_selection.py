"""Ops that pick, order, scatter and accumulate, against plain Python."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import check_op, random_tensor

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("shape", [(1,), (2,), (1, 1, 1, 1), (1, 2, 3, 1), (2, 3, 4, 5)], ids=str)
def test_select_is_exact_to_the_bit(shape, target):
    select = lect.jit(nn.select, target=target)
    for shapes in itertools.product([shape, (1,)], repeat=3):
        condition = random_tensor(shapes[0], "int32", -1, 1)
        # With all the exponent's bits set, these are NaNs of every payload.
        a, b = (random_tensor(shapes[k], "uint32", 0, 2**32 - 1, seed=k) for k in (1, 2))
        a |= 0x7F800000
        for picks in (condition, (condition == 0).astype("int32")):
            result = select(picks, a.view("float32"), b.view("float32"))
            np.testing.assert_array_equal(result.view("uint32"), np.where(picks, a, b), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64"])
def test_any_bit_of_a_condition_picks(dtype, target):
    condition = np.array([0, 1, 1 << (8 * np.dtype(dtype).itemsize - 1)], "uint64").astype(dtype)
    assert lect.jit(lambda c: nn.select(c, 1.0, 0.0), target=target)(condition).tolist() == [
        0,
        1,
        1,
    ]


def argsort(x, axis, descending):
    def order(row):
        keys = [(True, 0) if value != value else (False, value) for value in row.tolist()]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.apply_along_axis(order, axis, x) if x.size else np.zeros(x.shape, int)


def top_k(x, k, axis, largest):
    indices = argsort(x, axis, largest).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def with_ties(dtype, shape=(3, 37)):
    return random_tensor(shape, "int8", -4, 4).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "axis", "descending"),
    [
        ("float32", -1, False),
        ("float32", 0, True),
        (ml_dtypes.bfloat16, 1, True),
        ("uint8", 1, True),
        ("bool", 1, False),
    ],
)
def test_argsort(dtype, axis, descending):
    check_op(nn.argsort, with_ties(dtype), reference=argsort, axis=axis, descending=descending)


def test_sort():
    check_op(nn.sort, with_ties("float64"), reference=lambda x: np.sort(x, stable=True), **EXACT)


@pytest.mark.parametrize(("k", "axis", "largest"), [(5, -1, True), (2, 0, False), (0, 1, True)])
def test_top_k(k, axis, largest):
    x = with_ties("float32")
    check_op(nn.top_k, x, reference=top_k, k=k, axis=axis, largest=largest, **EXACT)


def test_argmax_takes_the_first_or_the_last_of_equals_and_prefers_nan(target):
    x = np.array([[1, 3, 3, 1], [math.nan, 9, math.nan, -9]], "float32")

    def searches(x):
        return [op(x, last=last) for op in (nn.argmax, nn.argmin) for last in (False, True)]

    assert np.array(lect.jit(searches, target=target)(x)).tolist() == [
        [1, 0],
        [2, 2],
        [0, 0],
        [3, 2],
    ]


@pytest.mark.parametrize(("exclusive", "reverse"), list(itertools.product([False, True], repeat=2)))
def test_running_sums_and_products(exclusive, reverse):
    def running(total):
        def formula(x, axis, **_):
            result = np.empty_like(x)
            for k in range(x.shape[axis]):
                seen = range(k + exclusive, x.shape[axis]) if reverse else range(k + 1 - exclusive)
                np.moveaxis(result, axis, 0)[k] = total(x.take(seen, axis), axis, x.dtype)
            return result

        return formula

    options = {"exclusive": exclusive, "reverse": reverse}
    x = random_tensor((3, 4, 5), "float16" if reverse else "float32")
    check_op(nn.cumsum, x, reference=running(np.sum), axis=int(exclusive) + 1, **options)
    check_op(nn.cumprod, with_ties("int8"), reference=running(np.prod), axis=0, **options)


COMBINE = {
    "none": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": np.maximum,
    "min": np.minimum,
}


def scatter_elements(x, indices, updates, axis, reduction):
    x = x.copy()
    for at in np.ndindex(indices.shape):
        place = (*at[:axis], indices[at], *at[axis + 1 :])
        x[place] = COMBINE[reduction](x[place], updates[at])
    return x


def scatter_nd(x, indices, updates, reduction):
    x = x.copy()
    for at in np.ndindex(indices.shape[:-1]) if updates.size else ():
        x[*indices[at]] = COMBINE[reduction](x[*indices[at]], updates[at])
    return x


@pytest.mark.parametrize("reduction", COMBINE)
def test_scatter_with_repeated_indices(reduction):
    x, updates = random_tensor((3, 4, 5)), random_tensor((3, 9, 2), seed=1)
    indices = random_tensor(updates.shape, "int64", -4, 3)
    check_op(
        nn.scatter_elements,
        x,
        indices,
        updates,
        reference=scatter_elements,
        axis=1,
        reduction=reduction,
    )
    rows, updates = random_tensor((7, 6, 2), "int32", -3, 2), random_tensor((7, 6, 5), seed=1)
    check_op(nn.scatter_nd, x, rows, updates, reference=scatter_nd, reduction=reduction)


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "op",
    [nn.gather, nn.gather_elements, nn.gather_nd, nn.scatter_elements, nn.scatter_nd],
    ids=repr,
)
def test_an_index_out_of_range_is_an_error_that_names_the_op(op, index, target):
    x, indices = np.zeros((4, 1), "float32"), np.array([[0], [index]])
    operands = [x, indices, np.ones((2, 1), "float32")][: len(op.signature.operands)]
    with pytest.raises(lect.LectError, match=rf"{op.name}.*out of range"):
        lect.jit(op, target=target)(*operands)


def test_dynamic_sizes_of_a_scatter_must_agree(target):
    tensor = lect.IrContext.instance().foundation.tensor_type
    types = tensor([4], "float32"), tensor(["n"], "int64"), tensor(["m"], "float32")
    scatter = lect.compile(lect.trace(nn.scatter_elements, *types), target)
    with pytest.raises(lect.LectError, match="the updates must have the shape"):
        scatter(np.zeros(4, "float32"), np.arange(3), np.ones(1, "float32"))


@pytest.mark.cpu
def test_sorting_scanning_and_scattering_are_one_native_call():
    def ranks(x):
        order = nn.argsort(nn.cumsum(x))
        return nn.scatter_nd(nn.scatter_elements(x, order, x), order[:, None], x, reduction="add")

    dynamic = lect.IrContext.instance().foundation.tensor_type(["n"], "int32")
    executable = lect.compile(lect.trace(ranks, dynamic), "cpu")
    assert executable.only_segment
    x = random_tensor(5_000, "int32")
    np.testing.assert_array_equal(executable(x), ranks(x))
