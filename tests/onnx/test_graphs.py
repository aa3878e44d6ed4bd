"""The structure of a model: order, names, functions, domains, and what is refused."""

import types

import numpy as np
import onnx
import pytest

import lect
import lect_onnx
from lect import Tensor

from .text_models import check, floats, parse


def test_nodes_may_stand_in_any_order():
    model = parse(
        """g (float[3] x, bool c) => (float[3] y) {
            y = If(c) <then_branch = a () => (float[3] p) { p = Neg(b) },
                       else_branch = b () => (float[3] q) { q = Abs(b) }>
            b = Exp(a)  a = Sin(x)
        }"""
    )
    check(model, [floats(3), True])


def test_a_long_chain_in_reverse():
    body = " ".join(f"v{k + 1} = Identity(v{k})" for k in reversed(range(3000)))
    program = lect_onnx.from_model(parse(f"g (float v0) => (float v3000) {{ {body} }}"))
    assert lect.compile(program, target="reference")(np.float32(2)) == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[p] a = Add(x, b) [q] b = Neg(a) [r] y = Neg(b)", "cycle, through the nodes p, q$"),
        ("[p] y = Add(x, y)", "cycle, through the nodes p$"),
        ("[p] y = Add(x, z)", "p: nothing gives the value 'z'"),
        ("y = Neg(x) [p] y = Abs(x)", "p: two nodes give the value 'y'"),
        ("z = Neg(x)", "nothing gives the output 'y'"),
        ("[p] y = Add(x)", "p: Add: needs the input 'b'"),
        ("[p] y = Concat(x, x)", "p: Concat: needs the attribute 'axis'"),
        ("[p] y = Neg<speed = 2>(x)", "p: Neg: the attribute 'speed' is not supported"),
        ("[p] y = Transpose<perm = [1]>(x)", "p: Transpose: .*no axis 1"),
        ("[p] y = Cast<to = 8>(x)", "p: Cast: the element type string is not supported"),
        ("[p] y = DepthToSpace<blocksize = 2>(x)", "p: DepthToSpace: the node is malformed"),
    ],
)
def test_a_faulty_graph_names_its_node(body, message):
    with pytest.raises(lect.LectError, match=message):
        lect_onnx.from_model(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


def test_one_error_lists_every_unsupported_op():
    model = parse(
        """g (float[3] x, bool c) => (float[3] y) {
            [first] a = Mystery(x)  [second] b = Mystery(a)  d = local.Wrapper(b)
            y = If(c) <then_branch = t () => (float[3] p) { [inner] p = vendor.Fused(d) },
                       else_branch = e () => (float[3] q) { q = Neg(d) }>
        }
        <domain: "local", opset_import: ["" : 18]> Wrapper (x) => (y) { [deep] y = Riddle(x) }""",
        domains=["local", "vendor"],
    )
    with pytest.raises(lect_onnx.UnsupportedError) as caught:
        lect_onnx.from_model(model)
    assert str(caught.value).splitlines() == [
        "the model has unsupported ops:",
        "  Mystery: nodes 'first', 'second'",
        "  Riddle: node 'deep'",
        "  vendor.Fused: node 'inner'",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "Add of opset 6"), (999, "opset 999")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(lect_onnx.UnsupportedError, match=message):
        lect_onnx.from_model(parse("g (float x) => (float y) { y = Add(x, x) }", opset))


def test_attributes_that_later_opsets_made_inputs():
    model = parse(
        """g (float[4, 6] x) => (float[?, ?] y, float[?, ?] z) {
            a = Slice<starts = [1], ends = [-1], axes = [1]>(x)
            b = Pad<pads = [0, 1, 1, 2], value = 0.5>(a)
            c = Clip<min = -1.0, max = 1.0>(b)
            d = Unsqueeze<axes = [0, 3]>(c)  e = Squeeze<axes = [0]>(d)
            f = ReduceSum<axes = [2], keepdims = 0>(e)
            h, z = Split<split = [3, 2]>(f)
            y, i = TopK<k = 2>(h)
        }""",
        opset=7,
    )
    check(model, [floats(4, 6)])


def test_functions_of_the_model():
    model = parse(
        """g (float[n] x) => (float[n] y, float[n] z) {
            [outer] y = local.Twice<slope = 0.5>(x)  z = local.Leak(x)
        }
        <domain: "local", opset_import: ["" : 18]>
        Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope> (x) => (y) { t = local.Leak<alpha: float = @slope>(x)  y = local.Leak(t) }""",
        domains=["local"],
    )
    y, z = lect.compile(lect_onnx.from_model(model))(np.float32([-8, 8]))
    assert (y.tolist(), z.tolist()) == ([-1, 8], [-2, 8])
    assert lect_onnx.from_model(model).outputs["y"].op.location.name == "outer"


def calling(*bodies):
    functions = "".join(
        f'<domain: "f", opset_import: ["" : 18, "f" : 1]> F{k} (x) => (y) {{ {body} }}'
        for k, body in enumerate(bodies)
    )
    return parse(f"g (float x) => (float y) {{ y = f.F0(x) }} {functions}", domains=["f"])


def test_functions_that_never_end_are_refused():
    with pytest.raises(lect.LectError, match="calls itself"):
        lect_onnx.from_model(calling("y = f.F1(x)", "y = f.F0(x)"))
    doubling = [f"t = f.F{k + 1}(x) y = f.F{k + 1}(t)" for k in range(30)]
    with pytest.raises(lect.LectError, match=r"expands to \d+ nodes"):
        lect_onnx.from_model(calling(*doubling, "y = Neg(x)"))


class Studio(lect.Dialect):
    name = "studio"


@Studio.op
def gain(x: Tensor, *, factor: float, label: str = "") -> Tensor:
    return x * factor + len(label)


def test_a_custom_domain_is_the_dialect_of_that_name():
    plugin = types.ModuleType("studio")
    plugin.lect_dialects = lect.hookimpl(lambda: [Studio])
    text = 'g (float[2] x) => (float[2] y) { y = studio.gain<factor = 3.0, label = "ab">(x) }'
    model = parse(text, domains=["studio"])
    program = lect_onnx.from_model(model, ctx=lect.IrContext(plugins=[plugin]))
    assert [op.name for op in program] == ["studio.gain"]
    assert lect.compile(program)(np.float32([1, 2])).tolist() == [5, 8]
    with pytest.raises(lect_onnx.UnsupportedError, match=r"studio\.gain"):
        lect_onnx.from_model(model)


def test_outputs_may_be_inputs_weights_or_each_other():
    model = parse(
        """g (float[2] x) => (float[2] x, float[2] w, float[2] a, float[2] b, int64[1] s)
        <float[2] w = {1, 2}> { a = Neg(x)  b = Identity(a)  s = Shape(x) }"""
    )
    assert list(check(model, [floats(2)]).outputs) == ["x", "w", "a", "b", "s"]


def test_an_intermediate_value_can_be_fetched():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  b = Identity(a)  y = Exp(b) }")
    program = lect_onnx.from_model(model)
    lect.apply_passes(program, ["dce"], fetch=["b"])
    assert lect.compile(program).run({"x": np.float32([1, 2])})["b"].tolist() == [-1, -2]


