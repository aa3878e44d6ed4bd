"""Gradients of formulas, scans, control flow and random programs."""

import random

import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect.testing import check_grad
from lect_autodiff import grad, vjp


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def backward(function, *types):
    """The program of the gradient of the sum of sines of a function's result."""
    loss = grad(lambda *x: np.sin(function(*x)).sum(), tuple(range(len(types))))
    return lect.trace(lambda *x: loss(*x), *types)


def formula(shape, element):
    return lambda *x: kernel.compute(shape, lambda *i: element(*x, *i))


SOLVABLE = {
    "stencil": formula(
        [12], lambda x, w, i: kernel.sum(3, lambda k: kernel.padded(x)[i + k - 1] * w[k])
    ),
    "frames": formula([4], lambda x, w, i: np.sqrt(kernel.sum(3, lambda k: x[3 * i + k] ** 2))),
    "strided": formula([5], lambda x, w, i: kernel.max(3, lambda k: x[2 * i + k] * w[2 - k])),
    "repeated": formula([23, 2], lambda x, w, i, j: x[i // 2] * w[i % 3] + w[1]),
    "triangle": formula([12], lambda x, w, i: kernel.sum(i + 1, lambda k: x[k] * x[i - k])),
    "nested": formula(
        [2], lambda x, w, i: kernel.prod(3, lambda k: kernel.sum(4, lambda n: x[n * 3 + k] - w[i]))
    ),
    "guarded": formula([12], lambda x, w, i: np.where(i > 0, x[i] / x[i - 1], w[0])),
    "rotated": formula([12], lambda x, w, i: np.where(i % 2, x[i - 1], -x[i + 1])),
}
OTHERS = {
    "squares": formula([4], lambda x, w, i: x[i * i] * w[np.minimum(i, 2)]),
    "looked up": formula([12], lambda x, w, i: w[(x[i] > 0).astype(np.int64)] * x[i]),
}


@pytest.mark.parametrize("name", [*SOLVABLE, *OTHERS])
def test_a_read_is_a_gather_wherever_it_can_be_solved(name, target):
    function, operands = (SOLVABLE | OTHERS)[name], (normal(12), normal(3))
    check_grad(function, *operands, target=target)
    assert ("scatter" in str(backward(function, *operands))) == (name in OTHERS)


def test_free_sizes(target):
    def function(x, w):
        (width,) = w.shape
        frames = x.shape[0] // width
        return kernel.compute(
            [frames], lambda i: kernel.sum(width, lambda k: x[i * width + k] * w[k])
        )

    tensor = lect.IrContext.instance().foundation.tensor_type
    program = backward(function, tensor(["n"], "float64"), tensor(["m"], "float64"))
    executable = lect.compile(program, target)
    assert "scatter" not in str(program)
    for x, w in (normal(11), normal(3)), (normal(4), normal(1)):
        frames = x[: len(x) // len(w) * len(w)].reshape(-1, len(w))
        g, (dx, dw) = np.cos(frames @ w), executable(x, w)
        np.testing.assert_allclose(dx, np.pad(np.outer(g, w).ravel(), (0, len(x) % len(w))))
        np.testing.assert_allclose(dw, g @ frames)


def decay(a, b, start):
    return kernel.scan(a.shape, lambda h, t, c: np.tanh(a[t, c] * h) + b[t, c], initial=start)


def coupled(a, b, start):
    def step(carried, t, c):
        u, v, count = carried
        return v * a[t, c] + count, np.maximum(u, b[t, c]) + a[t, 0], count + 1

    return kernel.scan(a.shape, step, axis=1, reverse=True, initial=(start[0], 0, np.int32(0)))[:2]


def cell(a, b, start):
    return nn.scan(lambda h, x: (np.tanh(h * x[0] + x[1]) @ a[:3], h * b.sum()), start, (a, b))


def until_small(a, b, start):
    def body(i, x):
        return abs(x).sum() > 0.1, x * nn.sigmoid(a[i]), x

    count = lect.constant(5, np.int64)
    return nn.loop(count, np.True_, start, body=lect.trace_region(body, count, start))


def branches(a, b, start):
    def choose(test):
        then, otherwise = (
            lect.trace_region(lambda: a * b),
            lect.trace_region(lambda: np.exp(a) + start),
        )
        return nn.if_(test, then=then, otherwise=otherwise)[0]

    return choose(a.sum() > 0), choose(a.sum() < 0)


def masked(a, b, start):
    return a[a > 0] * start[0]


def alibi(a, b, start):
    return nn.attention(a, b, b, causal=True, score=lambda s, i, j: np.tanh(s) + start[0] * (j - i))


def capped(a, b, start):
    return nn.attention(
        a, b, a, b[:, 0] > -1, score=lambda s, i, j: np.tanh(s + i), zeros_for="hidden"
    )


@pytest.mark.parametrize(
    "function", [decay, coupled, cell, until_small, branches, masked, alibi, capped]
)
def test_recurrences_and_regions(function, target):
    check_grad(function, normal(5, 3), normal(3, 5).T, normal(3), target=target)


@pytest.mark.parametrize("function", [decay, cell, capped, SOLVABLE["frames"]])
def test_a_gradient_has_a_gradient(function):
    shapes = [(12,), (3,)] if function is SOLVABLE["frames"] else [(5, 3), (5, 3), (3,)]

    def first(*x):
        results, pullback = vjp(function, *x)
        return pullback(results)

    check_grad(
        first, *[normal(k, *shape)[0] for k, shape in enumerate(shapes, 1)], target="cpu", rtol=1e-4
    )


def test_a_scan_over_rows_scatters_once():
    program = backward(lambda *x: cell(*x)[1], normal(5, 3), normal(5, 3), normal(3))
    scatters = [op for op in program.walk() if op.name == "nn.scatter_nd"]
    assert scatters
    assert set(scatters) <= set(program)


def test_attention_keeps_no_matrix_of_scores():
    def attend(q, k, v):
        return nn.attention(q, k, v, causal=True, score=lambda s, i, j: np.tanh(s) + (j - i) / 8)

    x = np.ones((4096, 8), np.float32)
    plan = lect.compile(backward(attend, x, x, x), "cpu").plan
    buffers = [x for launch in plan.launches for x in (*launch.inputs, *launch.outputs)]
    shapes = [[n if isinstance(n, int) else 4096 // 128 for n in x.type.shape] for x in buffers]
    assert max(map(np.prod, shapes)) == 128 * 4096  # The free size counts the blocks.


def random_function(seed):
    """Of two matrices of 4 by 6. Each step keeps that shape."""
    draw = random.Random(seed)

    def position(extent, *indices):
        flat = sum(i * draw.choice([0, 1, 1, -1, 2, 3]) for i in indices) + draw.randint(-1, 3)
        return draw.choice(
            [
                flat,
                flat,
                flat % extent,
                flat // 2,
                draw.choice(indices) // 2,
                draw.choice(indices) % 3,
            ]
        )

    def any_formula(a, b):
        def element(i, j):
            def term(k):
                return kernel.padded(a)[position(4, i, k), position(6, j, k, i)] * b[i, k]

            return draw.choice([kernel.sum, kernel.sum, kernel.prod])(3, term)

        return kernel.compute(a.shape, element)

    steps = [
        *[any_formula] * 4,
        lambda a, b: np.tanh(a) * b - a[::-1],
        lambda a, b: nn.softmax(a @ b.T) @ a,
        lambda a, b: nn.layer_norm(a + np.arange(6.0), b[0]),
        lambda a, b: np.where(a > 0.01, np.sqrt(a), b),
        lambda a, b: np.concatenate([a[:, 4:], np.cumsum(b, 0)[:, :4]], 1),
        lambda a, b: a.T.reshape(4, 6) / (1 + b.mean(0) ** 2),
        lambda a, b: kernel.scan(
            a.shape, lambda h, t, c: np.sin(h * a[t, c]) + b[t, c], axis=draw.randint(0, 1)
        ),
    ]

    def function(*values):
        draw.seed(seed)
        values = list(values)
        for _ in range(draw.randint(2, 5)):
            values.append(draw.choice(steps)(values[-1], draw.choice(values)))
        return values[-1]

    return function


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 24))]
)
def test_a_random_program(seed):
    check_grad(random_function(seed), normal(4, 6), normal(6, 4).T, rtol=1e-4, atol=1e-6)
