"""`grad`, `vjp`, `differentiate`, authors' rules, and what is refused."""

import numpy as np
import onnx
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
import lect_onnx
from lect import Tensor
from lect_autodiff import Differentiable, differentiate, grad, stop_gradient, value_and_grad, vjp

X = np.float32([-1, 0, 2])


def test_as_in_jax(target):
    def loss(x, weights, power=2):
        return (x**power * weights["a"] + weights["b"][0]).sum(), {"twice": 2 * x}

    weights = {"b": [np.float32(1)], "a": X + 2}
    (value, aux), (dx, dw) = value_and_grad(loss, (0, 1), has_aux=True)(X, weights, power=3)
    assert (value, aux["twice"].tolist(), dx.tolist()) == (34, [-2, 0, 4], [3, 0, 48])
    assert (dw["a"].tolist(), dw["b"]) == ([-1, 0, 8], [3])
    assert grad(grad(lambda x: x**3))(2.0) == 12
    both = lect.jit(grad(lambda x, w: (x * w).sum(), argnums=(0, 1)), target=target)(X, X + 1)
    np.testing.assert_array_equal(both, [X + 1, X])
    y, pullback = vjp(lambda a, b: a * b, X, np.float32(2))
    assert [g.tolist() for g in (y, *pullback(np.float32([1, 1, 3])))] == [[-2, 0, 4], [2, 2, 6], 5]


def test_a_captured_use_of_an_argument_is_a_constant():
    assert lect.jit(lambda x: grad(lambda y: (x * y).sum())(x))(X).tolist() == X.tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        lambda x: np.where(x <= 0, 1, nn.softplus(np.log(x)[None])[0] * 0 + np.sqrt(x)),
        lambda x: kernel.compute(x.shape, lambda i: np.where(x[i] > 0, np.sqrt(x[i]), 0)),
    ],
)
def test_the_side_that_is_not_picked_gives_no_nan(function, target):
    found = lect.jit(grad(lambda x: function(x).sum()), target=target)(X)
    np.testing.assert_allclose(found, [0, 0, 8**-0.5])


def test_a_nan_on_the_side_that_is_picked_stays():
    assert np.isnan(grad(lambda x: np.where(x < 1, np.sqrt(x), 0).sum())(X)[0])


def test_narrow_floats_keep_their_type():
    found = grad(lambda x: nn.gelu(x).mean() + (x * x).sum())(X.astype(np.float16))
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, [-2.028, 0.1667, 4.362], atol=4e-3)


class Own(lect.Dialect):
    name = "own"


@Own.op
def rounded(x: Tensor, *, step: float) -> Tensor:
    return np.rint(x / step) * step


@Own.attach(rounded)
class StraightThrough(Differentiable):
    def vjp(self, cotangent, x, *, step):
        return np.where(abs(x) <= 1, cotangent, 0)


@Own.op(traits=[lect.Pure])
def opaque(x: Tensor) -> lect.ShapedType:
    return x.type


@Own.op
def dropout(x: Tensor) -> Tensor:
    return x * (nn.random_uniform(shape=x.shape) > 0.5)


def gradient(function, x=X):
    ctx = lect.IrContext()
    ctx.get_or_register_dialect(Own)
    return lect.jit(value_and_grad(lambda x: function(x).sum()), ctx=ctx)(x)


def test_a_rule_of_one_s_own_and_a_stop():
    assert gradient(lambda x: rounded(x, step=3.0) * 5)[1].tolist() == [5, 5, 0]
    assert gradient(lambda x: x * stop_gradient(x))[1].tolist() == X.tolist()


def test_random_numbers_are_drawn_once():
    value, slopes = gradient(dropout, np.ones(1000, np.float32))
    assert 0 < value == slopes.sum() < 1000


def inverse_root(x):
    return kernel.compute(
        x.shape, lambda i: (0x5F3759DF - (x[i].view(np.int32) >> 1)).view(np.float32)
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (opaque, "own.opaque: has neither a body nor a rule"),
        (inverse_root, "of another's bits"),
        (lambda x: (x.astype(np.complex64) * 1j).astype(np.float32), "complex"),
    ],
)
def test_what_has_no_gradient_is_an_error(function, message):
    with pytest.raises(lect.LectError, match=message):
        gradient(function)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin)(X), "gives one float"),
        (lambda: grad(np.sum)(np.arange(3)), "only by floats"),
        (lambda: grad(np.sum, 1)(X), "the arguments 1 of 1"),
        (lambda: grad(np.sum, has_aux=True)(X), "must give a pair"),
        (lambda: vjp(np.sin, X)[1](X[:2]), r"cannot have a cotangent of \[2\]"),
    ],
)
def test_a_wrong_call(call, message):
    with pytest.raises(lect.LectError, match=message):
        call()


def test_a_loaded_model_by_its_input_and_a_weight(target, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {3, -1}> {
            product = MatMul(x, w)  y = Relu(product) }""")
    program = differentiate(lect_onnx.from_model(model), wrt=["w", "x"])
    lect.save(program, tmp_path / "gradient.mlir")
    executable = lect.compile(lect.load(tmp_path / "gradient.mlir"), target)
    x, g = np.float32([[1, 1], [0, 2], [2, 5]]), np.float32([[1], [10], [100]])
    found = {name: y.tolist() for name, y in executable.run({"x": x, "grad.y": g}).items()}
    assert found == {
        "y": [[2], [0], [1]],
        "grad.w": [[201], [501]],
        "grad.x": [[3, -1], [0, 0], [300, -100]],
    }
    with pytest.raises(lect.LectError, match=r"no value 'v'"):
        differentiate(program, wrt=["v"])
