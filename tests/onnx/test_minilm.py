"""A real transformer, compiled once, against ONNX Runtime."""

import numpy as np
import pytest

import lect

from .text_models import oracle

pytestmark = pytest.mark.xdist_group("minilm")


@pytest.fixture(scope="module")
def path(download):
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def executable(path):
    return lect.compile(lect.load(path), target="cpu")


@pytest.fixture(scope="module")
def session(path):
    return oracle(path)


def padded_batch(batch, length):
    random = np.random.default_rng([batch, length])
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, 30522, (batch, length)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def largest_error(executable, session, inputs):
    (actual,), (expected,) = executable.run(inputs).values(), session.run(None, inputs)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max()


@pytest.mark.parametrize(("batch", "length"), [(1, 16), (1, 128), (3, 37), (8, 128)])
def test_agrees_with_onnx_runtime(executable, session, batch, length):
    padded = padded_batch(batch, length)
    full = padded | {"attention_mask": np.ones((batch, length), np.int64)}
    assert largest_error(executable, session, padded) < 1e-4
    assert largest_error(executable, session, full) < 1e-4


def test_no_op_falls_back_to_numpy(executable):
    assert executable.host_ops == ()


def test_serves_fifty_lengths_without_compiling_again(executable, session, monkeypatch):
    from llvmlite import binding

    executable.run(padded_batch(1, 8))
    monkeypatch.setattr(binding, "parse_assembly", lambda *_: pytest.fail("it compiled again"))
    for length in range(1, 51):
        assert largest_error(executable, session, padded_batch(1, length)) < 1e-4


def test_shape_arithmetic_is_gone_and_names_are_kept(path):
    program = lect.load(path)
    assert not {op.name for op in program} & {"nn.concat", "nn.from_sizes", "nn.define_sizes"}
    (output,) = program.outputs.values()
    assert list(map(str, output.type.shape)) == ["batch_size", "sequence_length", "384"]
    (value,) = program.values(["/embeddings/Add_output_0"])
    assert value.op.location == lect.Location(name="/embeddings/Add")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": np.zeros((1, 4), np.int32)}, "'input_ids' must have dtype int64"),
        ({"attention_mask": np.zeros((1, 5), np.int64)}, "'attention_mask' must have shape"),
        ({"input_id": np.zeros((1, 4), np.int64)}, "did you mean 'input_ids'"),
        ({"input_ids": np.full((1, 4), 30522)}, "/embeddings/word_embeddings/Gather"),
        (padded_batch(1, 513), "sequence_length = 513"),
    ],
)
def test_a_bad_input_is_named(executable, change, message):
    with pytest.raises(lect.LectError, match=message):
        executable.run(padded_batch(1, 4) | change)
