"""Converters that other plugins give through `lect_onnx_converters`."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import lect
import lect_nn_ops as nn
import lect_onnx
from lect_onnx import NodeInfo, OnnxValue

X = np.float32([-1, 0.5, 2])


def context(converters):
    return lect.IrContext([SimpleNamespace(lect_onnx_converters=lect.hookimpl(lambda: converters))])


def run(nodes, ctx, version=1, functions=""):
    imports = f'<ir_version: 10, opset_import: ["" : 18, "com.acme" : {version}]>'
    model = onnx.parser.parse_model(
        f"{imports} g (float[3] x) => (float[3] y) {{ {nodes} }} {functions}"
    )
    return lect.compile(lect_onnx.from_model(model, ctx=ctx), "reference").run({"x": X})["y"]


def test_a_dotted_domain_is_claimed_in_one_context_only():
    ctx = context({("com.acme", "Swish"): lambda x, *, beta=1.0: x * nn.sigmoid(beta * x)})
    node = "y = com.acme.Swish <beta = 2.0> (x)"
    np.testing.assert_allclose(run(node, ctx), X / (1 + np.exp(-2 * X)), rtol=1e-6)
    with pytest.raises(lect_onnx.UnsupportedError, match=r"com\.acme\.Swish"):
        run(node, None)
    with pytest.raises(lect_onnx.UnsupportedError, match="'gamma' is not supported"):
        run("y = com.acme.Swish <gamma = 2.0> (x)", ctx)


def test_a_converter_holds_from_its_opset_until_that_of_the_next():
    ctx = context({("com.acme", "Op", 2): nn.negative, ("com.acme", "Op", 4): lambda x: x + 1})
    results = [run("y = com.acme.Op (x)", ctx, version) for version in (2, 3, 4, 9)]
    np.testing.assert_array_equal(results, [-X, -X, X + 1, X + 1])
    with pytest.raises(lect_onnx.UnsupportedError):
        run("y = com.acme.Op (x)", ctx, 1)


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_a_plugin_replaces_a_standard_op(domain):
    ctx = context({(domain, "Softmax"): lambda x: 2 * x})
    np.testing.assert_array_equal(run("y = Softmax (x)", ctx), 2 * X)


def test_a_converter_comes_before_the_function_that_the_model_carries():
    function = '<domain: "com.acme", opset_import: ["" : 18]> Op (a) => (b) { b = Abs (a) }'
    for ctx, expected in (None, abs(X)), (context({("com.acme", "Op"): nn.negative}), -X):
        np.testing.assert_array_equal(run("y = com.acme.Op (x)", ctx, 1, function), expected)


def test_an_op_with_a_standard_name_is_not_folded_as_the_standard_op():
    def add(a: OnnxValue, b: OnnxValue, *, node: NodeInfo):
        return np.full(3, a.constant * b.constant * node.opset, np.float32)

    nodes = "c = Constant <value_int = 5> () y = com.acme.Add (c, c)"
    assert run(nodes, context({("com.acme", "Add"): add}), 2).tolist() == [50] * 3


@pytest.mark.parametrize("entry", [{"Swish": abs}, {("a", "B", "1"): abs}, {("a", "B"): 3}])
def test_a_wrong_entry_leaves_its_plugin_out(entry):
    with pytest.warns(lect.PluginWarning, match=r"must map \(domain, op\)"):
        np.testing.assert_array_equal(run("y = Neg (x)", context(entry)), -X)
