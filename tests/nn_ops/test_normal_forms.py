"""A pattern fits an op however its axes are spelt: traced, in a text, or in an ONNX model."""

import functools

import numpy as np
import onnx
import pytest

import lect
import lect_integer as integer
import lect_nn_ops as nn
import lect_onnx

X, INDICES = np.ones((2, 4, 2), np.float32), np.zeros((2, 4, 2), np.int64)
REDUCTIONS = [nn.reduce_sum, nn.reduce_prod, nn.reduce_mean, nn.reduce_max, nn.reduce_min]
NORMS = [nn.softmax, nn.log_softmax, nn.norm, nn.layer_norm, nn.rms_norm]
ALONG = [nn.argmax, nn.argmin, nn.cumsum, nn.cumprod, nn.unique, nn.argsort, nn.sort, nn.concat]

# Each op with its operands, and two spellings of the same attributes.
CASES = {
    **{op: ([X], {"axes": [-1, 0]}, {"axes": [0, 2]}) for op in [*REDUCTIONS, *NORMS]},
    **{op: ([X], {"axis": -2}, {"axis": 1}) for op in ALONG},
    **{op: ([X, INDICES], {"axis": -1}, {"axis": 2}) for op in [nn.gather, nn.gather_elements]},
    nn.transpose: ([X], {"axes": [-1, 0, -2]}, {"axes": [2, 0, 1]}),
    nn.split: ([X], {"axis": -2, "sizes": [1, 3]}, {"axis": 1}),
    nn.top_k: ([X], {"axis": -2, "k": 1}, {"axis": 1}),
    nn.dft: ([X], {"axis": -2, "length": 4}, {"axis": 1}),
    nn.one_hot: ([INDICES], {"axis": -1, "depth": 3}, {"axis": 3}),
    nn.channel_shuffle: ([X], {"axis": -2, "groups": 2}, {"axis": 1}),
    nn.resize: ([X], {"shape": [3, 3]}, {"axes": [1, 2]}),
    nn.scatter_elements: ([X, INDICES, X], {"axis": -1}, {"axis": 2}),
    nn.update_slice: ([X, X], {"axis": -1, "start": 0}, {"axis": 2}),
    nn.elementwise_add: ([X, X[0]], {"axis": -1}, {"axis": 1}),
    nn.elementwise_add_grad: ([X, X, X[0]], {"axis": -1}, {"axis": 1}),
    nn.packed_matmul: ([X, X[0]], {"axis": -1}, {"axis": 1}),
    nn.packed_gather: ([INDICES, X[0]], {"axis": -1}, {"axis": 1}),
    integer.quantize: ([X, X[0, 0]], {"axis": -1, "to": np.int8}, {"axis": 2}),
    integer.dequantize: ([X.astype(np.int8), X[0, 0]], {"axis": -1}, {"axis": 2}),
}


def test_every_op_with_axes_is_covered():
    dialects = lect.IrContext.instance().available_dialects
    ops = [op for name in ("nn", "integer") for op in dialects[name].ops.values()]
    found = {op for op in ops if {"axis", "axes"} & op.signature.attributes.keys()}
    assert found == set(CASES)


@pytest.mark.parametrize("op", CASES, ids=lambda op: op.name)
def test_spellings_of_axes_build_one_op(op):
    operands, first, changes = CASES[op]
    spellings = first, first | changes
    programs = [lect.trace(functools.partial(op, **given), *operands) for given in spellings]
    assert programs[0][-1].attributes == programs[1][-1].attributes


def fits(pattern, program):
    class Probe(lect.Dialect):
        name = "probe"

    misses = Probe.rewrite(pattern)(lambda: None).explain(program)
    return [miss.reason for miss in misses] == ["its function declined"]


@pytest.mark.parametrize(
    ("node", "pattern", "other"),
    [
        ("Softmax(x)", lambda x: nn.softmax(x), lambda x: nn.softmax(x, axes=[1])),
        ("LogSoftmax(x)", lambda x: nn.log_softmax(x), lambda x: nn.log_softmax(x, axes=[7])),
        (
            "LayerNormalization<epsilon = 1e-5>(x, x)",
            lambda x, w: nn.layer_norm(x, w),
            lambda x, w: nn.layer_norm(x, w, eps=1e-6),
        ),
        (
            "ReduceMean<axes = [2, 0, 1], keepdims = 0>(x)",
            lambda x: nn.reduce_mean(x),
            lambda x: nn.reduce_mean(x, axes=[-1]),
        ),
        (
            "ReduceMax<axes = [2], keepdims = 0>(x)",
            lambda x: np.max(x, axis=-1),
            lambda x: np.max(x, axis=0),
        ),
        (
            "LeakyRelu<alpha = 0.01>(x)",
            lambda x: nn.leaky_relu(x),
            lambda x: nn.leaky_relu(x, alpha=0.02),
        ),
    ],
)
def test_a_pattern_fits_an_imported_op(node, pattern, other):
    head = '<ir_version: 8, opset_import: ["" : 17]> m (float[n,4,2] x) => (y)'
    program = lect_onnx.from_model(onnx.parser.parse_model(f"{head} {{ y = {node} }}"))
    assert fits(pattern, program)
    assert not fits(other, program)


def test_a_text_keeps_its_spelling_until_it_is_canonicalized():
    program = lect.parse("""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
      %0 = nn.softmax(%x) {axes = [-1]} : tensor<2x3xf32>
      %1 = nn.softmax(%x) : tensor<2x3xf32>
      %2 = nn.add(%0, %1) : tensor<2x3xf32>
      return %2 : tensor<2x3xf32>
    }""")
    assert program[0].attribute("axes") == (-1,)
    assert fits(lambda x: nn.softmax(x, axes=[1]) + nn.softmax(x), program)
    lect.apply_passes(program, "canonicalize")
    assert [op.attribute("axes") for op in program] == [(1,), None]


def test_f64_keeps_its_eps():
    eps = float(np.float32(1e-5))
    program = lect.trace(lambda x: nn.layer_norm(x, eps=eps), X.astype(np.float64))
    assert program[0].attribute("eps") == eps


def test_a_wrong_normalizer_is_named():
    class Own(lect.Dialect):
        name = "own"

    @Own.op
    def flip(x: lect.Tensor, *, axis: int) -> lect.Tensor:
        return np.flip(x, axis)

    flip.normalizer(lambda x, *, axis: {"axes": 1 // axis})
    for axis, message in (0, "its normalizer raised ZeroDivisionError"), (1, "did you mean 'axis'"):
        with pytest.raises(lect.LectError, match=f"own.flip: .*{message}"):
            lect.trace(lambda x, axis=axis: flip(x, axis=axis), X, ctx=lect.IrContext())
