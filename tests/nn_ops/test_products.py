"""The CPU's matmul and attention kernels against NumPy in float64, around the edges of tiles."""

import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from cpu.guard_pages import guard_pages

import lect
import lect_nn_ops as nn
from lect.testing import assert_relative_error, random_tensor
from lect_cpu.processor import Processor
from lect_nn_ops.cpu import matvec


@pytest.fixture(params=["host", "avx2", "sse2"])
def level(request, monkeypatch):
    if (
        request.param != "host"
        and Processor.named(request.param).features <= Processor.host().features
    ):
        monkeypatch.setenv("LECT_CPU", request.param)


def typed(*shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def values(*shape, dtype="float32"):
    return random_tensor(shape, dtype, seed=sum(shape))


def test_one_matmul_serves_every_size(level):
    product = lect.compile(lect.trace(nn.matmul, typed("m", "k"), typed("k", "n")), "cpu")
    for m in (0, 1, 2, 3, 5, 6, 7, 133):
        for k, n in ((0, 3), (1, 1), (33, 64), (8, 65), (70, 0)):
            a, b = values(m, k), values(k, n)
            np.testing.assert_allclose(product(a, b), a.astype(float) @ b, atol=1e-5)


@pytest.mark.parametrize(
    ("left", "right", "dtype", "tolerance"),
    [
        ((4, 5), (5, 1), "float32", 1e-6),
        ((2, 1, 13, 9), (3, 9, 50), "float32", 1e-6),
        ((3, 7, 20), (1, 20, 17), "float64", 1e-14),
        ((7, 20), (20, 17), "float16", 1e-3),
        ((7, 20), (20, 17), ml_dtypes.bfloat16, 8e-3),
    ],
)
def test_fixed_shapes_and_other_floats(left, right, dtype, tolerance):
    a, b = values(*left, dtype=dtype), values(*right, dtype=dtype)
    product = lect.jit(lambda a: a @ b, target="cpu")(a)
    assert product.dtype == dtype
    assert_relative_error(product.astype(float), a.astype(float) @ b.astype(float), tolerance)


MATVECS = {
    "x @ w": lambda w, x: x[: w.shape[0]] @ w,
    "w @ x": lambda w, x: w @ x[: w.shape[1]],
    "x @ w.T": lambda w, x: x[: w.shape[1]] @ w.T,
    "w.T @ x": lambda w, x: w.T @ x[: w.shape[0]],
}


@pytest.mark.parametrize("is_constant", [False, True], ids=["fed", "constant"])
@pytest.mark.parametrize("name", MATVECS)
def test_a_large_matrix_times_a_vector(name, is_constant):
    w, x = values(259, 301), values(301)
    program = lect.trace(lambda fed, x: MATVECS[name](w if is_constant else fed, x) + 1, w, x)
    with guard_pages(), mock.patch.object(matvec, "Tile", wraps=matvec.Tile) as tile:
        executable = lect.compile(program, "cpu")
    assert tile.called
    assert_relative_error(executable(w, x), MATVECS[name](w.astype(float), x) + 1, 1e-6)


@pytest.mark.slow
def test_one_matvec_serves_every_size(level):
    types = typed("m", "n"), typed("m"), typed("n")
    with guard_pages():
        both = lect.compile(lect.trace(lambda w, x, y: (x @ w, w @ y), *types), "cpu")
    for m, n in ((0, 3), (3, 0), (1, 1), (5, 64), (35, 17), (515, 4133)):
        w, x, y = values(m, n), values(m), values(n)
        for actual, expected in zip(
            both(w, x, y), (x @ w.astype(float), w.astype(float) @ y), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("depth", [1, 31, 64])
def test_bf16_precision_rounds_the_operands_and_nothing_else(depth):
    a, b = values(13, depth), values(depth, 70)
    product = lect.jit(lambda a, b: a @ b, target="cpu", precision="bf16")(a, b)
    if "avx512bf16" in Processor.current().features:
        a, b = (x.astype(ml_dtypes.bfloat16) for x in (a, b))
    np.testing.assert_allclose(product, a.astype(float) @ b.astype(float), atol=1e-5)


def attend(q, k, v, mask):
    scores = q.astype(float) @ k.mT / 3 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True) @ v


def spelled_out(q, k, v, mask):
    return nn.softmax(mask + q @ k.mT / 3) @ v


@pytest.mark.parametrize("mask_rows", [1, "s"])
def test_attention_is_found_and_serves_every_size(level, mask_rows):
    types = [typed(2, "s", "d"), typed(1, "t", "d"), typed(2, "t", "e"), typed(mask_rows, "t")]
    executable = lect.compile(lect.trace(spelled_out, *types), "cpu")
    assert "nn.attention" in {op.name for op in executable.steps[-1].ops}
    for s, t, d, e in ((1, 1, 1, 1), (33, 9, 17, 5), (32, 64, 32, 32), (5, 0, 4, 3), (0, 3, 2, 2)):
        mask = values(1 if mask_rows == 1 else s, t)
        mask[:, 1::3] = -np.inf
        arrays = values(2, s, d), values(1, t, d), values(2, t, e), mask
        np.testing.assert_allclose(executable(*arrays), attend(*arrays), atol=2e-6)


@pytest.mark.parametrize("rows", [1, "s"])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_attention_selects_hidden_keys_away_in_one_kernel(level, rows, is_inverted):
    def masked(q, k, v, bias, keep):
        scores = q @ k.mT / 3 + bias
        sides = (-np.inf, scores) if is_inverted else (scores, -np.inf)
        return nn.softmax(nn.select(keep, *sides)) @ v

    bools = lect.IrContext.instance().foundation.tensor_type([rows, 6], bool)
    program = lect.trace(masked, typed("s", 4), typed(6, 4), typed(6, 3), typed(6), bools)
    executable = lect.compile(program, "cpu")
    lect.apply_passes(program, ["optimize"])
    assert program[len(program) - 1].name == "nn.attention"
    q, k, v, bias = values(37, 4), values(6, 4), values(6, 3), values(6)
    keep = values(1 if rows == 1 else 37, 6) > 0
    keep[:, 0], keep[:, 3:5] = True, False
    expected = attend(q, k, v, np.where(keep, bias, -np.inf))
    k[3], k[4] = np.nan, np.inf
    np.testing.assert_allclose(executable(q, k, v, bias, keep ^ is_inverted), expected, atol=2e-6)


def test_attention_adds_an_f32_mask_to_half_queries_in_f32(target):
    q, k, v = (values(n, 4).astype(np.float16) for n in (9, 6, 6))
    mask = values(6) + 5000
    result = lect.jit(lambda *xs: nn.attention(*xs, scale=1 / 3), target=target)(q, k, v, mask)
    np.testing.assert_allclose(result, attend(q, k, v, mask), atol=3e-3)
    with pytest.raises(lect.LectError, match="one element type"):
        nn.attention(q, k, v, mask.astype(float))


def test_attention_saved_before_it_had_captures_still_loads(tmp_path):
    arrays, path = (values(9, 4), values(6, 4), values(6, 3), values(9, 6)), tmp_path / "a.mlir"
    lect.save(lect.trace(lambda *xs: nn.attention(*xs, scale=1 / 3), *arrays), path)
    text, count = re.subn(r"operandSegmentSizes = \[.*?\], ", "", path.read_text())
    assert count == 1
    path.write_text(text)
    np.testing.assert_allclose(lect.compile(lect.load(path))(*arrays), attend(*arrays), atol=2e-6)


def test_attention_passes_nan_on_to_its_own_row():
    q, k, v, mask = values(9, 4), values(6, 4), values(6, 3), values(9, 6)
    mask[2, 5], mask[4] = np.nan, -np.inf
    result = lect.jit(spelled_out, target="cpu")(q, k, v, mask)
    assert np.flatnonzero(np.isnan(result).any(axis=1)).tolist() == [2, 4]


def test_attention_whose_weights_are_needed_stays_apart():
    def with_weights(q, k, v):
        weights = nn.softmax(q @ k.mT)
        return weights @ v, weights

    program = lect.trace(with_weights, *[values(9, 4)] * 3)
    lect.apply_passes(program, ["optimize"])
    assert "nn.attention" not in [op.name for op in program]
