"""Loading a GGUF file: a plugin's architecture, saving the program, and bad files."""

import pickle
import struct

import gguf
import numpy as np
import pytest
from plans import setups

import lect
import lect_gguf
from lect_kernel.compiler.bufferize import segments

TABLE = np.random.default_rng(0).standard_normal((50, 64), np.float32)
Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCKS = gguf.quantize(TABLE, Q8_0)


def bag(model: lect_gguf.Model, tokens):
    """Predicts from the mean of all tokens so far."""
    seen = model.cached("seen", model.weight("embd.weight")[tokens]).astype(np.float32)
    return model.linear("embd", seen.mean(0)[None]) * model.count("gain")


class Plugin:
    @lect.hookimpl
    def lect_gguf_architectures(self):
        return {"bag": bag}


@pytest.fixture(scope="module")
def ctx():
    return lect.IrContext(plugins=[Plugin()])


def write(path, architecture="bag", gain=2, tensors={"embd.weight": (BLOCKS, Q8_0)}, **options):  # noqa: B006
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_token_list([f"token {n}" for n in range(50)])
    writer.add_token_types([1] * 50)
    if gain is not None:
        writer.add_key_value("bag.gain", gain, gguf.GGUFValueType.get_type(gain))
    for name, (data, format) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_plugin_adds_an_architecture_whose_program_is_an_ordinary_one(ctx, target, tmp_path):
    program = lect.load(write(tmp_path / "model.gguf"), ctx=ctx)
    assert program.state == {"past.seen": "present.seen"}
    lect.save(program, tmp_path / "model.mlir")
    table = gguf.dequantize(BLOCKS, Q8_0)
    for each in program, lect.load(tmp_path / "model.mlir"), pickle.loads(pickle.dumps(program)):
        session = lect.compile(each, target).session()
        session.run({"tokens": np.int64([3, 4])})
        logits = session.run({"tokens": np.int64([49])})["logits"]
        np.testing.assert_allclose(logits, 2 * table @ table[[3, 4, 49]].mean(0), atol=1e-4)
    with pytest.raises(lect.LectError, match="out of range"):
        session.run({"tokens": np.int64([50])})
    with pytest.raises(lect.LectError, match="at least one token"):
        lect.compile(program, target).session().run({"tokens": np.int64([])})


@pytest.mark.parametrize(
    ("cache", "precision", "dtype"),
    [(None, "f16", "f2"), (None, "bf16", "f4"), ("f4", "f16", "f4")],
)
def test_the_cache_follows_the_precision_unless_it_is_given(ctx, cache, precision, dtype, tmp_path):
    program = lect.load(write(tmp_path / "model.gguf"), ctx=ctx, cache=cache)
    session = pickle.loads(pickle.dumps(lect.compile(program, "cpu", precision))).session()
    session.run({"tokens": np.int64([3, 4])})
    expected = gguf.dequantize(BLOCKS, Q8_0)[3:5].astype(dtype)
    np.testing.assert_array_equal(session.state["past.seen"], expected, strict=True)


def test_a_hook_of_another_plugin_is_checked_only_where_that_is_loaded():
    class Misspelt:
        @lect.hookimpl
        def lect_gguf_architecture(self):
            return {}

    lect.IrContext(plugins=[Misspelt()], autoload=False, strict=True)
    with pytest.raises(lect.LectError, match="did you mean 'lect_gguf_architectures'"):
        lect.IrContext(plugins=[Misspelt()], strict=True)


IQ1_S = np.zeros((2, 50), np.uint8), gguf.GGMLQuantizationType.IQ1_S


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, "is 'mamba', and the plugins have bag, llama, qwen2, qwen3"),
        ({"architecture": "llama"}, "lacks the tensor 'token_embd.weight'"),
        ({"gain": None}, "lacks the setting 'bag.gain'"),
        ({"gain": "two"}, "'bag.gain' is 'two', not a positive integer"),
        ({"tensors": {"embd.weight": IQ1_S}}, "'embd.weight' has the format IQ1_S"),
        ({"tensors": {"embd.weight": (TABLE, None), "x": (TABLE, None)}}, "no use for .* 'x'"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_what_is_not_understood_is_named(ctx, options, message, tmp_path):
    with pytest.raises(lect.LectError, match=f"cannot load .*model.gguf: .*{message}"):
        lect.load(write(tmp_path / "model.gguf", **options), ctx=ctx)


def test_a_truncated_or_damaged_file_is_refused(ctx, tmp_path):
    whole, path = write(tmp_path / "whole.gguf").read_bytes(), tmp_path / "model.gguf"
    format_at = whole.index(b"embd.weight") + 11 + 4 + 16
    count_at = whole.index(b"tokens") + 6 + 8
    cases = [(whole[:size], "is truncated") for size in [*range(1, 1100, 13), len(whole) - 40]]
    cases += [
        (b"", "is empty"),
        (b"GGML" + whole[4:], "not a GGUF file"),
        (whole[:4] + b"\x09" + whole[5:], "version 9"),
        (whole[:format_at] + b"\xc8" + whole[format_at + 1 :], "unknown format 200"),
        (whole[:count_at] + struct.pack("<Q", 2**63) + whole[count_at + 8 :], "is truncated"),
    ]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(lect.LectError, match=f"model.gguf: .*{message}"):
            lect.load(path, ctx=ctx)


@pytest.mark.cpu
def test_a_file_s_pages_are_given_back_while_its_weights_are_repacked(tmp_path, monkeypatch):
    matrices = np.random.default_rng(0).standard_normal((3, 64, 64), np.float32)
    lect.save(lect.trace(lambda x: [x @ w for w in matrices], TABLE), tmp_path / "model.mlir")
    released = []
    monkeypatch.setattr(segments, "_LEAST_PART_BYTES", matrices[0].nbytes)
    monkeypatch.setattr(lect.files, "release_pages", released.append)
    executable = lect.compile(lect.load(tmp_path / "model.mlir"), "cpu")
    assert len(setups(executable.plan)) == len(released) == 3
    np.testing.assert_allclose(executable(TABLE), TABLE @ matrices, atol=1e-4)
