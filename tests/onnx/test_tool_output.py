"""Files as torch's exporter, and then ONNX Runtime's optimisers and quantisers, write them."""

import logging
import warnings

import numpy as np
import onnx
import onnx_runtime
import pytest

import lect

torch = pytest.importorskip("torch")
runtime = pytest.importorskip("onnxruntime")
nn = torch.nn

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tools")]


@pytest.fixture(autouse=True)
def quiet():
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        yield
    logging.disable(logging.NOTSET)


def exported(module, feed, axes, path):
    with warnings.catch_warnings(action="ignore"):
        arguments = tuple(map(torch.from_numpy, feed.values()))
        names = {"input_names": [*feed], "dynamic_axes": dict.fromkeys(feed, axes)}
        torch.onnx.export(module.eval(), arguments, path, dynamo=False, opset_version=17, **names)
    return path


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(
            nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.ReLU6(), nn.Conv2d(32, 32, 1)
        )
        self.head = nn.Sequential(
            nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


IMAGES = {"x": np.random.default_rng(0).standard_normal((4, 3, 32, 40), np.float32)}
TOKENS = {
    "ids": np.random.default_rng(0).integers(0, 99, (2, 11)),
    "mask": np.int64(np.tri(2, 11, 8)),
}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    return exported(Network(), IMAGES, {0: "n", 2: "h"}, tmp_path_factory.mktemp("m") / "f32.onnx")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "vocab_size": 99,
    }
    config = transformers.BertConfig(num_hidden_layers=2, attn_implementation="eager", **sizes)
    wrapper = nn.Module()
    wrapper.bert = transformers.BertModel(config, add_pooling_layer=False)
    wrapper.forward = lambda ids, mask: wrapper.bert(ids, mask).last_hidden_state
    return exported(wrapper, TOKENS, {0: "n", 1: "t"}, tmp_path_factory.mktemp("m") / "f32.onnx")


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def check(path, original, feed, ops, exact=False):
    """lect is as near to the original's result as ONNX Runtime is, and the file has those ops."""
    assert {*ops.split()} <= {node.op_type for node in onnx.load(path).graph.node}
    executable = lect.compile(lect.load(path))
    (ours,), (theirs,) = executable.run(feed).values(), onnx_runtime.run(path, feed)
    (wanted,) = onnx_runtime.run(original, feed)
    assert (
        distance(ours, theirs) < 1e-5
        if exact
        else distance(ours, wanted) < 1.3 * distance(theirs, wanted)
    )
    assert executable.host_ops == ()
    return executable


def optimized(path, target):
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return target


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize(
    ("form", "ops"),
    [
        ("QDQ", "DequantizeLinear Conv"),
        ("QOperator", "QLinearConv QLinearAdd QLinearAveragePool QGemm"),
    ],
)
def test_static_int8_runs_on_integer_kernels(network, form, ops, activations, tmp_path):
    from onnxruntime import quantization

    feeds = iter([IMAGES])
    quantization.quantize_static(
        network,
        tmp_path / "m.onnx",
        type("Reader", (), {"get_next": lambda _: next(feeds, None)})(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=activations == "QUInt8",
    )
    program = check(tmp_path / "m.onnx", network, IMAGES, ops).program
    names = [op.name for op in program]
    assert (names.count("nn.conv_integer"), names.count("integer.matmul")) == (3, 1)
    (pool,) = (op for op in program if op.name == "nn.max_pool_channels_last")
    assert pool.result.type.element_type.bits == 8


def test_the_runtime_s_own_optimiser(network, bert, tmp_path):
    check(optimized(network, tmp_path / "a.onnx"), network, IMAGES, "FusedConv", exact=True)
    check(
        optimized(bert, tmp_path / "b.onnx"),
        bert,
        TOKENS,
        "BiasGelu FusedMatMul",
        exact=True,
    )


def test_the_transformer_optimiser_and_dynamic_quantisation(bert, tmp_path):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(bert), "bert", 4, 64, opt_level=0).save_model_to_file(
        str(tmp_path / "a.onnx")
    )
    check(tmp_path / "a.onnx", bert, TOKENS, "SkipLayerNormalization BiasGelu", exact=True)
    quantize_dynamic(bert, tmp_path / "b.onnx")
    fused = optimized(tmp_path / "b.onnx", tmp_path / "c.onnx")
    check(fused, bert, TOKENS, "DynamicQuantizeMatMul MatMulIntegerToFloat")


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_weights_of_four_bits(bert, is_symmetric, tmp_path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    options = {
        "block_size": 32,
        "is_symmetric": is_symmetric,
        "op_types_to_quantize": ("MatMul", "Gather"),
    }
    quantizer = MatMulNBitsQuantizer(onnx.load(bert), **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(tmp_path / "m.onnx"))
    executable = check(
        tmp_path / "m.onnx", bert, TOKENS, "MatMulNBits GatherBlockQuantized", exact=True
    )
    assert sum(op.name == "integer.dequantize_matmul" for op in executable.program) == 12


def test_a_group_norm_and_a_padding_keep_the_channels_last(tmp_path):
    layers = (
        nn.Conv2d(3, 16, 3),
        nn.GroupNorm(4, 16),
        nn.ZeroPad2d((0, 1, 2, 0)),
        nn.Conv2d(16, 8, 3),
    )
    nn.init.normal_(layers[1].weight)
    nn.init.constant_(layers[0].bias, 30)  # A large mean must not drown the variance.
    path = exported(nn.Sequential(*layers), IMAGES, {0: "n", 2: "h"}, tmp_path / "m.onnx")
    names = [
        op.name for op in check(path, path, IMAGES, "InstanceNormalization Pad", exact=True).program
    ]
    assert (names.count("nn.transpose"), names.count("nn.pad")) == (1, 0)
