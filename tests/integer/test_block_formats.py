"""`quantize-weights{format=...}`, and compressed weights outside of matmuls."""

import numpy as np
import pytest
from plans import prepared_bytes

import lect
import lect_gguf
import lect_integer as integer
import lect_nn_ops as nn

RANDOM = np.random.default_rng(0)
TABLE, MATRIX = (RANDOM.standard_normal(shape, np.float32) for shape in [(300, 64), (64, 96)])
IDS = np.int64([7, 299, 0])


def q4_0():
    return lect_gguf.Q4_0.get(lect.IrContext.instance())


def rounded(rows):
    return q4_0().dequantize(q4_0().quantize(rows)).astype(np.float64)


def constants(program):
    return sorted(str(op.result.type) for op in program.walk() if op.has(lect.ConstantLike))


def test_matrices_and_a_tied_table_are_quantised_once(target):
    def model(ids):
        table = lect.constant(TABLE)
        return table[ids] @ MATRIX, table[ids] @ table.T

    program, quantize = lect.trace(model, IDS), integer.QuantizeWeights(format="gguf.q4_0")
    lect.apply_passes(program, [quantize])
    assert constants(program) == ["tensor<300x2x!gguf.q4_0>", "tensor<96x2x!gguf.q4_0>"]
    table = rounded(TABLE)
    assert [layer.bytes_after for layer in quantize.report.layers] == [96 * 36, 300 * 36]
    error = np.linalg.norm(table - TABLE) / np.linalg.norm(TABLE)
    assert quantize.report.layers[1].error == pytest.approx(error)
    for y, weights in zip(lect.compile(program, target)(IDS), [MATRIX.T, TABLE], strict=True):
        np.testing.assert_allclose(y, table[IDS] @ rounded(weights).T, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "is_quantised"),
    [
        (lambda ids, x: TABLE[ids], True),
        (lambda ids, x: TABLE.astype(np.float16)[ids] * 8, True),
        (lambda ids, x: TABLE[ids][None, :, :32] * x[:32], False),
    ],
)
def test_an_embedding_table_is_quantised_and_a_rotary_one_is_not(model, is_quantised):
    program = lect.trace(model, IDS, TABLE[0])
    types = [value.type for value in program.outputs.values()]
    lect.apply_passes(program, [integer.QuantizeWeights(format=lect_gguf.Q4_0)])
    assert ("q4_0" in str(program)) == is_quantised
    assert [value.type for value in program.outputs.values()] == types


def test_a_matrix_that_does_not_fit_is_left_and_named():
    program = lect.trace(lambda x: x @ MATRIX @ np.full((96, 8), np.inf, "f4"), TABLE)
    lect.apply_passes(program, [quantize := integer.QuantizeWeights(format="gguf.q4_k")])
    assert "64 is not a multiple of 256" in str(quantize.report)
    lect.apply_passes(program, "quantize-weights{format=gguf.q4_0}")
    assert constants(program) == ["tensor<96x2x!gguf.q4_0>", "tensor<96x8xf32>"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("format=gguf.q4", "block format 'gguf.q4'.*gguf.q4_"),
        ("format=gguf.q8_1", "no `encode`"),
        ("format=gguf.q4_0 bits=4", "not both"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lect.LectError, match=message):
        lect.apply_passes(lect.trace(np.tanh, TABLE), f"quantize-weights{{{options}}}")


COMPRESSED = {
    "blocks": lambda: nn.decode_blocks(lect.constant(q4_0().quantize(TABLE), q4_0())),
    "f16": lambda: lect.constant(TABLE.astype(np.float16)).astype(np.float32),
    "scaled int8": lambda: lect.constant((TABLE * 20).astype(np.int8)).astype("f4") * TABLE[0],
}


@pytest.mark.cpu
@pytest.mark.parametrize("weights", COMPRESSED.values(), ids=COMPRESSED)
def test_formulas_read_compressed_weights_as_they_are(weights):
    def model(x, ids):
        w = weights()
        return x + w, (x * w).sum(1), w[ids]

    program = lect.trace(model, TABLE, IDS)
    executable = lect.compile(program, "cpu")
    assert (prepared_bytes(executable), executable.expanded_weights) == (0, [])
    expected = lect.compile(program, "reference")(TABLE, IDS)
    for actual, wanted in zip(executable(TABLE, IDS), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3)
