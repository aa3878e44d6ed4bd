"""Whatever `save` and `pickle` accept, loads."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import lect
import lect_builtin
import lect_nn_ops as nn
from lect import LectError, sizes

WEIGHTS = np.arange(2000, dtype=np.float32)


def vector(size):
    return lect.IrContext.instance().foundation.tensor_type([size], "f")


def deep_size(depth):
    size = sizes.symbol("n")
    for level in range(depth):
        size = sizes.minimum(size * 3, sizes.symbol(f"m{level}"))
    return size


def with_size(size):
    return lect.trace(lambda x: x, vector(size))


def nested_regions(depth):
    def level(x, remaining):
        if not remaining:
            return x
        then = lect.trace_region(lambda: level(x, remaining - 1))
        return nn.if_(True, then=then, otherwise=lect.trace_region(lambda: x))[0]

    return lect.trace(lambda x: level(x, depth), vector(2))


def nested_attribute(depth):
    program, value = with_size(2), 1
    for _ in range(depth):
        value = {"a": value}
    program.module.set_attribute("note", value)
    return program


def through_a_file(program, folder):
    lect.save(program, folder / "m.mlir")
    return lambda: lect.load(folder / "m.mlir")


def through_pickle(program, folder):
    content = pickle.dumps(program)
    return lambda: pickle.loads(content)


@pytest.mark.parametrize("store", [through_a_file, through_pickle])
@pytest.mark.parametrize(
    "make",
    [
        lambda: with_size(deep_size(100)),
        lambda: with_size(sum(sizes.symbol(f"n{k}") for k in range(400))),
        lambda: nested_regions(20),
    ],
    ids=["deep", "long", "regions"],
)
def test_large_sizes_and_nesting_load(tmp_path, store, make):
    program = make()
    assert str(store(program, tmp_path)()) == str(program)


@pytest.mark.parametrize("store", [through_a_file, through_pickle])
@pytest.mark.parametrize(
    "make",
    [
        lambda: with_size(deep_size(101)),
        lambda: with_size(sizes.symbol("n") * 2**70),
        lambda: nested_attribute(70),
    ],
    ids=["deep", "large", "attribute"],
)
def test_what_would_not_load_is_not_stored(tmp_path, store, make):
    program = make()
    with pytest.raises(LectError, match="would not load"):
        store(program, tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_protobuf_cannot_hold_is_not_exported(tmp_path):
    with pytest.raises(LectError, match="nested too deeply"):
        lect.save(nested_regions(40), tmp_path / "m.onnx")
    with pytest.raises(LectError, match="UTF-8"):
        lect.save(lect.trace(lambda x: {"\udc80": -x}, vector(2)), tmp_path / "m.onnx")


@pytest.mark.parametrize("ending", [".mlir", ".onnx", ".safetensors"])
def test_saving_and_loading_through_a_link(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("lect_onnx.exporting.writer.LARGEST_EMBEDDED", 0)
    real, link = tmp_path / "versions" / f"v1{ending}", tmp_path / f"latest{ending}"
    real.parent.mkdir()
    link.symlink_to(f"versions/v1{ending}")
    for scale, path in enumerate([real, link, link], 1):
        lect.save(lect.trace(lambda: lect.constant(WEIGHTS * scale)), path)  # noqa: B023
        for name in real, link:
            loaded = lect.compile(lect.load(name), "reference")()
            np.testing.assert_array_equal(loaded, WEIGHTS * scale)
    assert link.is_symlink()
    assert len(list(tmp_path.rglob("*"))) <= 4  # The earlier weights are gone.


def test_a_repeated_constant_is_written_whole_to_safetensors(tmp_path):
    program = lect.parse("""func.func @main() -> (tensor<99x99xf32> {lect.name = "a"}) {
        %0 = lect.constant() {value = dense<7.0> : tensor<99x99xf32>} : tensor<99x99xf32>
        return %0 : tensor<99x99xf32> }""")
    lect.save(program, tmp_path / "a.safetensors")
    loaded = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(loaded["a"], np.full((99, 99), 7, np.float32), strict=True)


@pytest.mark.parametrize("path", [None, 3, "a\0.mlir", "\ud800.mlir"], ids=ascii)
def test_what_is_no_path_is_refused(path):
    with pytest.raises(LectError, match="load takes the path of a file"):
        lect.load(path)
    with pytest.raises(LectError, match="save takes the path of a file"):
        lect.save(with_size(2), path)


def test_only_a_program_is_saved(tmp_path):
    for other in lect.compile(with_size(2), "reference"), {"a": WEIGHTS}, "m.mlir":
        with pytest.raises(LectError, match="save takes a Program"):
            lect.save(other, tmp_path / "m.mlir")


def test_a_scratch_file_is_published(tmp_path):
    with lect_builtin.scratch_file(tmp_path) as scratch:
        scratch.write_text("new")
        lect_builtin.publish(scratch, tmp_path / "file")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "new")]
