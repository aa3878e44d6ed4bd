"""NumPy's functions on traced tensors give NumPy's own values, shapes and dtypes."""

import inspect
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
        agree_or_both_refuse(
            lambda x, n=number: listed(ufunc(x, n)) + listed(ufunc(n, x)), small(dtype)
        )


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
EVEN = np.array([True, False, True, False])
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
x.dot(x.mT), x.copy(), x.copy("F"), x.repeat(2), x.repeat(2, axis=1), x.take([1]), x.take(1, 1)
x.argsort(stable=True), x.cumprod(1), x.transpose(None), x.transpose(range(3)), x + range(4)
*divmod(x, 3), *divmod(7, x + 200), *np.divmod(x, 2), x * x.itemsize, x.astype(int) * x.nbytes
x.reshape(4, -1, order="F"), np.reshape(x, (-1, 2), "F"), x.ravel("F"), x.flatten(order="F")
x.diagonal(), x.diagonal(1, 1, 2), np.diagonal(x, -1, 2, 0), x.diagonal(9), x.trace(0, 1, 2)
x.take([-30, 1, 99], mode="wrap"), x.take([-30, 1, 99], 2, None, "clip"), np.tile(A=x, reps=2)
x.sum(0, None, None, True), x.max(1, None, True), x.sum(initial=5), np.min(a=x, axis=0, initial=0)
x.sum(1, where=x > 0), x.prod(0, where=EVEN), x.max(2, where=EVEN, initial=0), x.all(where=x > 0)
x.mean(2, where=EVEN), x.std(where=EVEN), np.add.reduce(x, 1, where=EVEN), x.any(keepdims=True)
x.var(0, None, None, 1), np.var(x, correction=0.5), np.std(x, 1, mean=x.mean(1, keepdims=True))
np.add(x, 1, dtype="f8"), np.exp(x > 0, dtype="f8"), np.less(x, 1, dtype=bool), np.add.outer(x, x)
np.multiply(x, 2.5, dtype="i4", casting="unsafe"), np.matmul(x, x.mT, dtype="f8", order="C")
np.concatenate([x, x], dtype="f8"), np.stack([x, x], dtype="f8"), np.vstack(tup=[x], dtype="f8")
np.einsum("abc->a", x, dtype="f8"), x.clip(0, 1, dtype="f8"), x.astype("f8", "C", "safe")
np.zeros_like(x, order="F", subok=False), x.astype(int) * np.size(x, 1), x.cumsum(0, None, None)
np.pad(x, (1, 5), "symmetric"), np.pad(x, (1, 2), constant_values=[(0, 1), (1, 0), (1, 1)])
np.triu(x[0, 0]), np.tril(x[0, 0], 1), np.where(x > 0, [x[0, 0, 0], 1, 2, x[1, 1, 1]], x)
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
        (lambda x: x.sum(0, None, np.empty(3)), "sum cannot be traced with out="),
        (lambda x: x.max(0, np.empty(3)), "max cannot be traced with out="),
        (lambda x: x.max(where=x > 0), "needs initial="),
        (lambda x: np.exp(x, where=x > 0), "exp cannot be traced with where="),
        (lambda x: np.exp(x, signature="f->f"), "exp cannot be traced in this form.*'signature'"),
        (lambda x: np.add(x, 1, dtype="int32"), "cannot cast float32 to int32"),
        (lambda x: x.astype("float16", casting="safe"), "cannot cast float32 to float16"),
        (lambda x: np.divide(x > 0, 2, dtype="int32"), "divide cannot give int32"),
        (lambda x: np.ravel(x, "K"), "no memory layout"),
        (lambda x: np.linalg.inv(x), "no installed plugin can trace inv"),
        (lambda x: np.where(x, 1), "both of the values"),
        (lambda x: np.pad(x, 1, "median"), "'mode' must be"),
        (lambda x: np.split(x, 2, axis=1), "cannot divide 3 elements into 2"),
        (lambda x: x.squeeze(0), "cannot squeeze axis 0"),
        (lambda x: x[x.T > 0], "a mask of shape \\[3, 2\\] does not fit"),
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


@pytest.mark.parametrize(
    ("function", "builtin", "message"),
    [
        (lambda x: x.tolist(), AttributeError, "ndarray.tolist cannot be traced"),
        (lambda x: x.sort(), AttributeError, "writes in place"),
        (lambda x: x.reshap(6), AttributeError, "did you mean 'reshape'"),
        (lambda x: len(x.sum()), TypeError, "rank 0"),
        (lambda x: list(x.sum()), TypeError, "rank 0"),
        (lambda x: range(x.argmax()), TypeError, "Python integer"),
        (lambda x: round(x), TypeError, "round"),
        (lambda x: f"{x.sum():.2f}", TypeError, "formatted"),
        (lambda x: x + None, TypeError, "add cannot take a tensor and a NoneType"),
        (lambda x: np.add(x, "1"), TypeError, "add cannot take a tensor and a str"),
        (lambda x: x.sum("rows"), TypeError, "sum cannot take these arguments"),
        (lambda x: np.roll(x, (1, 2, 3), (0, 1)), ValueError, "roll cannot take these arguments"),
    ],
)
def test_an_error_is_also_the_builtin_one_that_numpy_code_catches(function, builtin, message):
    with pytest.raises(lect.LectError, match=message) as caught:
        lect.trace(function, np.zeros((2, 3), "float32"))
    assert isinstance(caught.value, builtin)


def test_every_attribute_of_an_array_is_there_or_is_refused():
    def probe(x):
        absent = [name for name in dir(np.ndarray) if name[0] != "_" and not hasattr(x, name)]
        assert "item" in absent and x != None  # noqa: E711
        traceable = {name for name in absent if getattr(np, name, None) in ARRAY_FUNCTIONS}
        assert traceable == {"sort"}  # The method sorts in place.
        for name in absent:
            with pytest.raises(lect.LectError, match=name):
                getattr(x, name)

    lect.trace(probe, np.zeros((2, 3)))


def test_pad_takes_widths_by_axis():
    x = random_tensor((2, 3), "float32")
    padded = lect.jit(lambda x: np.pad(x, {-1: (1, 2)}), target="reference")(x)
    np.testing.assert_array_equal(padded, np.pad(x, [(0, 0), (1, 2)]))


def test_the_default_that_numpy_gives_a_keyword_may_be_passed():
    default = inspect.signature(np.sum).parameters["keepdims"].default
    agree(lambda x: np.sum(x, keepdims=default, initial=default), small("float32"))


def test_a_plugins_own_version_of_a_function_wins():
    class Plugin:
        @lect.hookimpl
        def lect_array_functions(self):
            return {np.trace: lambda x: x[0, 1]}

    function = lect.jit(lambda x: np.trace(x), ctx=lect.IrContext([Plugin()], strict=True))
    assert function(np.float32([[1, 7], [2, 3]])) == 7
