"""`lect.load` with pinned sizes and from bytes, for ONNX models and for MLIR text."""

import numpy as np
import onnx
import pytest

import lect
import lect_nn_ops as nn
import lect_onnx
from lect import LectError, sizes

from .text_models import floats, oracle, parse

MODEL = """g (float[n, 3, h] x, float[n, k] y) => (float[n, m] z) <int64[2] flat = {0, -1}> {
    pooled = MaxPool<kernel_shape = [2], strides = [2]>(x)
    rows = Reshape(pooled, flat)
    z = Concat<axis = 1>(rows, y) }"""


@pytest.fixture(params=["onnx file", "onnx bytes", "mlir file", "mlir bytes"])
def source(request, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    lect.save(lect.load(tmp_path / "m.onnx"), tmp_path / "m.mlir")
    ending, form = request.param.split()
    path = tmp_path / f"m.{ending}"
    return path if form == "file" else path.read_bytes()


def shapes_of(program):
    return [list(value.type.shape) for value in (program.inputs | program.outputs).values()]


def reloaded(function, shapes, **declared):
    types = [lect.IrContext.instance().foundation.tensor_type(s, "f") for s in declared.values()]
    return lect.load(str(lect.trace(function, *types)).encode(), shapes=shapes)


def test_a_pinned_size_holds_wherever_it_occurs(source):
    program = lect.load(source, shapes={"x": (2, 3, np.int64(9)), "y": [None, 5]})
    assert shapes_of(program) == [[2, 3, 9], [2, 5], [2, 17]]
    feed = {"x": floats(2, 3, 9), "y": floats(2, 5)}
    executable = lect.compile(program)
    np.testing.assert_array_equal(executable.run(feed)["z"], *oracle(parse(MODEL)).run(None, feed))
    with pytest.raises(lect.InputError, match=r"must have shape \[2, 3, 9\]"):
        executable(floats(1, 3, 9), floats(1, 5))


def test_a_string_names_a_free_size(source):
    program = lect.load(source, shapes={"x": ("batch", 3, 8), "y": ("batch", "batch")})
    batch = sizes.symbol("batch")
    assert shapes_of(program) == [[batch, 3, 8], [batch, batch], [batch, batch + 12]]
    assert lect.compile(program, "reference")(floats(5, 3, 8), floats(5, 5)).shape == (5, 17)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (1,)}, "'image', which is not one of the tensor inputs; they are x, y"),
        ({"x": (1, 3)}, r"'x' has the shape \[n, 3, h\] of rank 3, but \[1, 3\] has rank 2"),
        ({"x": (1, 4, 8)}, "axis 1 of the input 'x' is 3, and cannot be 4"),
        ({"x": (1, "c", 8)}, "axis 1 of the input 'x' is 3, and cannot be c"),
        ({"x": (1, 3, 8), "y": (2, 1)}, "'n' cannot be both 1 on axis 0 of 'x' and 2|cannot join"),
        *[({"y": (bad, 1)}, "cannot hold") for bad in (-1, 1.0, True, "", "7", "?1", 2**70)],
        ({"y": "nk"}, "must be a tuple or a list"),
        ([(1, 3, 8)], "must map input names to shapes"),
    ],
)
def test_wrong_shapes_are_refused(source, shapes, message):
    with pytest.raises(LectError, match=message):
        lect.load(source, shapes=shapes)


def test_onnx_is_pinned_before_import_so_that_a_rank_may_depend_on_it():
    model = parse("g (float[n, 3] x) => (y) { y = Squeeze(x) }")
    assert shapes_of(lect_onnx.from_model(model, shapes={"x": (1, 3)})) == [[1, 3], [3]]
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(LectError, match=r"(?s)rank is not stated.*shapes="):
        lect_onnx.from_model(model)
    assert shapes_of(lect_onnx.from_model(model, shapes={"x": (4, 1)})) == [[4, 1], [4]]


def test_result_types_follow_from_what_is_pinned():
    program = reloaded(lambda a, b: np.tanh(a + b), {"b": (4,)}, a=["n"], b=["m"])
    assert shapes_of(program)[2] == [4]
    result = lect.compile(program)(floats(4), floats(4))
    np.testing.assert_allclose(result, np.tanh(2 * floats(4)), rtol=1e-6)
    with pytest.raises(LectError, match=r"nn\.add"):
        reloaded(lambda a, b: a + b, {"a": (3,), "b": (4,)}, a=["n"], b=["m"])


def test_a_size_that_a_branch_decided_may_become_known():
    def choose(a, b):
        branches = {"then": lambda: -a, "otherwise": lambda: -b}
        (y,) = nn.if_(a.sum() > 0, **{k: lect.trace_region(f) for k, f in branches.items()})
        return y.reshape(1, -1)

    program = reloaded(choose, {"a": (2,), "b": (2,)}, a=["n"], b=["m"])
    assert shapes_of(program)[2] == [1, 2]
    assert lect.compile(program)(np.float32([1, 2]), np.float32([3, 4])).tolist() == [[-1, -2]]


def test_bytes_hold_the_weights_and_may_change_afterwards():
    model, weights = parse("g (float[2000] x) => (y) { y = Add(x, w) }"), floats(2000)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    content = bytearray(model.SerializeToString())
    program = lect.load(content)
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(lect.compile(program)(weights), 2 * weights)


def test_bytes_that_are_no_whole_program_are_refused(tmp_path):
    for content in b"", b"model.onnx", b"module.mlir", b"\x89PNG", b"\x08\0\0\0\0\0\0\0{}      ":
        with pytest.raises(LectError, match=r"from memory, the plugins read only \.mlir, \.onnx"):
            lect.load(content)
    with pytest.raises(LectError, match="truncated or damaged"):
        lect.load(parse(MODEL).SerializeToString()[:50])
    lect.save(lect.trace(lambda x: x + floats(2000), floats(1)), tmp_path / "m.mlir")
    with pytest.raises(LectError, match="load it by its path"):
        lect.load((tmp_path / "m.mlir").read_bytes())
