"""A size that is 1 only in a call broadcasts, and costs the other calls nothing."""

import pickle

import numpy as np
import pytest

import lect
import lect_onnx

from .free_models import agrees, floats, graph

PAIRS = [(5, 5), (1, 5), (5, 1), (1, 1), (1, 0), (0, 1)]


@pytest.mark.parametrize("node", ["Sub(a, b)", "Max(b, a, b)", "Where(less, a, b)"])
def test_either_operand_on_any_axis(target, node):
    model = graph(f"(float[m, k] a, float[n, l] b) => (y) {{ less = Less(a, b) y = {node} }}")
    feeds = [{"a": (m, k), "b": (n, j)} for m, n in PAIRS for k, j in PAIRS[:3]]
    agrees(model, *feeds, target=target)


def test_later_nodes_see_the_broadcast_shape():
    model = graph(
        """(float[m, 4] a, float[n, 4] b) => (y, shape) {
        sum = Add(a, b)  shape = Shape(sum)  flat = Reshape(sum, all)
        back = Reshape(flat, shape)  y = Mul(back, b) }""",
        all=[-1],
    )
    agrees(model, *[{"a": (m, 4), "b": (n, 4)} for m, n in PAIRS[:4]])


@pytest.mark.parametrize(("start", "end"), [(0, 1), (-1, 2**62), (1, 2)])
def test_a_slice_of_one_element(start, end):
    model = graph(
        "(float[b, t] x) => (y) { part = Slice(x, start, end, axis)  y = Sub(x, part) }",
        start=[start], end=[end], axis=[1],
    )  # fmt: skip
    executable = agrees(model, {"x": (2, 19)}, {"x": (3, 1)})
    assert len(executable.steps) == 1


def test_expand():
    model = graph("(float[m, 3] x, float[n, 1] like) => (y) { s = Shape(like)  y = Expand(x, s) }")
    agrees(model, *[{"x": (m, 3), "like": (n, 1)} for m, n in PAIRS[:4]])
    fed = graph("(float[m, 3] x, int64[2] s) => (y) { y = Expand(x, s) }")
    agrees(fed, *[{"x": (m, 3), "s": np.int64([n, 1])} for m, n in PAIRS[:4]])


@pytest.mark.parametrize("node", ["MatMul", 'Einsum<equation = "bij,bjk->bik">'])
def test_batches_of_products(node):
    model = graph(f"(float[m, 2, 3] a, float[n, 3, 4] b) => (y) {{ y = {node}(a, b) }}")
    agrees(model, *[{"a": (m, 2, 3), "b": (n, 3, 4)} for m, n in PAIRS[:4]])


def test_sizes_that_depend_on_data():
    model = graph(
        "(float[4] a, float[4] b) => (y) { i = NonZero(a)  j = NonZero(b)  y = Sub(i, j) }"
    )
    one, three = np.float32([0, 0, 1, 0]), np.float32([1, 1, 0, 1])
    agrees(model, {"a": one, "b": three}, {"a": three, "b": one}, {"a": three, "b": three})


def test_equal_sizes_get_the_code_that_one_name_would():
    text = "(float[m, k] a, float[{}] b) => (y) {{ sum = Add(a, b)  y = Softmax(sum) }}"
    apart, alike = (lect_onnx.from_model(graph(text.format(axes))) for axes in ("n, l", "m, k"))
    assert "nn.expand" in str(apart)
    kernels = [[step.kernel for step in lect.compile(p).steps] for p in (apart, alike)]
    assert kernels[0] == kernels[1]


def test_every_way_to_call_broadcasts(tmp_path):
    program = lect_onnx.from_model(graph("(float[m] a, float[n] b) => (y) { y = Sub(a, b) }"))
    lect.save(program, tmp_path / "saved.mlir")
    executable = pickle.loads(pickle.dumps(lect.compile(lect.load(tmp_path / "saved.mlir"))))
    a, b, y = floats(1), floats(3), floats(3)
    executable.bind([a, b], [y]).run()
    np.testing.assert_array_equal(y, a - b)
    assert executable.profile([a, b])
    pinned = lect.compile(lect.load(tmp_path / "saved.mlir", shapes={"a": (1,)}))
    np.testing.assert_array_equal(pinned(a, b), a - b)
    with pytest.raises(lect.LectError, match=r"cannot broadcast.*m = 2, n = 3"):
        executable(floats(2), b)
    with pytest.raises(lect.InputError, match="dtype"):
        executable(a, b.astype(np.float64))
