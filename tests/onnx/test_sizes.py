"""Sizes that vary: arithmetic on shapes while importing, and sizes that depend on data."""

import itertools

import numpy as np
import pytest

import lect
import lect_onnx
from lect_onnx.importing.shape_arithmetic import rounded

from .text_models import check, floats, parse

NUMBERS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] less = {-1}"


def over_rows(body, outputs="float[?, ?] y"):
    """A model of `x`, whose number of rows is the vector `n`."""
    start = "s = Shape(x)  n = Gather(s, zero)"
    return parse(f"g (float[rows, 6] x) => ({outputs}) <{NUMBERS}> {{ {start}  {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "m = Mul(n, two)  t = Concat<axis = 0>(m, less)  y = Reshape(x, t)",
        "h = Div(n, two)  y = Slice(x, h, n)",
        "h = Sub(n, two)  y = Slice(x, zero, h)",
        "h = Sub(two, n)  d = Div(h, two)  y = Slice(x, d, n)",
        "h = Neg(n)  y = Slice(x, less, h, zero, less)",
        "a = Constant<value_ints = [-2]>()  b = Constant<value_ints = [-9]>()"
        "  y = Slice(x, a, b, zero, less)",
        "m = Mod(n, two)  p = Concat<axis = 0>(m, zero, zero, one)  y = Pad(x, p)",
        "t = Concat<axis = 0>(two, n)  y = Tile(x, t)",
        "t = Concat<axis = 0>(n, less)  e = Equal(t, less)  w = Where(e, one, t)  y = Expand(x, w)",
        "c = ConstantOfShape<value = float[1] {2}>(s)  y = Add(x, c)",
        "a = Squeeze(zero)  b = Squeeze(n)  c = Squeeze(two)  r = Range(a, b, c)  y = Gather(x, r)",
        "p = ReduceProd(s)  t = Concat<axis = 0>(one, p)  y = Reshape(x, t)",
        "f = Cast<to = 1>(n)  y = Div(x, f)",
        "f = Cast<to = 1>(two)  r = Sqrt(f)  k = Cast<to = 7>(r)  t = Concat<axis = 0>(k, n)"
        "  y = Tile(x, t)",
    ],
)
def test_arithmetic_on_shapes_needs_no_host_step(body):
    executable = check(over_rows(body), *([floats(rows, 6)] for rows in (1, 2, 5)))
    assert executable.host_ops == ()


