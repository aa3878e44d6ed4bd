"""NumPy's functions on traced tensors give NumPy's own values, shapes and dtypes."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import lect
from lect.testing import assert_close, random_tensor
from lect_nn_ops.array_functions import ARRAY_FUNCTIONS

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
UFUNCS = [f for f in ARRAY_FUNCTIONS if isinstance(f, np.ufunc) and f is not np.matmul]


def listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def agree(function, *arrays, target="reference", like=None):
    with np.errstate(all="ignore"):
        expected = listed(function(*arrays))
    program = lect.trace(function, *(like or arrays))
    actual = listed(lect.compile(program, target)(*arrays))
    for result, wanted in zip(actual, expected, strict=True):
        assert result.dtype == wanted.dtype
        tolerance = 4 * float(np.finfo(wanted.dtype).eps) if wanted.dtype.kind == "f" else 0
        assert_close(result, wanted, rtol=tolerance, atol=8 * tolerance)


def agree_or_both_refuse(function, *arrays):
    try:
        with np.errstate(all="ignore"):
            function(*arrays)
    except (TypeError, OverflowError):
        with pytest.raises(lect.LectError):
            lect.trace(function, *arrays)
    else:
        agree(function, *arrays)


def small(dtype, seed=0):
    return random_tensor(6, dtype, 1, 1 if dtype == "bool" else 5, seed=seed)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_ufuncs_promote_as_numpy_does(ufunc):
    if ufunc.nin == 1:
        for dtype in DTYPES:
            agree_or_both_refuse(ufunc, small(dtype))
        return
    pairs = list(itertools.product(DTYPES, repeat=2))
    for a, b in pairs[::4]:
        agree_or_both_refuse(ufunc, small(a), small(b, seed=1))
    for dtype, number in itertools.product(["bool", "uint8", "float16"], [True, 2, 1.5]):
        agree_or_both_refuse(lambda x, n=number: [ufunc(x, n), ufunc(n, x)], small(dtype))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_integers_compare_by_value(name, target):
    compare = getattr(operator, name)
    numbers = [-1, 255, 256, -(2**70), 2**70]
    x = np.array([0, 1, 255], "uint8")
    agree(lambda x: [compare(*p) for n in numbers for p in [(x, n), (n, x)]], x, target=target)
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], "uint64")
    agree(lambda a, b: [compare(a, b), compare(b, a)], signed, unsigned, target=target)


def test_a_dynamic_size_compares_by_value():
    x = np.zeros(256, "uint8")
    dynamic = lect.IrContext.instance().foundation.tensor_type(["n"], "uint8")
    agree(lambda x: x < x.shape[0], x, like=[dynamic])


ROWS, COLUMNS = np.array([[0], [2]]), np.array([1, -1, 3])
EXPRESSIONS = """
x[1], x[-1, 2], x[..., None, 1:3], x[::-1, 1::2], x[:, 5:], x[()], x[np.int32(1)]
x[[1, 0, 1]], x[:, ROWS], x[:, ROWS, COLUMNS], x[[0, 1, 1], :, COLUMNS], x[0, :, COLUMNS]
x[None, ..., ROWS, 1], x[:, [0], ..., [1]], x[:, []], x[x[:, 0].argmax(axis=0)]
np.take(x, [5, -1]), np.take(x, ROWS, axis=2), np.take(x, 1, 1)
np.take_along_axis(x, np.argsort(x, 1, stable=True)[None, 0], 1)
x.reshape(4, -1), x.ravel(), x.flatten(), np.expand_dims(x, (0, -1)), x[:1, :, :1].squeeze(0)
x.T, x.mT, x.transpose(1, 0, 2), x.swapaxes(0, 2), np.moveaxis(x, [0, 1], [-1, 0])
x.transpose(np.argsort([2, 0, 1])), np.moveaxis(x, np.arange(2), np.array([-1, 0]))
np.flip(x), np.flip(x, 1), np.roll(x, 5), np.roll(x, (1, -6), (0, 2))
np.broadcast_to(x[0], x.shape), np.concatenate([x, x > 0], 1)
np.concatenate([x, x], None), np.stack([x, x, x], -1)
np.hstack([x, x]), np.hstack([x[0, 0], x[0, 0, 0]]), np.vstack([x[0, 0], x[1]])
*np.split(x, 2, axis=2), *np.split(x, [1, 5], 1)
np.tile(x, 2), np.tile(x, (2, 1, 1, 3)), np.repeat(x, 2), np.repeat(x, 3, axis=1)
np.repeat(x[0, 0, :3], [2, 0, 1])
np.pad(x, 1), np.pad(x, (2, 1), constant_values=1), np.pad(x, [(0, 0), (5, 4), (1, 2)], "reflect")
np.pad(x, (1, 6), "wrap"), np.pad(x, [np.int32(2)], mode="edge"), np.triu(x), np.tril(x, -1)
np.zeros_like(x), np.ones_like(x, "int8"), np.full_like(x, 1, shape=(2,)), np.copy(x)
x.sum(), x.sum((0, 2), keepdims=True), x.prod(0), x.sum(1, "float64"), x.max(1), x.min()
x.mean(), x.mean(-1), x.var(), x.var(1, ddof=1), x.std(0, keepdims=True), x.any(1), x.all()
np.add.reduce(x), np.maximum.reduce(x, axis=None), np.logical_and.reduce(x, 2), np.amin(x, 0)
x.cumsum(), x.cumsum(1), np.cumprod(x, 0), np.add.accumulate(x)
x.argmax(), x.argmin(1), x.argmax(keepdims=True), np.sort(x), np.sort(x, None)
x @ x.mT, x[0, 0] @ x.mT, x @ x[0, 0], np.dot(x, x.mT), np.dot(x[0, 0], x[0, 0]), np.dot(x, 2)
np.einsum("abc,adc->db", x, x), np.einsum("...c", x)
np.tensordot(x, x, ([0, 2], [0, 2])), np.tensordot(x[0], x[0].T, 1), np.outer(x[0], x[1])
np.tensordot(x, x, np.int64(3)), x.reshape(np.array([-1, 2])), np.transpose(x, np.arange(3)[::-1])
x.clip(0, 1), np.clip(x, None, 0.5), np.clip(x, max=x[0]), np.where(x, x, 2), x.round()
np.clip(x.astype("int8"), -1000, 1000), np.round(x * 123.456, 1), np.round(x * 77, -1)
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[:24])
def test_functions_of_arrays(expression, target):
    function = eval(f"lambda x: [{expression}]")
    x = random_tensor((2, 3, 4), "float32")
    dynamic = lect.IrContext.instance().foundation.tensor_type(["n", "m", 4], "float32")
    agree(function, x, target=target, like=[dynamic])
    for dtype in ("int16", "bool") if target == "reference" else ():
        agree(function, random_tensor((2, 3, 4), dtype))


