"""The quantised ops where ONNX's node cases stop: stored weights, varying sizes, fewer plugins."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import lect
import lect_cpu.plugin
import lect_nn_ops.plugin
import lect_onnx
from lect_onnx import backend

from .text_models import floats, oracle, parse


@pytest.fixture(scope="module")
def without_integer():
    return lect.IrContext(plugins=[lect_nn_ops.plugin, lect_cpu.plugin], autoload=False)


def integers(dtype, *shape, most=None):
    limits = ml_dtypes.iinfo(dtype)
    low, high = (limits.min, limits.max) if most is None else (max(limits.min, -most), most)
    return np.random.default_rng([1, *shape]).integers(low, high + 1, shape).astype(dtype)


def with_weights(text, opset=21, **weights):
    model = parse(text, opset)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def steps(*shape):
    return np.abs(floats(*shape)) / 50 + np.float32(0.01)


# ONNX Runtime's sums of byte products saturate on CPUs without VNNI, unless weights have 7 bits.
MODELS = {
    "dynamic_product": (
        with_weights(
            """g (float[b, n, 24] x) => (int32[b, n, 10] y) {
                q, scale, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, zero, z) }""",
            w=integers(np.int8, 24, 10, most=63),
            z=integers(np.int8, 10, most=5),
        ),
        floats(2, 5, 24),
    ),
    "vector_product": (
        with_weights(
            "g (uint8[9] x) => (int32[4] y) { y = MatMulInteger(x, w, z) }",
            w=integers(np.uint8, 9, 4),
            z=np.uint8(7),
        ),
        integers(np.uint8, 9),
    ),
    "by_axis_and_back": (
        with_weights(
            """g (float[n, 3, 4] x) => (float[n, 3, 4] y) {
                q = QuantizeLinear(x, s, z)  y = DequantizeLinear<axis = -2>(q, s, z) }""",
            s=steps(3),
            z=integers(np.int8, 3),
        ),
        floats(5, 3, 4),
    ),
    "ragged_blocks": (
        with_weights(
            """g (float[3, 10] x) => (float[3, 10] y) {
                q = QuantizeLinear<block_size = 4>(x, s, z)
                y = DequantizeLinear<block_size = 4>(q, s, z) }""",
            s=steps(3, 3),
            z=integers(np.uint8, 3, 3),
        ),
        floats(3, 10),
    ),
    "product_by_column": (
        with_weights(
            """g (uint8[n, 12] x) => (uint8[n, 6] y) {
                y = QLinearMatMul(x, s, z, w, ws, wz, ys, z) }""",
            s=np.float32(0.02),
            z=np.uint8(120),
            ys=np.float32(0.07),
            w=integers(np.uint8, 12, 6),
            ws=steps(6),
            wz=integers(np.uint8, 6),
        ),
        integers(np.uint8, 7, 12),
    ),
    "convolution_by_filter": (
        with_weights(
            """g (uint8[1, 4, n, 6] x) => (uint8[1, 6, ?, ?] y) {
                y = QLinearConv<group = 2, pads = [1, 0, 1, 1], strides = [1, 2]>
                    (x, s, z, w, ws, wz, ys, z, bias) }""",
            s=np.float32(0.02),
            z=np.uint8(120),
            ys=np.float32(0.07),
            w=integers(np.int8, 6, 2, 3, 3, most=63),
            ws=steps(6),
            wz=np.zeros(6, np.int8),
            bias=integers(np.int32, 6, most=900),
        ),
        integers(np.uint8, 1, 4, 5, 6),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_bytes_work_with_and_without_the_integer_plugin(name, without_integer):
    model, x = MODELS[name]
    (expected,) = oracle(model).run(None, {"x": x})
    for ctx in lect.IrContext.instance(), without_integer:
        executable = lect.compile(lect_onnx.from_model(model, ctx=ctx), target="cpu")
        np.testing.assert_array_equal(executable(x), expected, strict=True)
        assert executable.host_ops == ()


def test_products_become_those_of_the_integer_dialect():
    names = {op.name for op in lect_onnx.from_model(MODELS["dynamic_product"][0])}
    assert {"integer.quantize", "integer.matmul"} <= names


def dequantizing(weights):
    text = "g (float s) => (float[?, ?] y) { y = DequantizeLinear(w, s) }"
    return with_weights(text, 28, w=weights)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn", "float6_e3m2fn"])
def test_packed_weights_of_an_odd_count(tmp_path, name, external):
    weights = integers(np.int8, 131, 127, most=7).astype(getattr(ml_dtypes, name))
    onnx.save(dequantizing(weights), tmp_path / "model.onnx", save_as_external_data=external)
    result = lect.compile(lect.load(tmp_path / "model.onnx"))(np.float32(0.5))
    np.testing.assert_array_equal(result, weights.astype(np.float32) / 2, strict=True)


def test_narrow_integers_name_the_plugin_that_they_need(without_integer):
    with pytest.raises(lect_onnx.UnsupportedError, match="int4 needs the plugin lect-integer"):
        lect_onnx.from_model(dequantizing(integers(ml_dtypes.int4, 2, 2)), ctx=without_integer)


def test_narrow_integers_are_bytes_to_lect_and_their_own_dtype_to_the_backend():
    model = parse("g (int4[3] x) => (uint4[3] y) { y = Cast<to = 21>(x) }", 21)
    x = np.int8([-8, -1, 7])
    result = lect.compile(lect_onnx.from_model(model))(x)
    np.testing.assert_array_equal(result, np.uint8([8, 15, 7]), strict=True)
    (y,) = backend.prepare(model).run({"x": x.astype(ml_dtypes.int4)})
    assert y.dtype == ml_dtypes.uint4 and y.astype(int).tolist() == [8, 15, 7]


def test_a_scale_of_the_wrong_shape_is_refused():
    model = with_weights("g (float[2, 3] x) => (uint8[2, 3] y) { y = QuantizeLinear(x, s) }")
    model.graph.initializer.append(numpy_helper.from_array(steps(2), "s"))
    with pytest.raises(lect.LectError, match=r"must have the shape \[3\], not \[2\]"):
        lect_onnx.from_model(model)


def unpacking(format, size, elements):
    node = f'DequantizePacked<format = "gguf:{format}", shape = [3, {elements}]>'
    return parse(f"g (uint8[{3 * size}] x) => (float[3, {elements}] y) {{ y = {node}(x) }}", 29)


@pytest.mark.parametrize(
    ("format", "size"),
    [
        *[("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24), ("q8_0", 34), ("q8_1", 36)],
        *[("iq4_nl", 18), ("mxfp4", 17)],
        *[("q2_k", 84), ("q3_k", 110), ("q4_k", 144), ("q5_k", 176), ("q6_k", 210)],
    ],
)
def test_the_block_formats_of_gguf(format, size):
    model = unpacking(format, size, 256 if format.endswith("k") else 32)
    x = integers(np.uint8, 3 * size)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    actual = lect.compile(lect_onnx.from_model(model), target="cpu")(x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_packed_weights_become_a_constant_of_blocks():
    node = 'DequantizePacked<format = "gguf:q4_0", shape = [512, 512]>'
    model = parse(f"g () => (float[512, 512] y) {{ y = {node}(x) }}", 29)
    model.graph.initializer.append(numpy_helper.from_array(integers(np.uint8, 512 * 16 * 18), "x"))
    program = lect_onnx.from_model(model)
    lect.apply_passes(program, "canonicalize")
    constant, decoding, _ = program.main.block
    assert str(constant.result.type) == "tensor<512x16x!gguf.q4_0>"
    assert decoding.name == "nn.decode_blocks"


def test_other_block_formats_and_wrong_lengths_are_refused():
    with pytest.raises(lect_onnx.UnsupportedError, match="'gguf:iq1_s' is not supported"):
        lect_onnx.from_model(unpacking("iq1_s", 50, 256))
    with pytest.raises(lect.LectError, match="a vector of 54 uint8"):
        lect_onnx.from_model(unpacking("q4_0", 19, 32))