def test_inputs_that_are_not_tensors_are_refused():
    with pytest.raises(lect_onnx.UnsupportedError, match="the input 's': the type optional"):
        lect_onnx.from_model(
            parse("g (optional(float[2]) s) => (float y) { y = Constant<value_float = 1.0>() }")
        )
    with pytest.raises(lect_onnx.UnsupportedError, match="the input 'x': its rank is not stated"):
        lect_onnx.from_model(parse("g (float[] x) => (float[] y) { y = Neg(x) }"))


def test_the_backend_api():
    from lect_onnx import backend

    model = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert backend.prepare(model).run({"b": b, "a": a})["y"].tolist() == [4, 5]
    assert backend.run_model(model, [a, b], "reference")[0].tolist() == [4, 5]
    assert backend.run_node(model.graph.node[0], [a, b]).y.tolist() == [4, 5]
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(model)
    model.graph.node.append(onnx.helper.make_node("Mystery", ["y"], ["z"]))
    assert not backend.is_compatible(model)


def test_sequences_that_stay_inside_the_graph():
    model = parse(
        """g (float[n, 5] x) => (float[n, ?] y, float[?, n] z, int64 count)
        <int64 two = {2}, int64 last = {-1}, int64 first = {0}> {
            parts = SplitToSequence<axis = 1>(x, two)
            a = SequenceAt(parts, last)  e = SequenceErase(parts, first)
            i = SequenceInsert(e, x, last)  j = SequenceInsert(i, a)
            y = ConcatFromSequence<axis = 1>(j)  count = SequenceLength(j)
            columns = SplitToSequence<axis = -1, keepdims = 0>(x)  fewer = SequenceErase(columns)
            z = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)
        }"""
    )
    assert check(model, [floats(3, 5)]).host_ops == ()
