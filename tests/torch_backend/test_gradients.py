"""Gradients against torch's autograd, and custom ops inside it."""

from pathlib import Path

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect_autodiff import grad

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def with_gradients():
    with torch.enable_grad():
        yield


@pytest.fixture
def audio(monkeypatch):
    """In a context of its own, since other tests have a dialect of that name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/lect-audio/src")
    module = __import__("lect_audio")
    ctx = lect.IrContext([module])
    monkeypatch.setattr(lect.IrContext, "instance", lambda: ctx)
    return module


def agree(ours, theirs, *arrays, atol=2e-5):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.autograd.grad(theirs(*tensors).sum(), tensors)
    found = grad(lambda *x: ours(*x).sum(), tuple(range(len(arrays))))(*arrays)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=atol * float(wanted.abs().max()))


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) / 3 for shape in shapes]


def test_a_transformer_block():
    def block(x, qkv, up, down, scale, *, norm, attend, gelu):
        heads = (norm(x, scale) @ qkv).reshape(2, 150, 3, 4, 8)
        x = x + attend(*(heads[:, :, k].swapaxes(1, 2) for k in range(3))).swapaxes(1, 2).reshape(
            x.shape
        )
        return (x + gelu(norm(x, scale) @ up) @ down) ** 2

    def ours(*x):
        attend = lambda *x: nn.attention(*x, scale=8**-0.5, causal=True)  # noqa: E731
        return block(*x, norm=nn.layer_norm, attend=attend, gelu=nn.gelu)

    def theirs(*x):
        attend = lambda *x: F.scaled_dot_product_attention(*x, is_causal=True)  # noqa: E731
        return block(*x, norm=lambda x, s: F.layer_norm(x, [32], s), attend=attend, gelu=F.gelu)

    agree(ours, theirs, *normal((2, 150, 32), (32, 96), (32, 64), (64, 32), (32,)))


def test_a_convolutional_network():
    def ours(x, w, scale, shift, depthwise, dense):
        x = nn.batch_norm_train(nn.conv(x, w, pads=[1] * 4), scale, shift, shift, scale)[0]
        x = nn.max_pool(nn.relu(x), kernel=[3, 3], strides=[2, 2])
        x = nn.conv(x, depthwise, shift, groups=8, strides=[2, 2])
        return nn.log_softmax(x.mean(axis=(2, 3)) @ dense)[:, 0]

    def theirs(x, w, scale, shift, depthwise, dense):
        x = F.batch_norm(F.conv2d(x, w, padding=1), None, None, scale, shift, training=True)
        x = F.conv2d(F.max_pool2d(F.relu(x), 3, 2), depthwise, shift, 2, groups=8)
        return F.log_softmax(x.mean((2, 3)) @ dense, -1)[:, 0]

    agree(ours, theirs, *normal((3, 3, 14, 15), (8, 3, 3, 3), (8,), (8,), (8, 1, 3, 3), (8, 5)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (abs, abs),
        (nn.relu, F.relu),
        (nn.leaky_relu, F.leaky_relu),
        (nn.selu, F.selu),
        (nn.hard_swish, F.hardswish),
        (lambda x: nn.hard_sigmoid(x, alpha=1 / 6), F.hardsigmoid),
        (lambda x: nn.sigmoid(x * 100), lambda x: torch.sigmoid(x * 100)),
        (lambda x: np.clip(x, 0, 3), lambda x: x.clamp(0, 3)),
        (lambda x: np.maximum(x, x[::-1]), lambda x: torch.maximum(x, x.flip(0))),
        (lambda x: abs(x).max() + x[1:].min(), lambda x: abs(x).amax() + x[1:].amin()),
        (lambda x: x**0 + abs(x) ** abs(x[::-1]), lambda x: x**0 + abs(x) ** abs(x.flip(0))),
        (lambda x: nn.max_pool(x[None, None], kernel=[2]), lambda x: F.max_pool1d(x[None], 2, 1)),
    ],
)
def test_ties_and_kinks(ours, theirs):
    agree(ours, theirs, np.float32([-3, 0, 0, 3, 3, 1, 0]))


def test_gradcheck_of_the_example_plugin(audio):
    from lect_torch import custom_op

    x, alpha, delays = (
        torch.tensor(x + 1, dtype=torch.float64, requires_grad=True)
        for x in normal((7, 2), (2,), (2, 2))
    )
    coefficients = {"b": [0.2, 0.3, 0.1], "a": [2.0, -0.5, 0.3]}
    assert torch.autograd.gradcheck(custom_op(audio.snake), (x, alpha))
    assert torch.autograd.gradcheck(lambda x: custom_op(audio.frame_energy)(x[:, 0], width=3), x)
    assert torch.autograd.gradcheck(
        lambda *x: custom_op(audio.biquad)(*x, **coefficients), (x, delays)
    )


@pytest.mark.parametrize("backend", ["lect", "aot_eager"])
def test_under_torch_compile(backend):
    from lect_torch import custom_op

    join, norm = custom_op(nn.concat), custom_op(nn.layer_norm)
    x, bias = (torch.tensor(x, requires_grad=True) for x in normal((3, 4), (8,)))
    ours = torch.compile(
        lambda x: norm(join(x, x.detach(), axis=1), None, bias) ** 3,
        backend=backend,
        fullgraph=True,
    )
    theirs = F.layer_norm(torch.cat([x, x.detach()], 1), [8], None, bias) ** 3
    torch.testing.assert_close(
        *[torch.autograd.grad(y.sum(), [x, bias]) for y in (ours(x), theirs)], rtol=1e-4, atol=1e-4
    )


@pytest.mark.slow
def test_the_training_example_follows_plain_torch():
    import train_in_torch

    ours, theirs = (
        train_in_torch.train(*ops, steps=30)
        for ops in (train_in_torch.WITH_LECT, train_in_torch.PLAIN)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0] / 2
