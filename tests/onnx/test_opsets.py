"""Every version of an op, from opset 7 on. ONNX's node cases try little but the newest."""

import inspect
import re

import numpy as np
import onnx
import pytest

import lect
import lect_onnx
from lect_onnx.importing.registry import OLDEST_OPSET, Converters, own_converters

from .text_models import check, floats, oracle, parse

TYPE_NAMES = {
    "float16": "float16",
    "float32": "float",
    "float64": "double",
    "int32": "int32",
    "int64": "int64",
}


def test_converters_take_all_that_each_version_of_their_op_has():
    missing, converters = set(), Converters(lect.IrContext.instance())
    for op in {op for _, op, _ in own_converters()}:
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            if not onnx.defs.has(op, opset):
                continue
            schema, found = onnx.defs.get_schema(op, opset), converters.find("", op, opset)
            if found is None:
                missing.add(f"{op}-{schema.since_version}")
                continue
            parameters = inspect.signature(found.function).parameters
            kinds = [parameter.kind.name for parameter in parameters.values()]
            names = [] if "VAR_KEYWORD" in kinds else schema.attributes.keys() - parameters.keys()
            if "VAR_POSITIONAL" not in kinds:
                inputs = schema.inputs[kinds.count("POSITIONAL_OR_KEYWORD") :]
                names = [*names, *(input.name for input in inputs)]
            missing |= {f"{op}-{schema.since_version}: {name}" for name in names}
    assert not {name for name in missing if not re.fullmatch(r"Constant-.*: value_strings?", name)}


def compare(text, opset, *calls, rtol=1e-5):
    """With ONNX Runtime, on both targets. The calls give the inputs in order."""
    check(parse(text, opset), *calls, rtol=rtol)


IMAGE = np.arange(50, dtype=np.float32).reshape(1, 1, 5, 10)
SCALES = [np.float32([1, 1, *pair]) for pair in [(0.6, 0.7), (1.5, 0.3), (1, 2.5), (1.1, 1.05)]]


@pytest.mark.parametrize("mode", ["nearest", pytest.param("linear", marks=pytest.mark.slow)])
def test_resize_10_with_fed_and_constant_scales(mode):
    body = f'(float[1, 1, a, b] y) {{}} {{{{ y = Resize<mode = "{mode}">(x, s) }}}}'
    calls = [(IMAGE, scales) for scales in SCALES]
    compare("g (float[1, 1, h, w] x, float[4] s) => " + body.format(""), 10, *calls)
    for scales in SCALES[0], SCALES[-1]:
        constant = f"<float[4] s = {{{', '.join(map(str, scales))}}}>"
        compare("g (float[1, 1, h, w] x) => " + body.format(constant), 10, [IMAGE])


@pytest.mark.parametrize(
    "rounding", ["floor", pytest.param("round_prefer_ceil", marks=pytest.mark.slow)]
)
def test_resize_with_tf_half_pixel_for_nn(rounding):
    text = f"""g (float[1, 1, h, w] x, float[0] roi, float[4] s) => (float[1, 1, a, b] y) {{
        y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
                   nearest_mode = "{rounding}">(x, roi, s) }}"""
    compare(text, 11, *[(IMAGE, np.float32([]), scales) for scales in SCALES])


@pytest.mark.parametrize(
    ("opset", "node"),
    [(7, "Clip(x)"), (10, "Clip<min = 0.0>(x)"), (10, "Clip<max = 2.0>(x)"), (13, "Clip(x)")],
)
def test_the_bounds_of_clip_are_finite_by_default(opset, node):
    x = np.float32([np.inf, -np.inf, np.nan, 3])
    compare(f"g (float[4] x) => (float[4] y) {{ y = {node} }}", opset, [x])


@pytest.mark.parametrize(
    ("opset", "op"),
    [
        (12, "MaxPool<"),
        (18, "LpPool<"),
        (18, "AveragePool<"),
        (18, "AveragePool<count_include_pad = 1, "),
        (19, "AveragePool<count_include_pad = 1, "),
    ],
)
def test_a_pool_window_longer_than_its_input(opset, op):
    body = f"(float[1, 2, a] y) {{ y = {op}kernel_shape = [5], strides = [3], pads = [1, 0]>(x) }}"
    compare(f"g (float[1, 2, n] x) => {body}", opset, *[[floats(1, 2, n)] for n in range(1, 9)])
    compare(f"g (float[1, 2, 3] x) => {body}", opset, [floats(1, 2, 3)])


def chain(*nodes):
    body = " ".join(f"p{k + 1} = {node.replace('$', f'p{k}')}" for k, node in enumerate(nodes))
    weights = "<float[1, 1, 3] w = {1, 2, 3}, int64[6] ends = {0, 0, 0, 0, 0, 3}>"
    return f"g (float[1, 1, n] p0) => (float[1, 1, m] p{len(nodes)}) {weights} {{ {body} }}"


HALVE = "MaxPool<kernel_shape = [2], strides = [2]>($)"
OVERLAP = "MaxPool<kernel_shape = [3], strides = [2]>($)"
WIDE = "AveragePool<kernel_shape = [7], strides = [3], pads = [1, 0]>($)"


