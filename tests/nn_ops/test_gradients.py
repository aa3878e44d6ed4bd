"""Each gradient op, against finite differences of the op that it belongs to."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import assert_close, check_op, random_tensor

STEP = 1e-6


def floats(*shape, seed=0):
    return random_tensor(shape, "float64", seed=seed)


def check_gradients(forward, backward, operands, target):
    """`backward(dy, *operands)` gives the slopes of sum(dy * forward(*operands))."""
    forward = lect.jit(forward, target="reference")
    dy = floats(*forward(*operands).shape, seed=9)
    gradients = lect.jit(backward, target=target)(dy, *operands)
    for k, (operand, gradient) in enumerate(zip(operands, gradients, strict=True)):
        slopes = np.empty_like(operand)
        for at in np.ndindex(operand.shape):
            step = np.zeros_like(operand)
            step[at] = STEP
            up, down = (
                forward(*operands[:k], np.asarray(operand + s), *operands[k + 1 :])
                for s in (step, -step)
            )
            slopes[at] = np.vdot(dy, up - down) / (2 * STEP)
        assert_close(gradient, slopes, rtol=1e-6, atol=1e-7, name=f"the gradient of operand {k}")


def test_relu_grad(target):
    check_gradients(nn.relu, lambda dy, x: [nn.relu_grad(dy, nn.relu(x))], [floats(3, 5)], target)


def test_relu_grad_leaks_nothing_where_the_result_is_zero():
    check_op(
        nn.relu_grad, floats(20), floats(20, seed=1), reference=lambda d, y: np.where(y > 0, d, 0)
    )


@pytest.mark.parametrize(
    ("x", "y", "axis"),
    [((2, 3, 4), (3,), 1), ((4,), (2, 3, 4), -1), ((2, 1, 4), (2, 3), 0), ((2, 3), (), -1)],
)
def test_elementwise_add_grad(x, y, axis, target):
    check_gradients(
        lambda x, y: nn.elementwise_add(x, y, axis=axis),
        lambda dy, x, y: nn.elementwise_add_grad(dy, x, y, axis=axis),
        [floats(*x), floats(*y)],
        target,
    )


@pytest.mark.parametrize(("layout", "shape"), [("NCHW", (2, 3, 2, 2)), ("NHWC", (2, 2, 2, 3))])
def test_batch_norm_grad(layout, shape, target):
    def train(x, scale, bias):
        return nn.batch_norm_train(x, scale, bias, np.zeros(3), np.ones(3), layout=layout)

    def backward(dy, x, scale, bias):
        return nn.batch_norm_grad(dy, x, scale, *train(x, scale, bias)[1:3], layout=layout)

    operands = [floats(*shape), floats(3, seed=1), floats(3, seed=2)]
    check_gradients(lambda *xs: train(*xs)[0], backward, operands, target)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"groups": 2, "dilations": [2, 1], "strides": [2, 2]},
    ],
    ids=["plain", "strided", "grouped"],
)
def test_conv2d_grad(attributes, target):
    check_gradients(
        lambda x, w: nn.conv(x, w, **attributes),
        lambda dy, x, w: nn.conv2d_grad(dy, x, w, **attributes),
        [floats(2, 2, 4, 5), floats(4, 2 // attributes.get("groups", 1), 2, 3)],
        target,
    )
