"""Export, judged by ONNX Runtime against lect's reference."""

import numpy as np
import onnx
import onnx_runtime
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Tensor, sizes
from lect_onnx.exporting import writer

EDGES = np.array([0, -0.0, 1e-9, -1e-9, 0.3, -0.7, 1, -1, 2.5, -7, 40, np.inf, -np.inf], np.float32)
WHOLE = np.array([0, 1, -1, 2, -3, 7, 31, -100, 2**31 - 1, -(2**31) + 1], np.int32)


class Outside(lect.Dialect):
    name = "outside_export"


@Outside.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return x + np.sin(alpha * x) ** 2 / alpha


@Outside.op
def pair_sums(x: Tensor) -> Tensor:
    return kernel.compute([x.shape[0] // 2], lambda i: x[2 * i] + x[2 * i + 1])


def vector(size):
    return lect.IrContext.instance().foundation.tensor_type([sizes.symbol(size)], np.float32)


def assert_exports(program, path, *inputs):
    before = str(program)
    lect.save(program, path)
    assert str(program) == before
    for arrays in inputs:
        named = dict(zip(program.inputs, arrays, strict=True))
        expected = lect.compile(program, "reference").run(named)
        for actual, wanted in zip(onnx_runtime.run(path, named), expected.values(), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.onnx"


@pytest.mark.parametrize(
    "function",
    [np.expm1, np.log1p, np.exp2, np.log2, np.log10, np.trunc, nn.silu, nn.sort],
    ids=repr,
)
def test_functions_that_onnx_lacks_are_spelled_out(function, path):
    assert_exports(lect.trace(lambda x: function(x), EDGES), path, [EDGES])


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        *(
            (f, EDGES, EDGES)
            for f in (np.atan2, np.copysign, np.not_equal, np.remainder, np.floor_divide)
        ),
        *((f, WHOLE, WHOLE[1:]) for f in (np.floor_divide, np.remainder, np.fmod)),
        *((f, WHOLE, np.array([0, 1, 31], np.int32)) for f in (np.left_shift, np.right_shift)),
        *((f, WHOLE > 0, WHOLE < 2) for f in (np.maximum, np.less, np.bitwise_xor)),
        (lambda a, b: nn.select(a, b, ~b), WHOLE, WHOLE > 0),
    ],
)
def test_binary_functions_keep_their_edge_cases(function, a, b, path):
    assert_exports(lect.trace(lambda a, b: function(a[:, None], b), a, b), path, [a, b])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[::-1],
        lambda x: x[-2:0:-3],
        lambda x: x[1::2],
        lambda x: x[: x.shape[0] // 2 * 2].reshape(-1, 2).sum(axis=1),
        lambda x: np.cumsum(np.pad(x, (2, 1))) / (x.shape[0] + 1),
        lambda x: nn.iota(count=nn.nonzero(x > 2).shape[1] + 1),
    ],
)
def test_dynamic_sizes_stay_dynamic(function, path):
    arrays = [[np.arange(count, dtype=np.float32)] for count in (1, 2, 7, 12)]
    assert_exports(lect.trace(function, vector("samples")), path, *arrays)
    assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "samples"


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
def test_a_last_window_that_would_start_in_the_padding_is_left_out(pool, path):
    x = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    program = lect.trace(lambda x: pool(x, kernel=[1, 1], strides=[2, 2], ceil_mode=True), x)
    assert_exports(program, path, [x])


def test_branches_and_loops_become_subgraphs(path):
    def program(x):
        step = lect.constant(0, np.int64).type

        def body(i, total):
            doubled = lect.trace_region(lambda: total * 2)
            (total,) = nn.if_(i < 2, then=doubled, otherwise=lect.trace_region(lambda: total + x))
            return lect.constant(True), total, total.sum() / x.shape[0]

        count, running = lect.constant(4, np.int64), lect.constant(True)
        return nn.loop(count, running, x, body=lect.trace_region(body, step, x.type))

    assert_exports(lect.trace(program, vector("n")), path, [EDGES[:9]])


def test_names_survive_where_outputs_repeat_an_input_or_are_constant(path):
    program = lect.trace(lambda add: {"add": add, "same": add, "k": lect.constant(3.0)}, EDGES)
    assert_exports(program, path, [EDGES])
    assert [value.name for value in onnx.load(path).graph.output] == ["add", "same", "k"]


def test_a_plugin_op_is_decomposed(path):
    assert_exports(lect.trace(lambda x: snake(x, 0.5), vector("n")), path, [EDGES[:11]])
    assert {node.domain for node in onnx.load(path).graph.node} == {""}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: pair_sums(x),
            r"test_export.py:\d+.*outside_export.pair_sums: cannot be exported",
        ),
        (lambda x: x.astype(np.complex64) * 2, "cannot be exported.*complex64"),
    ],
)
def test_what_onnx_cannot_hold_is_an_error_and_the_old_file_stays(function, message, path):
    path.write_bytes(b"old")
    with pytest.raises(lect.LectError, match=message):
        lect.save(lect.trace(function, EDGES), path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_the_weights_of_a_large_model_go_beside_it(path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_EMBEDDED", 10_000)
    x = np.ones((2, 50), np.float32)

    def save(seed):
        w = np.random.default_rng(seed).random((50, 61), np.float32)
        assert_exports(lect.trace(lambda x: x @ w @ w.T, x), path, [x])
        np.testing.assert_allclose(lect.compile(lect.load(path))(x), x @ w @ w.T, rtol=1e-5)
        return set(path.parent.glob("*.data"))

    first, second = save(0), save(1)
    assert path.stat().st_size < 1000
    assert len(first) == len(second) == 1 and first != second
    path.with_name("copy.onnx").write_bytes(path.read_bytes())
    assert save(2) > second


@pytest.mark.parametrize("passes", [[], ["canonicalize", "optimize"]], ids=["plain", "optimized"])
@pytest.mark.slow
def test_minilm_survives_import_and_export(passes, download, path):
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    program = lect.load(source)
    lect.apply_passes(program, passes)
    lect.save(program, path)
    original, exported = onnx_runtime.session(source), onnx_runtime.session(path)
    for shape in (1, 16), (3, 37):
        ids = np.random.default_rng(0).integers(0, 30522, shape)
        feed = {"input_ids": ids, "attention_mask": np.sign(ids % 5), "token_type_ids": ids % 2}
        np.testing.assert_allclose(exported.run(None, feed), original.run(None, feed), atol=1e-5)
