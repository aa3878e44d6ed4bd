"""Network layers against ONNX Runtime, in forms that ONNX's own cases leave out.

Those cases feed scales and shapes as inputs, and have small, fixed sizes. Here the parameters are
constants, as in real models, and a size that is given as a name is dynamic.
"""

import numpy as np
import onnx
import onnx_runtime
import pytest
from onnx import helper, numpy_helper

import lect
import lect_onnx

SIZES = {"n": 2, "h": 9, "w": 22, "t": 5}


def weight(*shape, spread=0.3):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) * spread


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def layer(op, *operands, opset=21, outputs=1, **attributes):
    """A model of one node. An operand is the shape of an input, a constant, or None."""
    names = ["" if operand is None else f"x{k}" for k, operand in enumerate(operands)]
    pairs = list(zip(names, operands, strict=True))
    results = [f"y{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)
            for n, s in pairs
            if type(s) is list
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(a, n) for n, a in pairs if isinstance(a, np.ndarray)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    words = [str(v) for v in attributes.values() if isinstance(v, str)]
    return pytest.param(model, id="-".join([op, str(opset), *words]))


def recurrent(op, width, *states, direction="forward", steps="t", **attributes):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * width, 1 + (direction == "bidirectional")
    weights = (
        weight(count, gates, 7),
        weight(count, gates, width, spread=0.1),
        weight(count, 2 * gates),
    )
    attributes |= {"direction": direction, "hidden_size": width, "outputs": 2 + (op == "LSTM")}
    return layer(op, [steps, "n", 7], *weights, *states, **attributes)


def resize(scales=None, sizes=None, coordinates="half_pixel", roi=None, **attributes):
    attributes["coordinate_transformation_mode"] = coordinates
    return layer("Resize", IMAGE, roi, scales, sizes, **attributes)


IMAGE = ["n", 4, "h", "w"]
LENGTHS = np.array([3, 5], np.int32)
BOXES = floats([1, 2, 15, 7.5], [-4, -3, 30, 12], [3, 3, 3.2, 3.1], [-200, 1, 400, 8])
LAYERS = [
    layer(
        "Conv", IMAGE, weight(6, 2, 3, 4), weight(6), group=2, strides=[2, 3], auto_pad="SAME_UPPER"
    ),
    layer("Conv", IMAGE, weight(6, 4, 2, 2), auto_pad="SAME_LOWER"),
    layer("ConvTranspose", IMAGE, weight(4, 3, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER"),
    layer(
        "ConvTranspose",
        ["n", 4, "w"],
        weight(4, 1, 3),
        weight(4),
        group=4,
        strides=[2],
        pads=[1, 1],
        output_padding=[1],
    ),
    layer("ConvTranspose", [1, 4, 5], weight(4, 2, 3), weight(2), strides=[3], output_shape=[16]),
    layer(
        "DeformConv",
        [1, 4, 5, 6],
        weight(6, 2, 2, 3),
        [1, 24, 4, 4],
        weight(6),
        [1, 12, 4, 4],
        group=2,
        offset_group=2,
    ),
    layer("Col2Im", ["n", 12, 18], ints(5, 6), ints(2, 3), strides=[2, 1], pads=[1, 1, 0, 1]),
    layer("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    layer(
        "MaxPool",
        IMAGE,
        kernel_shape=[2, 3],
        strides=[2, 2],
        ceil_mode=1,
        storage_order=1,
        outputs=2,
    ),
    layer("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    layer(
        "AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
    ),
    layer("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, p=3),
    layer("BatchNormalization", ["n", 3, 2], *[abs(weight(3, 2))] * 4, spatial=0, opset=7),
    layer("GroupNormalization", IMAGE, weight(4), weight(4), num_groups=2),
    layer("LRN", IMAGE, size=3, alpha=0.5),
    layer("LogSoftmax", IMAGE, axis=2, opset=11),
    layer("Hardmax", IMAGE, axis=2, opset=11),
    layer("Einsum", ["n", 3, 3, "t"], ["t", 4], ["n", 4], equation="...iik,kj,...j->...ji"),
    resize(floats(1, 1, 2, 3), coordinates="asymmetric", nearest_mode="floor"),
    resize(floats(1, 1, 2, 3), coordinates="asymmetric", nearest_mode="round_prefer_ceil"),
    resize(floats(1, 1, 2, 3), nearest_mode="round_prefer_floor"),
    resize(floats(1, 1, 0.7, 1.3), mode="linear"),
    resize(floats(2.5, 0.4), axes=[3, 2], mode="linear", antialias=1),
    resize(sizes=ints(14, 5), axes=[2, 3], mode="cubic", coordinates="align_corners"),
    resize(sizes=ints(6, 6), axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_smaller"),
    layer("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10),
    layer("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    layer("GridSample", IMAGE, ["n", 3, "t", 2], mode="bilinear", opset=16),
    layer("GridSample", IMAGE, ["n", 3, "t", 2], mode="cubic", padding_mode="reflection"),
    layer(
        "GridSample",
        IMAGE,
        ["n", 3, "t", 2],
        mode="nearest",
        padding_mode="border",
        align_corners=1,
    ),
    layer("AffineGrid", [2, 2, 3], ints(2, 1, 4, 5)),
    layer("RoiAlign", IMAGE, BOXES, ints(0, 1, 1, 0), output_height=2, output_width=3),
    layer("RoiAlign", IMAGE, BOXES, ints(0, 1, 1, 0), sampling_ratio=2, mode="max", opset=10),
    layer("NonMaxSuppression", ["n", "w", 4], ["n", 3, "w"], ints(5), floats(0.1), floats(-0.5)),
    layer("STFT", ["n", "w", 1], np.array(3), weight(8), np.array(8)),
    layer("DFT", ["n", "w", 2], np.array(12), inverse=1, opset=17),
    layer("Attention", ["n", 4, "t", 8], ["n", 2, "h", 8], ["n", 2, "h", 8], ["t", "h"], opset=23),
    recurrent("RNN", 150, LENGTHS, [2, "n", 150], direction="bidirectional"),
    recurrent("GRU", 70, LENGTHS, [1, "n", 70], direction="reverse"),
    recurrent("GRU", 5, direction="bidirectional", linear_before_reset=1),
    recurrent("LSTM", 64, direction="bidirectional"),
    recurrent("LSTM", 37, LENGTHS, [1, "n", 37], [1, "n", 37], weight(1, 111), clip=0.7),
    recurrent(
        "LSTM",
        3,
        input_forget=1,
        activations=["HardSigmoid", "Softsign", "Tanh"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    recurrent("RNN", 3, direction="bidirectional", activations=["Relu", "Tanh"]),
]


def random_inputs(model):
    random = np.random.default_rng(0)
    return {
        value.name: random.standard_normal(
            [SIZES.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim],
            np.float32,
        )
        for value in model.graph.input
    }


def assert_agree(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("model", LAYERS)
@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_layer_agrees_with_onnx_runtime(model, target):
    inputs = random_inputs(model)
    outputs = lect.compile(lect_onnx.from_model(model), target).run(inputs)
    assert_agree(outputs.values(), onnx_runtime.run(model, inputs))


@pytest.mark.parametrize(
    ("mask", "attributes"),
    [
        (None, {"is_causal": 1}),
        (weight(9, 12), {"is_causal": 1}),
        ((weight(9, 12) > -0.2) & (np.arange(12) < 9), {}),
    ],
)
def test_hidden_keys_have_no_effect_on_fused_attention(mask, attributes):
    shapes = [1, 2, 9, 8], [1, 2, 12, 8], [1, 2, 12, 8]
    (model,) = layer("Attention", *shapes, mask, opset=23, **attributes).values
    inputs, program = random_inputs(model), lect_onnx.from_model(model)
    expected = onnx_runtime.run(model, inputs)
    inputs["x1"][:, :, 9:] = floats(np.nan, np.inf, -np.inf)[:, None]
    assert_agree(lect.compile(program, "cpu").run(inputs).values(), expected)
    lect.apply_passes(program, ["canonicalize", "optimize"])
    assert "nn.attention" in [op.name for op in program]


@pytest.mark.parametrize("model", LAYERS)
def test_a_layer_keeps_its_meaning_through_export(model, tmp_path):
    inputs = random_inputs(model)
    lect.save(lect_onnx.from_model(model), tmp_path / "out.onnx")
    assert_agree(onnx_runtime.run(tmp_path / "out.onnx", inputs), onnx_runtime.run(model, inputs))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer("Conv", IMAGE, weight(6, 4, 3, 3), auto_pad="SAME"), "no auto_pad 'SAME'"),
        (layer("Conv", IMAGE, weight(6, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape"),
        (layer("Gemm", [1, 3], weight(3, 4), weight(2, 4)), "cannot broadcast"),
        (layer("Einsum", IMAGE, equation="abc->a"), "does not fit 4 axes"),
        (resize(floats(1, 1, 0, 2)), "must be positive"),
        (resize(floats(2, 2)), "needs 4 scales"),
        (resize(), "needs scales or sizes"),
        (recurrent("RNN", 3, activations=["Swish"]), "no activation 'swish'"),
    ],
)
def test_a_wrong_layer_is_refused(case, message):
    with pytest.raises(lect.LectError, match=message):
        lect_onnx.from_model(*case.values)
