"""`nn.attention` against NumPy in float64: heads, bands, score formulas and caches."""

import pickle

import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect.testing import random_tensor
from lect_cpu.processor import Processor

slow = pytest.mark.slow
SLOPES = np.float32([0.5, 0.25, 0.02, 0.01, 0.001, 0])
FREE = [("b", 6, "q", 8), ("b", 2, "k", 8), ("b", 2, "k", 20)]
# Queries and keys: one query, a few, whole and ragged tiles, and several blocks and chunks of keys.
LENGTHS = [(1, 1), (1, 600), (3, 257), (17, 17), (40, 300), (150, 150), (0, 4)]


def typed(*shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def values(*shape, seed=0):
    return random_tensor(shape, "float32", seed=sum(shape) + seed)


def operands(queries, keys):
    return values(2, 6, queries, 8), values(2, 2, keys, 8), values(2, 2, keys, 20)


def expected(q, k, v, mask=0.0, *, scale=1.0, causal=False, window=None, score=None):
    k, v = (np.repeat(x.astype(float), q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.astype(float) @ k.mT * scale
    scores = (score(scores, *np.indices(scores.shape)) if score else scores) + mask
    age = np.arange(q.shape[-2])[:, None] + k.shape[-2] - q.shape[-2] - np.arange(k.shape[-2])
    if causal or window:
        scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def alibi(s, b, h, i, j):
    return s + SLOPES[h] * (j - i)


def soft_cap(s, *indices):
    return 2 * np.tanh(s / 2)


def compiled(target="cpu", types=FREE, **options):
    types = [t if isinstance(t, lect.Type) else typed(*t) for t in types]
    return lect.compile(lect.trace(lambda *xs: nn.attention(*xs, **options), *types), target)


def uses_own_kernel(executable):
    """The op's body would need kernels for a softmax too."""
    return len(executable.steps) <= 3


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True, "score": alibi},
        pytest.param({"window": 37, "scale": 0.3}, marks=slow),
        pytest.param({"score": soft_cap}, marks=slow),
    ],
    ids=["alibi", "window", "soft cap"],
)
def test_one_program_serves_every_length(target, options):
    executable = compiled(target, **options)
    assert target == "reference" or uses_own_kernel(executable)
    for lengths in LENGTHS:
        arrays = operands(*lengths)
        np.testing.assert_allclose(executable(*arrays), expected(*arrays, **options), atol=3e-5)


@slow
@pytest.mark.cpu
@pytest.mark.parametrize("level", ["avx2", "sse2"])
def test_narrower_processors_read_a_half_cache(level, monkeypatch):
    if not Processor.named(level).features <= Processor.host().features:
        pytest.skip(f"needs {level}")
    monkeypatch.setenv("LECT_CPU", level)
    types = [FREE[0], *(typed(*shape, dtype="float16") for shape in FREE[1:])]
    executable = compiled(types=types, window=200, score=alibi)
    assert uses_own_kernel(executable)
    for lengths in LENGTHS:
        q, *cache = operands(*lengths)
        cache = [x.astype(np.float16) for x in cache]
        wanted = expected(q, *cache, window=200, score=alibi)
        np.testing.assert_allclose(executable(q, *cache), wanted, atol=3e-5)


@pytest.mark.cpu
@pytest.mark.parametrize("queries", [1, 32])
def test_hidden_blocks_are_not_read(queries):
    """A weight of 0 would still turn these values into NaN."""
    q, k, v = operands(queries, 700)
    wanted = expected(q, k, v, window=100)
    k[:, :, :500] = v[:, :, :500] = np.nan
    result = lect.jit(lambda *xs: nn.attention(*xs, window=100), target="cpu")(q, k, v)
    np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.cpu
@pytest.mark.parametrize("queries", [1, 32])
def test_no_weight_is_subnormal(queries):
    """With one-hot values, the result is the weights."""
    scores = -2 * np.arange(64, dtype=np.float32)[:, None]
    attend = lect.jit(nn.attention, target="cpu")
    weights = attend(np.ones((queries, 1), np.float32), scores, np.eye(64, dtype=np.float32))[0]
    np.testing.assert_allclose(weights[:35], np.exp(scores[:35, 0]) * (1 - np.e**-2), rtol=1e-5)
    assert not weights[35:].any()


def test_a_formula_reads_tensors_by_any_index_and_sums(target):
    def attend(q, k, v, table, documents):
        def score(s, b, h, i, j):
            relative = kernel.sum(8, lambda d: q[b, h, i, d] * table[j, d])
            relative += table[i - j, 0]  # For a hidden key this is out of range.
            return np.where(documents[b, i] == documents[b, j], s + relative, -np.inf)

        return nn.attention(q, k, v, causal=True, score=score)

    (q, k, v), table = operands(21, 21), values(21, 8)
    documents, (i, j) = np.arange(21) // np.array([[5], [8]]), np.indices((21, 21))
    bias = q @ table.T + table[i - j, 0]
    bias = np.where((documents[:, :, None] == documents[:, None])[:, None], bias, -np.inf)
    attend = lect.jit(attend, target=target)
    wanted = expected(q, k, v, bias, causal=True)
    np.testing.assert_allclose(attend(q, k, v, table, documents), wanted, atol=1e-5)


