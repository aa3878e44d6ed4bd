"""GGUF's block formats, against the `gguf` package."""

import gguf
import numpy as np
import pytest

import lect
import lect.testing
import lect_gguf
import lect_nn_ops as nn

NAMES = sorted(lect_gguf.GgufDialect.types.keys() - {"q8_1"})  # The package cannot read that one.

# A little above the relative error of rounding normal values to so many levels.
ERRORS = {"q2": 0.34, "q3": 0.18, "q4": 0.09, "q5": 0.045, "q6": 0.02, "q8": 0.006}
ERRORS |= {"iq": 0.09, "mx": 0.125, "nv": 0.105}


def format_of(name):
    return lect_gguf.GgufDialect.types[name].get(lect.IrContext.instance())


def their_values(blocks, name):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks.view(np.uint8), gguf.GGMLQuantizationType[name.upper()])


@pytest.mark.parametrize("name", NAMES)
def test_random_bytes_decode_to_the_same_bits(name, target):
    format = format_of(name)
    data = np.random.default_rng(0).integers(256, size=(256, 2 * format.bits // 8), dtype=np.uint8)
    data[:, : format.bits // 8] = np.arange(256)[
        :, None
    ]  # Every scale of one byte, NaN among them.
    blocks = data.view(format.layout)
    program = lect.trace(
        nn.decode_blocks, format.ir_context.foundation.tensor_type([256, 2], format)
    )
    values = lect.compile(program, target)(blocks)
    lect.testing.assert_close(values, their_values(blocks, name), rtol=0, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_the_package_reads_what_encode_writes(name):
    weights = np.random.default_rng(0).normal(size=(16, 512)).astype(np.float32)
    if name.startswith("tq"):
        weights = np.rint(weights).clip(-1, 1) / 4
    weights[0] = 0
    values = their_values(format_of(name).quantize(weights), name)
    assert not values[0].any()
    assert np.linalg.norm(values - weights) <= ERRORS.get(name[:2], 0) * np.linalg.norm(weights)
