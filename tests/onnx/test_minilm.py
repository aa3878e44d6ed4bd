"""A real transformer, compiled once, against ONNX Runtime."""

import numpy as np
import pytest

import lect

from .text_models import oracle

pytestmark = pytest.mark.xdist_group("minilm")

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def path(download):
    return download(REPOSITORY, "onnx/model.onnx")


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
    from lect_cpu import jit

    executable.run(padded_batch(1, 8))
    monkeypatch.setattr(jit, "compile_object", lambda *_: pytest.fail("it compiled again"))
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


SENTENCES = [
    f"{subject} {predicate}."
    for subject in ("The old harbour pilot", "A child", "Nobody in the orchestra", "Her compiler")
    for predicate in (
        "sleeps",
        "found three errors in the timetable",
        "would rather walk home through the rain than wait for a bus that may never come",
        "cannot tell a violin from a viola",
        "counted to 1,024, paused, and then began again from zero",
    )
]


@pytest.mark.slow
def test_the_quantised_model_agrees_with_onnx_runtime(download):
    """Not to the last bit: a rounding error that crosses a level grows to a whole step."""
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json")))
    tokenizer.no_padding()
    path = download(REPOSITORY, "onnx/model_quantized.onnx")
    executable, session = lect.compile(lect.load(path), target="cpu"), oracle(path)
    cosines = []
    for sentence in SENTENCES:
        ids = np.int64([tokenizer.encode(sentence).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (actual,), (expected,) = executable.run(inputs).values(), session.run(None, inputs)
        a, b = actual[0].mean(axis=0), expected[0].mean(axis=0)
        cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    print(f"cosines: mean {np.mean(cosines):.5f}, least {min(cosines):.5f}")
    assert np.mean(cosines) >= 0.999 and min(cosines) >= 0.98
    assert executable.host_ops == ()