def test_a_read_out_of_range_is_an_error(target):
    def attend(q, k, v, table):
        return nn.attention(q, k, v, score=lambda s, b, h, i, j: s + table[j + 1])

    with pytest.raises(lect.LectError, match=r"nn\.attention.*out of range"):
        lect.jit(attend, target=target)(*operands(1, 9), values(9))


@pytest.mark.parametrize("zeros_for", [None, "hidden", pytest.param("nan", marks=slow)])
def test_a_query_without_weights(target, zeros_for):
    (q, k, v), visible = operands(3, 5), np.array([[True], [False], [True]])
    q[:, :, 2] = np.nan
    attend = lect.jit(lambda *xs: nn.attention(*xs, zeros_for=zeros_for), target=target)
    result, wanted = attend(q, k, v, visible), expected(q, k, v)
    wanted[:, :, 1] = 0 if zeros_for else np.nan
    wanted[:, :, 2] = 0 if zeros_for == "nan" else np.nan
    np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.cpu
def test_a_region_that_mixes_scores_runs_by_the_body():
    def attend(q, k, v):
        reverse = lect.trace_region(lambda s: s[..., ::-1], typed(2, 6, 4, 5))
        return nn.attention(q, k, v, score=reverse)

    q, k, v = operands(4, 5)
    result = lect.jit(attend, target="cpu")(q, k, v)
    np.testing.assert_allclose(result, expected(q, k[:, :, ::-1], v), atol=1e-5)


def test_a_formula_is_saved_pickled_and_pinned(tmp_path):
    def attend(q, k, v):
        return nn.attention(
            q, k, v, window=k.shape[2] // 2, score=lambda s, *i: alibi(s, *i) / keys
        )

    keys, arrays = typed("k").shape[0], operands(4, 10)
    wanted = expected(*arrays, window=5, score=lambda s, *i: alibi(s, *i) / 10)
    program = lect.trace(attend, *[typed(*shape) for shape in FREE])
    lect.save(program, tmp_path / "a.mlir")
    pinned = lect.load(tmp_path / "a.mlir", shapes={"k": (2, 2, 10, 8)})
    for copy in lect.load(tmp_path / "a.mlir"), pickle.loads(pickle.dumps(program)), pinned:
        np.testing.assert_allclose(lect.compile(copy, "reference")(*arrays), wanted, atol=1e-5)


def test_arrays_are_attended_at_once():
    arrays = operands(4, 10)
    result = nn.attention(*arrays, causal=True, score=alibi)
    np.testing.assert_allclose(result, expected(*arrays, causal=True, score=alibi), atol=1e-5)


@pytest.mark.cpu
def test_layers_share_a_kernel_only_if_their_formulas_are_equal():
    def layers(q, k):
        for score in alibi, soft_cap, alibi:
            q = nn.attention(q, k, k, score=score)
        return q

    program = lect.trace(layers, typed(1, 6, 32, 8), typed(1, 2, 32, 8))
    lect.apply_passes(program, "lower", target="cpu")
    assert str(program).count("kernel.launch") == 2


def test_a_pattern_matches_no_attention_with_a_formula():
    class Mine(lect.Dialect):
        name = "mine"

    @Mine.rewrite(lambda q, k, v: nn.attention(q, k, v), phase="drop")
    def drop(q, k, v):
        return q

    def layers(q):
        return nn.attention(nn.attention(q, q, q), q, q, score=soft_cap)

    ctx = lect.IrContext()
    ctx.get_or_register_dialect(Mine)
    program = lect.trace(layers, values(4, 8), ctx=ctx)
    lect.apply_passes(program, "drop")
    assert [len(op.regions) for op in program if op.name == "nn.attention"] == [1]


@pytest.mark.parametrize(
    ("options", "heads", "message"),
    [
        ({}, 4, "cannot share 4 heads of keys or values among 6"),
        ({"window": 0}, 2, "must hold a key or more"),
        ({"score": lambda s, i, j: s}, 2, "must take a score and its 4 indices"),
        ({"score": "alibi"}, 2, "takes a function as `score`"),
    ],
)
def test_mistakes_are_named(options, heads, message):
    with pytest.raises(lect.LectError, match=message):
        nn.attention(values(1, 6, 3, 8), *[values(1, heads, 3, 8)] * 2, **options)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: nn.softmax(np.stack([x, 0 * x], 1))[:, 0], lambda x: 1 / (1 + np.exp(-x))),
        (nn.softplus, lambda x: np.log1p(np.exp(x))),
        (lambda x: -nn.log_softmax(np.stack([x, 0 * x], 1))[:, 1], lambda x: np.log1p(np.exp(x))),
    ],
    ids=["softmax", "softplus", "log_softmax"],
)
def test_other_exponentials_are_not_subnormal_either(function, exact):
    x = -np.arange(1, 129, dtype=np.float32)
    result = lect.jit(function, target="cpu")(x)
    np.testing.assert_allclose(result[:69], exact(x[:69].astype(float)), rtol=1e-5)
    assert not result[69:].any()
