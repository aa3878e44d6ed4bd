"""The rewrites that find attention, its bands and its shared heads, against the reference."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import random_tensor

LOWEST = np.finfo(np.float32).min
QUERIES, KEYS = 5, 9
AGES = np.arange(QUERIES)[:, None] + KEYS - QUERIES - np.arange(KEYS)
PADDING = np.arange(KEYS) >= 6  # The first two queries then see no key.
ARRAYS = [random_tensor((2, 4, n, 8), seed=n + at) for at, n in enumerate([QUERIES, KEYS, KEYS])]


def optimized(function, arrays=ARRAYS, free=False):
    """The attention that `function` becomes, which must compute the same."""
    tensor_type = lect.IrContext.instance().foundation.tensor_type
    types = [tensor_type((2, 4, n, 8), "float32") for n in "qkk"] if free else arrays
    program = lect.trace(function, *types)
    before = lect.compile(program, "reference")(*arrays)
    lect.apply_passes(program, "canonicalize,optimize")
    program.verify()
    np.testing.assert_allclose(lect.compile(program, "reference")(*arrays), before, atol=2e-3)
    (op,) = [op for op in program if op.name == "nn.attention"]
    return op


def ages(s):
    queries, keys = s.shape[-2:]
    return nn.iota(count=queries)[:, None] + (keys - queries) - nn.iota(count=keys)


def positions(s):
    queries, keys = s.shape[-2:]
    return (nn.iota(count=queries) + (keys - queries))[:, None], nn.iota(count=keys)


def causal(s):
    rows, columns = positions(s)
    return columns <= rows


def sliding(s):
    rows, columns = positions(s)
    return np.where((columns > rows) | ~(columns > rows - 3), -np.inf, s)


def added(bools, fill):
    return np.where(bools, np.float32(0), np.float32(fill))


def table(s):
    return lect.constant(np.tri(16, dtype=np.float32)[None, None])[
        ..., KEYS - QUERIES : KEYS, :KEYS
    ]


def triangle(s):
    return nn.trilu(nn.broadcast_to(np.float32(-np.inf), shape=s.shape[-2:]), k=KEYS - QUERIES + 1)


@pytest.mark.parametrize(
    ("change", "free", "window", "has_formula"),
    [
        (lambda s: np.where(ages(s) >= 0, s, -np.inf), True, None, False),
        (lambda s: s + added(causal(s), -np.inf), True, None, False),
        (lambda s: s + added(causal(s), LOWEST), False, None, False),
        (lambda s: s + added(AGES >= 0, -1e9), False, None, False),
        (lambda s: np.where((AGES >= 0) & (AGES < 2), s, -np.inf), False, 2, False),
        (lambda s: np.where(table(s) == 0, -np.inf, s), False, None, False),
        (lambda s: s + triangle(s), False, None, False),
        (sliding, True, 3, False),
        (lambda s: np.where(causal(s) & (positions(s)[1] >= 6), s, -np.inf), True, None, True),
        (lambda s: np.tanh(s / 2) * 2 + added(causal(s), -np.inf), True, None, True),
    ],
)
def test_a_causal_mask_becomes_a_band(change, free, window, has_formula):
    op = optimized(lambda q, k, v: nn.softmax(change(q @ k.mT / 3)) @ v, free=free)
    assert (op.attribute("causal"), op.attribute("window")) == (True, window)
    assert bool(op.regions) == has_formula


@pytest.mark.parametrize(
    "change",
    [
        lambda s: np.where(ages(s) >= 1, s, -np.inf),
        lambda s: np.where(ages(s) <= 0, s, -np.inf),
        lambda s: np.where(ages(s) < 3, s, -np.inf),
        lambda s: np.where(causal(s), -np.inf, s),
        lambda s: np.where((AGES >= 0) & (AGES != 2), s, -np.inf),
        lambda s: s + added(causal(s), -5),
        lambda s: s + added(causal(s) & PADDING, LOWEST),
        lambda s: s + added(causal(s), -1e9) + added(PADDING, -1e9),
        lambda s: np.where(PADDING, np.where(causal(s), s, -np.inf), -1e9),
        lambda s: np.tanh(np.where(causal(s), s, -np.inf)),
    ],
)
def test_what_only_looks_causal_stays_a_mask(change):
    op = optimized(lambda q, k, v: nn.softmax(change(q @ k.mT)) @ v)
    assert not op.attribute("causal")


def test_a_formula_of_rows_and_columns_is_not_stored():
    def attend(q, k, v):
        s, (rows, columns) = q @ k.mT, positions(q @ k.mT)
        return nn.softmax(s + added(rows // 2 == columns % 4, LOWEST)) @ v

    op = optimized(attend, free=True)
    assert all(sum(n != 1 for n in x.type.shape) <= 1 for x in op.operands[3:])


def test_a_mask_that_is_given_to_the_op_becomes_a_band():
    op = optimized(lambda q, k, v: nn.attention(q, k, v, causal(q @ k.mT)), free=True)
    assert op.attribute("causal") and len(op.operands) == 3


def test_the_guard_of_torch_against_nan_is_kept():
    def attend(q, k, v):
        weights = nn.softmax(np.where(causal(q @ k.mT) & PADDING, q @ k.mT, -np.inf))
        return np.where(np.isnan(weights), 0, weights) @ v

    assert optimized(attend).attribute("zeros_for") == "nan"


def test_half_scores_with_an_f32_softmax():
    def attend(q, k, v):
        scores = (q @ k.mT * 0.25).astype(np.float32)
        return nn.softmax(scores).astype(np.float16) @ v

    assert not optimized(attend, [x.astype(np.float16) for x in ARRAYS]).regions


@pytest.mark.parametrize(
    ("repeat", "heads"),
    [
        (lambda x: np.repeat(x, 2, axis=1), 2),
        (lambda x: np.repeat(x.swapaxes(1, 2), 2, axis=2).swapaxes(1, 2), 2),
        (lambda x: np.tile(x[:, :, None], (1, 1, 2, 1, 1)).reshape(2, 4, KEYS, 8), 2),
        (lambda x: x[:, [0, 0, 1, 1]], 2),
        (lambda x: x[:, [0, 1, 0, 1]], 4),
        (lambda x: np.tile(x, (1, 2, 1, 1)), 4),
    ],
)
def test_a_cache_is_read_as_it_is_stored(repeat, heads):
    def attend(q, k, v):
        k, v = (repeat(x.astype(np.float32)) for x in (k, v))
        return nn.softmax(q @ (k.mT * 0.5)) @ v

    op = optimized(attend, [ARRAYS[0], *[x[:, :2].astype(np.float16) for x in ARRAYS[1:]]])
    assert [x.type.shape[1] for x in op.operands] == [4, heads, heads]
    assert heads == 4 or [x.op for x in op.operands] == [None] * 3