def test_a_type_that_numpy_lacks_keeps_itself():
    x = random_tensor(4, ml_dtypes.bfloat16)
    program = lect.trace(lambda x: np.log10(abs(x) * 2.5 + 1).var(), x)
    assert lect.compile(program, "reference")(x).dtype == x.dtype


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.add(x, 1, out=np.empty((2, 3))), "add cannot be traced with out="),
        (lambda x: np.sum(x, where=x > 0), "sum cannot be traced in this form.*'where'"),
        (lambda x: np.exp(x, dtype="float64"), "exp cannot be traced in this form.*'dtype'"),
        (lambda x: np.ravel(x, "F"), "ravel cannot be traced in this form"),
        (lambda x: np.linalg.inv(x), "no installed plugin can trace inv"),
        (lambda x: np.where(x), "both of the values"),
        (lambda x: np.pad(x, 1, "median"), "'mode' must be"),
        (lambda x: np.split(x, 2, axis=1), "cannot divide 3 elements into 2"),
        (lambda x: x.squeeze(0), "cannot squeeze axis 0"),
        (lambda x: x[x > 0], "in place of a mask"),
        (lambda x: x[1.5], "indexed by integers"),
        (lambda x: x[: 3 / 2], "indexed by integers"),
        (lambda x: np.pad(x, (0, -1)), "negative width -1"),
        (lambda x: x[0, 0, 0], "too many indices"),
        (lambda x: x[2], "out of range"),
        (lambda x: x.astype("uint8") + 256, "256"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(lect.LectError, match=message):
        lect.trace(function, np.zeros((2, 3), "float32"))