@pytest.mark.parametrize(
    ("window", "amount"),
    [(7, "r = Mod(n, w)  d = Sub(w, r)  a = Mod(d, w)"), (2, "a = Mod(n, w)")],
)
def test_padding_to_whole_windows_gives_a_multiple_of_the_window(window, amount):
    body = f"""w = Constant<value_ints = [{window}]>()  {amount}
        p = Concat<axis = 0>(zero, zero, a, zero)  z = Pad(x, p)
        m = Add(n, a)  k = Div(m, w)  t = Concat<axis = 0>(k, w, less)  y = Reshape(z, t)"""
    model = over_rows(body, "float[?, ?, ?] y")
    check(model, *([floats(rows, 6)] for rows in (1, 6, 7, 8)))
    (result,) = lect_onnx.from_model(model).main.block.terminator.operands
    assert result.type.shape == ((lect.sizes.symbol("rows") + window - 1) // window, window, 6)


def test_rounding_a_size_keeps_its_value():
    n, changed = lect.sizes.symbol("n"), 0
    for x, d, e, a, b in itertools.product(
        (n, 2 * n + 1, n // 3 - 2), (2, 4, 7), (2, 4, 7), (1, -1, 2), (1, -1)
    ):
        for size in x + a * (b * x % d), x + a * ((d + b * (x % e)) % d):
            simpler = rounded(size)
            changed += simpler != size
            assert all(lect.sizes.evaluate(simpler - size, {"n": k}) == 0 for k in range(15)), size
    assert changed > 30


def test_a_size_computed_in_floats_is_read_back_in_native_code():
    body = "f = Cast<to = 1>(n)  r = Sqrt(f)  k = Cast<to = 7>(r)  y = Slice(x, zero, k)"
    executable = check(over_rows(body), [floats(5, 6)], [floats(9, 6)])
    assert executable.host_ops == () and executable.driver.whole


def test_named_sizes_must_agree_and_unnamed_ones_need_not():
    model = parse(
        "g (float[n, ?] a, float[n, ?] b) => (float[n, ?] y) { y = Concat<axis = 1>(a, b) }"
    )
    executable = check(model, [floats(2, 3), floats(2, 4)], [floats(0, 1), floats(0, 0)])
    with pytest.raises(lect.InputError, match="'b' must have shape"):
        executable(floats(2, 3), floats(1, 3))


def test_a_varying_size_stretches_to_a_fixed_one():
    model = parse("g (float[n, 3] a, float[4, m] b) => (float[4, 3] y) { y = Add(a, b) }")
    executable = check(model, [floats(1, 3), floats(4, 3)], [floats(4, 3), floats(4, 1)])
    with pytest.raises(lect.LectError, match=r"cannot broadcast \[n, 3\] to \[4, 3\] \(n = 2\)"):
        executable(floats(2, 3), floats(4, 3))


def test_a_reshape_fed_by_an_input():
    model = parse(
        "g (float[n, 6] x, int64[2] s) => (float[?, ?] y) { [r] t = Reshape(x, s) y = Exp(t) }"
    )
    executable = check(
        model, [floats(2, 6), [3, 4]], [floats(4, 6), [-1, 8]], [floats(1, 6), [0, -1]]
    )
    for shape in [5, 5], [-1, 5], [-2, -6], [-1, -1], [1 << 62, 4]:
        with pytest.raises(lect.LectError, match=r"^r: "):
            executable(floats(2, 6), np.array(shape))


def test_sizes_after_nonzero():
    model = parse(
        """g (float[n] x) => (float[?, ?] y) <float zero = {0}, int64[1] one = {1}> {
            p = Greater(x, zero)  i = NonZero(p)  v = Gather(x, i)
            s = Shape<start = 1>(i)  t = Concat<axis = 0>(s, one)  y = Tile(v, t)
        }"""
    )
    check(model, [floats(9)], [-abs(floats(3))], [floats(0)])


def test_slices_fed_by_inputs():
    model = parse(
        """g (float[3, 5] x, int64[1] start, int64[1] end, int64[1] axis, int64[1] step)
        => (float[?, ?] y) { y = Slice(x, start, end, axis, step) }"""
    )
    cases = itertools.product(
        [-9, -2, 0, 2, 9], [-(1 << 63), -1, 0, 3, 99], [0, -1], [1, 2, -1, -3]
    )
    check(model, *([floats(3, 5), *np.array(case)[:, None]] for case in cases))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_reduction_over_axes_that_are_an_input(keepdims):
    model = parse(
        f"g (float[2, n, 4] x, int64[2] axes) => (float[] y) "
        f"{{ y = ReduceMean<keepdims = {keepdims}>(x, axes) }}"
    )
    executable = check(model, *([floats(2, 3, 4), axes] for axes in ([0, 1], [-1, 0], [1, 2])))
    with pytest.raises(lect.LectError):
        executable(floats(2, 3, 4), np.array([0, 3]))


def test_a_tiny_model_of_huge_constants_imports_without_making_them():
    model = parse(
        """g () => (int64[?, ?] y) <int64[2] s = {16000, 16000}, int64 k = {3}> {
            c = ConstantOfShape<value = int64[1] {1}>(s)  e = Expand(k, s)  y = Add(c, e)
        }"""
    )
    program = lect_onnx.from_model(model)
    assert program.outputs["y"].type.shape == (16000, 16000)
    assert all(op.result.constant.size == 1 for op in program if op.has(lect.ConstantLike))


def test_integer_powers_are_exact():
    model = parse("g (int64[n] a, int64[n] b) => (int64[n] y) { y = Pow(a, b) }")
    pairs = [(3, 39), (-2, 63), (7, 0), (0, 0), (0, 64), (-1, 65), (1, -3), (-1, -3), (2, -1)]
    result = lect.compile(lect_onnx.from_model(model))(*np.array(pairs).T)
    assert result.tolist() == [int(a**b) for a, b in pairs]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_powers_wrap(dtype):
    model = parse(f"g ({dtype}[n] a, int64[n] b) => ({dtype}[n] y) {{ y = Pow(a, b) }}")
    a, b = np.array([2, 2, 3, -3], dtype), np.int64([64, 65, 64, (1 << 32) + 1])
    result = lect.compile(lect_onnx.from_model(model))(a, b)
    np.testing.assert_array_equal(result, (a**b).astype(dtype), strict=True)
