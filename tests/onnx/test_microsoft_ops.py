"""Single nodes of `com.microsoft`, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import lect_onnx

from .free_models import RANDOM, agrees, floats


class Fixed:
    """An operand that is an initializer."""

    def __init__(self, value):
        self.array = floats(*value) if isinstance(value, tuple) else np.asarray(value)


def check(op, *operands, outputs=("y",), atol=2e-5, domain="com.microsoft", **attributes):
    """An operand is None, a `Fixed`, an array, or a shape of random floats."""
    names = [f"x{k}" * (x is not None) for k, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    feed = {name: Fixed(x).array for name, x in given.items() if not isinstance(x, Fixed)}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [onnx.numpy_helper.from_array(x.array, n) for n, x in given.items() if n not in feed],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return agrees(helper.make_model(graph, opset_imports=opsets, ir_version=10), feed, atol=atol)


def levels(*shape, dtype=np.uint8, top=256):
    return RANDOM.integers(0, top, shape).astype(dtype)


def quantized(*shape, scale=0.02, zero=120):
    return levels(*shape), Fixed(np.float32(scale)), Fixed(np.uint8(zero))


def case(op, *operands, **options):
    return pytest.param(op, operands, options, id=op)


I32, X, SUMS = np.int32, (2, 5, 16), ("y", "", "", "sum")
RESULT = Fixed(np.float32(0.03)), Fixed(np.uint8(110))
SIGNED, SCALES = Fixed(levels(16, 48, top=64).astype(np.int8) - 32), Fixed(abs(floats(48)) / 99)
QKV = Fixed(floats(16, 48) / 4), Fixed((48,))
MASK = I32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
ANGLES = Fixed((12, 4)), Fixed((12, 4))
CACHES = ("y", "keys", "values")
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": CACHES}


def grouped(batch, count, past, *rest):
    return (
        (batch, count, 64),
        *[(batch, count, 32)] * 2,
        *[(batch, 2, past, 16)] * 2,
        *map(I32, rest),
    )


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        case("Gelu", X),
        case("BiasGelu", X, (16,)),
        case("FastGelu", X, (16,)),
        case("QuickGelu", X, alpha=1.5),
        case("FusedMatMul", (4, 2, 3), (2, 5, 4), transA=1, transBatchA=1, transB=1, alpha=0.5),
        case(
            "FusedGemm",
            (3, 4),
            (5, 4),
            (5,),
            transB=1,
            activation="LeakyRelu",
            activation_alpha=0.3,
        ),
        case(
            "FusedConv",
            (1, 2, 5, 5),
            (3, 2, 3, 3),
            (3,),
            (1, 3, 3, 3),
            activation="Clip",
            activation_params=[-0.5, 1.0],
        ),
        case("SimplifiedLayerNormalization", X, (16,), domain="", epsilon=0.1),
        case("SkipLayerNormalization", X, (1, 5, 16), (16,), (16,), (16,), outputs=SUMS),
        case("SkipSimplifiedLayerNormalization", X, X, (16,), (16,), outputs=SUMS, epsilon=0.1),
        case(
            "EmbedLayerNormalization",
            MASK * 3,
            MASK,
            (7, 8),
            (9, 8),
            (2, 8),
            (8,),
            (8,),
            MASK[:1].repeat(2, 0),
            outputs=("y", "lengths", "sum"),
        ),
        case("Attention", X, *QKV, MASK, num_heads=2),
        case("Attention", X, *QKV, I32([3, 5]), num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
        case("Attention", X, *QKV, I32([4, 5, 1, 0]), None, (1, 2, 5, 5), num_heads=2, scale=0.1),
        case(
            "Attention",
            X,
            *QKV,
            None,
            (2, 2, 2, 3, 8),
            num_heads=2,
            unidirectional=1,
            outputs=("y", "present"),
        ),
        case("MultiHeadAttention", (2, 3, 16), X, X, (48,), MASK, num_heads=4),
        case("MultiHeadAttention", X, (2, 4, 7, 4), (2, 4, 7, 4), num_heads=4),
        case(
            "MultiHeadAttention",
            X,
            X,
            X,
            None,
            None,
            (2, 1, 5, 8),
            *[(2, 2, 3, 8)] * 2,
            num_heads=2,
            unidirectional=1,
            outputs=CACHES,
        ),
        case("RotaryEmbedding", X, np.int64([3]), *ANGLES),
        case(
            "RotaryEmbedding",
            (2, 3, 5, 12),
            np.int64(MASK * 7),
            *ANGLES,
            interleaved=1,
            num_heads=3,
            rotary_embedding_dim=8,
        ),
        case("GroupQueryAttention", *grouped(2, 5, 0, [4, 4], 5), softcap=2.0, **GROUPS),
        case("GroupQueryAttention", *grouped(1, 3, 4, [6], 7), local_window_size=3, **GROUPS),
        case(
            "GroupQueryAttention",
            *grouped(2, 1, 9, [6, 3], 7),
            *[Fixed((12, 8))] * 2,
            do_rotary=1,
            **GROUPS,
        ),
        case(
            "GroupQueryAttention",
            (1, 4, 128),
            *[None] * 4,
            I32([3]),
            I32(4),
            *[Fixed((12, 8))] * 2,
            do_rotary=1,
            rotary_interleaved=1,
            **GROUPS,
        ),
        case(
            "MatMulNBits",
            (3, 64),
            Fixed(levels(6, 2, 16)),
            Fixed((12,)),
            K=64,
            N=6,
            block_size=32,
            atol=1e-4,
        ),
        case(
            "MatMulNBits",
            (2, 1, 40),
            Fixed(levels(6, 3, 8)),
            Fixed((6, 3)),
            Fixed(levels(6, 2)),
            None,
            (6,),
            K=40,
            N=6,
            block_size=16,
            atol=1e-4,
        ),
        case(
            "MatMulNBits",
            (3, 32),
            Fixed(levels(6, 2, 8)),
            Fixed((6, 2)),
            Fixed((6, 2)),
            K=32,
            N=6,
            block_size=16,
            atol=1e-4,
        ),
        case(
            "MatMulNBits",
            (3, 32),
            Fixed(levels(6, 2, 4)),
            Fixed((6, 2)),
            K=32,
            N=6,
            block_size=16,
            bits=2,
        ),
        case(
            "GatherBlockQuantized",
            Fixed(levels(7, 24)),
            np.int64([[6, 0]]),
            Fixed((7, 3)),
            Fixed(levels(7, 2)),
            block_size=16,
        ),
        case(
            "GatherBlockQuantized",
            Fixed(levels(7, 32)),
            np.int64([3]),
            Fixed((7, 2)),
            block_size=16,
            bits=8,
        ),
        case("DynamicQuantizeMatMul", X, SIGNED, SCALES, None, (48,)),
        case(
            "MatMulIntegerToFloat",
            levels(*X),
            SIGNED,
            np.float32(0.1),
            SCALES,
            np.uint8(7),
            None,
            (48,),
        ),
        case(
            "QAttention",
            levels(*X),
            SIGNED,
            (48,),
            np.float32(0.002),
            SCALES,
            MASK,
            np.uint8(128),
            num_heads=2,
        ),
        case(
            "QGemm",
            *quantized(3, 16),
            SIGNED,
            SCALES,
            Fixed(np.zeros(48, np.int8)),
            levels(48, dtype=I32),
            alpha=0.5,
        ),
        case(
            "QGemm",
            *quantized(16, 3),
            *quantized(5, 16, scale=0.002),
            None,
            *RESULT,
            transA=1,
            transB=1,
            atol=1,
        ),
        case("QLinearAdd", *quantized(*X), *quantized(16, scale=0.01), *RESULT, atol=1),
        case("QLinearMul", *quantized(*X), *quantized(*X), *RESULT, atol=1),
        case("QLinearWhere", MASK > 0, *quantized(2, 5), *quantized(5, zero=3), *RESULT, atol=1),
        case("QLinearConcat", *RESULT, *quantized(2, 3), *quantized(2, 4, zero=9), axis=1, atol=1),
        case("QLinearSigmoid", *quantized(*X), *RESULT, atol=1),
        case("QLinearLeakyRelu", *quantized(*X), *RESULT, alpha=0.2, atol=1),
        case(
            "QLinearSoftmax",
            *quantized(*X),
            Fixed(np.float32(1 / 256)),
            Fixed(np.uint8(0)),
            opset=13,
            axis=1,
            atol=1,
        ),
        case("QLinearGlobalAveragePool", *quantized(2, 3, 4, 5), *RESULT, channels_last=1, atol=1),
        case(
            "QLinearAveragePool",
            *quantized(1, 2, 6, 6),
            *RESULT,
            kernel_shape=[3, 2],
            pads=[1] * 4,
            atol=1,
        ),
        case(
            "QLinearConv",
            *quantized(1, 5, 5, 4),
            *quantized(3, 4, 2, 2, scale=0.003),
            *RESULT,
            channels_last=1,
            atol=1,
        ),
    ],
)
def test_a_node(op, operands, options):
    assert check(op, *operands, **options).host_ops == ()


def test_weights_of_four_bits_stay_packed():
    weights = Fixed(levels(64, 4, 16)), Fixed((256,))
    executable = check("MatMulNBits", (3, 128), *weights, K=128, N=64, block_size=32, atol=1e-3)
    assert "integer.dequantize_matmul" in {op.name for op in executable.program}
    assert not executable.expanded_weights


def test_what_is_not_supported_is_named():
    with pytest.raises(lect_onnx.UnsupportedError, match="'do_rotary' is not supported"):
        check("Attention", X, *QKV, num_heads=2, do_rotary=1)