@pytest.mark.slow
def test_the_sizes_of_a_chain_of_pools_stay_short():
    text, n = chain(*[HALVE] * 8), lect.sizes.symbol("n")
    size = lect_onnx.from_model(parse(text)).outputs["p8"].type.shape[2]
    assert size == lect.sizes.maximum(n // 256, lect.sizes.minimum(n, 1))
    compare(text, 18, *[[floats(1, 1, n)] for n in (1, 5, 600)])
    assert lect.compile(lect_onnx.from_model(parse(text)))(floats(1, 1, 0)).shape == (1, 1, 0)


def test_a_later_pool_may_give_nothing():
    compare(chain(HALVE, OVERLAP), 18, *[[floats(1, 1, n)] for n in range(1, 12)])


@pytest.mark.parametrize(
    "nodes",
    [
        [OVERLAP, OVERLAP, OVERLAP],
        [HALVE, WIDE, HALVE],
        [HALVE, "Conv<strides = [2], pads = [1, 1]>($, w)", OVERLAP, "Pad($, ends)", HALVE],
        [HALVE, "Concat<axis = 2>($, $, $, $, $)", HALVE, OVERLAP],
        [HALVE, "Concat<axis = 2>($, p0)", WIDE, HALVE],
        ['Conv<strides = [3], auto_pad = "SAME_UPPER">($, w)', HALVE, OVERLAP],
    ],
)
def test_chained_pools_have_the_sizes_of_onnx_runtime(nodes):
    model = parse(chain(*nodes))
    session, compared = oracle(model), 0
    executable = lect.compile(lect_onnx.from_model(model), "reference")
    for n in range(1, 48):
        try:
            (expected,) = session.run(None, {"p0": floats(1, 1, n)})
        except Exception:  # It refuses an empty input, and a negative size.
            continue
        np.testing.assert_allclose(executable(floats(1, 1, n)), expected, atol=1e-5, strict=True)
        compared += 1
    assert compared > 30


def test_an_overhang_is_not_counted_however_wide_the_padding():
    node = "AveragePool<kernel_shape = [{0}, {0}], strides = [{0}, {0}], pads = [{1}, {1}, 0, 0]"
    node = node.format(10**6, 10**5) + ", count_include_pad = 1>(x)"
    model = parse(f"g (float[1, 1, n, 3] x) => (y) {{ y = {node} }}", 19)
    y = lect.compile(lect_onnx.from_model(model))(np.ones((1, 1, 2, 3), "f"))
    np.testing.assert_allclose(y, [[[[6 / 100_002 / 100_003]]]], rtol=1e-6)


@pytest.mark.parametrize(
    "node",
    [
        'MaxPool<kernel_shape = [3], strides = [3], auto_pad = "VALID", ceil_mode = 1>(x)',
        'ConvTranspose<strides = [3], auto_pad = "SAME_UPPER">(x, w)',
    ],
)
def test_automatic_padding_where_the_spec_and_its_shape_inference_differ(node):
    text = f"g (float[1, 1, 5] x) => (y) <float[1, 1, 2] w = {{1, 2}}> {{ y = {node} }}"
    compare(text, 18, [floats(1, 1, 5)])


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.float16([-1, 2]), np.int64([2049, 3])),
        (np.float16([-1, 1000]), np.float32([2049, 1.3337])),
        (np.float32([-1, 2]), np.int32([2**24 + 1, 3])),
        (np.float32([-1, 1e10]), np.float64([2**24 + 1, 3.3337])),
    ],
)
def test_pow_does_not_round_its_exponent(base, exponent):
    b, e = (TYPE_NAMES[array.dtype.name] for array in (base, exponent))
    body, constant = "{ y = Pow(x, n) }", f"<{e}[2] n = {{{exponent[0]}, {exponent[1]}}}>"
    compare(f"g ({b}[2] x, {e}[2] n) => (y) {body}", 15, [base, exponent], rtol=2e-7)
    compare(f"g ({b}[2] x) => (y) {constant} {body}", 15, [base], rtol=2e-7)


@pytest.mark.parametrize(
    ("node", "x"),
    [
        ("Gemm<alpha = 1e-8>(x, x)", 300),
        ("Mean(x, x)", 60000),
        ("ThresholdedRelu<alpha = 0.3>(x)", 0.3),
        ("Shrink<lambd = 0.3, bias = 0.3>(x)", 0.3),
    ],
)
def test_attributes_and_partial_results_are_not_rounded_to_f16(node, x):
    text = f"g (float16[1, 1] x) => (y) {{ y = {node} }}"
    x = np.float16([[x]])
    (wide,) = oracle(parse(text.replace("float16", "float"))).run(None, {"x": x.astype("f")})
    for target in "reference", "cpu":
        y = lect.compile(lect_onnx.from_model(parse(text)), target)(x)
        np.testing.assert_array_equal(y, wide.astype(np.float16), strict=True)


def test_a_scale_is_not_rounded_to_the_output_type():
    text = "g (int8[100] q, float s) => (y) { y = DequantizeLinear<output_dtype = 10>(q, s) }"
    compare(text, 23, [np.arange(100, dtype=np.int8), np.float32(0.3337)])


def test_the_length_of_a_range_is_computed_in_f64():
    text = "g (float a, float b, float c) => (y) { y = Range(a, b, c) }"
    compare(text, 11, np.float32([0, 0.3, 0.1]), np.float32([0, 2.1, 0.3]))
