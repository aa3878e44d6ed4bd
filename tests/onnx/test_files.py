"""Model files and their external data: what is mapped, and what is refused."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import lect
import lect_onnx

from .text_models import floats, parse

WEIGHTS = floats(2048)


def adding(weights=WEIGHTS):
    model = parse("g (float[1] x) => (float[n] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def referring(**entries):
    model = adding()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def written(folder, content, name="model.onnx"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(
        content if isinstance(content, bytes) else content.SerializeToString()
    )
    return folder / name


def assert_adds_weights(program):
    np.testing.assert_array_equal(lect.compile(program)(np.ones(1, np.float32)), WEIGHTS + 1)


@pytest.mark.parametrize("shift", range(4))
def test_weights_work_at_any_alignment(tmp_path, shift):
    model = adding()
    model.producer_name = "x" * shift
    assert_adds_weights(lect.load(written(tmp_path, model)))


def peak_of_loading(path):
    lect.load(path)  # Imports take memory too.
    tracemalloc.start()
    try:
        lect.load(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shift", range(2))
def test_weights_in_the_file_are_not_copied_at_any_alignment(tmp_path, shift):
    model = adding(np.ones(1 << 22, np.float32))
    model.producer_name = "x" * shift
    assert peak_of_loading(written(tmp_path, model)) < 1 << 20


def test_weights_of_four_bits_are_not_copied(tmp_path):
    model = parse("g (float s) => (float[?] y) { y = DequantizeLinear(w, s) }", 21)
    model.graph.initializer.add(
        name="w", data_type=TensorProto.INT4, dims=[1 << 23], raw_data=bytes(1 << 22)
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    assert peak_of_loading(tmp_path / "model.onnx") < 1 << 20


def test_weights_in_typed_fields_and_sparse_ones(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { t = Add(x, a) y = Add(t, b) }")
    model.graph.initializer.append(helper.make_tensor("a", TensorProto.FLOAT, [4], [1, 2, 3, 4]))
    values, indices = numpy_helper.from_array(np.float32([10]), "b"), np.int64([2])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4])
    model.graph.sparse_initializer.append(sparse)
    result = lect.compile(lect.load(written(tmp_path, model)))(np.zeros(4, np.float32))
    assert result.tolist() == [1, 2, 13, 4]


def test_external_data_as_onnx_writes_it(tmp_path):
    onnx.save(adding(), tmp_path / "model.onnx", save_as_external_data=True, location="data")
    assert_adds_weights(lect.load(tmp_path / "model.onnx"))
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    assert_adds_weights(lect_onnx.from_model(model, folder=tmp_path))
    with pytest.raises(lect.LectError, match="no folder was given"):
        lect_onnx.from_model(model)


def test_external_data_of_over_two_gigabytes(tmp_path):
    rows = 3 << 20
    model = parse("g (int64[1] i) => (float[1, 256] y) { y = Gather(w, i) }")
    model.graph.initializer.extend(referring(location="data").graph.initializer)
    model.graph.initializer[0].dims[:] = [rows, 256]
    with (tmp_path / "data").open("wb") as file:  # All but the last row is a hole.
        file.seek((rows - 1) * 1024)
        file.write(WEIGHTS[:256].tobytes())
    script = (  # Not getrusage, whose peak starts from that of the parent process.
        "import sys, lect, numpy as np\n"
        "row = lect.compile(lect.load(sys.argv[1]))(np.int64([-1]))\n"
        "print(row[0, 255], open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", script, written(tmp_path, model)]
    last, kilobytes = subprocess.run(command, capture_output=True, check=True).stdout.split()
    assert np.float32(last) == WEIGHTS[255]
    assert int(kilobytes) < 1 << 20


def test_the_links_of_a_hugging_face_cache(tmp_path):
    written(tmp_path / "blobs", referring(location="model.onnx_data"), "1f")
    written(tmp_path / "blobs", WEIGHTS.tobytes(), "2e")
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert_adds_weights(lect.load(snapshot / "model.onnx"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "{root}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "up/outside"}, "outside the model's folder"),
        ({"location": "missing"}, "there is no file"),
        ({"location": "pipe"}, "there is no file"),
        ({"location": "x" * 300}, "cannot read its data|there is no file"),
        ({}, "there is no file"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"location": "data", "offset": 4}, "bytes 4 to 8196 of 'data', which has only 8192"),
        ({"location": "data", "offset": -4}, "offset '-4'"),
        ({"location": "data", "length": 8188}, "length of 8188 bytes, but its type needs 8192"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, entries, message):
    folder = tmp_path / "model"
    written(tmp_path, WEIGHTS.tobytes(), "outside")
    written(folder, WEIGHTS.tobytes(), "data")
    written(folder, b"version https://git-lfs.github.com/spec/v1\n", "pointer")
    (folder / "link").symlink_to("../outside")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    model = referring(**{key: str(value).format(root=tmp_path) for key, value in entries.items()})
    with pytest.raises(lect.LectError, match=f"the initializer 'w': .*({message})"):
        lect.load(written(folder, model))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(100), "not an ONNX model"),
        (numpy_helper.from_array(WEIGHTS).SerializeToString(), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (adding().SerializeToString()[:5000], "truncated"),
    ],
    ids=["empty", "page", "zip", "tensor", "pointer", "cut"],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    with pytest.raises(lect.LectError, match=f"model.onnx .*{message}"):
        lect.load(written(tmp_path, content))


def test_a_missing_file(tmp_path):
    with pytest.raises(lect.LectError, match="No such file"):
        lect.load(tmp_path / "model.onnx")


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    content = adding(WEIGHTS[:4]).SerializeToString()
    for length in range(1, len(content)):
        with pytest.raises(lect.LectError, match="truncated"):
            lect.load(written(tmp_path, content[:length], f"{length}.onnx"))


def test_a_damaged_file_raises_only_lect_errors(tmp_path):
    model = parse(
        """g (float[n, 6] x) => (float[?, ?, ?] y) <int64[3] s = {0, 2, -1}> {
            r = Reshape(x, s)  t = Transpose<perm = [0, 2, 1]>(r)  c = Cast<to = 11>(t)
            y = Concat<axis = 1>(c, c)
        }"""
    )
    random, content = np.random.default_rng(0), model.SerializeToString()
    refusals = 0
    for attempt in range(500):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.integers(256)
        try:
            lect.load(written(tmp_path, bytes(damaged), f"{attempt}.onnx"))
        except lect.LectError:
            refusals += 1
    assert refusals > 250


@pytest.mark.parametrize("dims", [[5], [-1], [1 << 40, 1 << 40]])
def test_weights_that_do_not_fit_their_shape(dims):
    model = adding(WEIGHTS[:4])
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(lect.LectError, match=r"the initializer 'w': .*shape"):
        lect_onnx.from_model(model)


def test_the_entry_module_does_not_import_onnx():
    script = (
        "import sys, lect; lect.IrContext.instance().formats['.onnx']; print('onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
