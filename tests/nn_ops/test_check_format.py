"""`check_format` passes good formats, and finds what is wrong with others."""

import numpy as np
import pytest

import lect
import lect_gguf
import lect_nn_ops as nn
from lect.testing import CheckError, check_format


def variant(**members):
    """Q8_0 with other methods, in a context of its own."""
    dialect = type("Variant", (lect.Dialect,), {"name": "variant"})
    return dialect.type(type("Variant", (lect_gguf.Q8_0,), members)).get(lect.IrContext())


def plain(blocks):
    return blocks["d"][..., None].astype(np.float32) * blocks["qs"]


def test_good_formats_pass():
    check_format(lect_gguf.Q8_0, reference=plain, max_error=0.01)
    check_format(lect_gguf.MXFP4)  # Its scales span the whole range of f32.
    check_format(variant(encode=nn.BlockType.encode), target="reference")


def with_nan_scale(self, values):
    blocks = lect_gguf.Q8_0.encode(self, values)
    blocks["d"] *= blocks["d"] / blocks["d"]
    return blocks


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"decode": lambda self, b, i: b["d"].astype("f4") * b["qs"][31 - i]}, "the reference"),
        ({"encode": lambda self, x: lect_gguf.Q8_0.encode(self, x[..., ::-1])}, "of their norm"),
        ({"encode": with_nan_scale}, "a block of zeros"),
    ],
)
def test_a_fault_of_the_format_is_found(members, message):
    with pytest.raises(CheckError, match=message):
        check_format(variant(**members), reference=plain, target="reference")


@pytest.mark.cpu
@pytest.mark.parametrize(("op", "message"), [(nn.matmul, "a matmul"), (nn.gather, "a look-up")])
def test_a_fault_of_a_target_is_found(op, message):
    format = variant()

    @format.dialect_class.rewrite(op, phase="optimize", target="cpu", benefit=99)
    def wrong(op):
        first = lect.Tensor(op.operands[0])
        return first[:5] if op.definition is nn.gather else first[:, :83]

    with pytest.raises(CheckError, match=f"{message}.* on cpu"):
        check_format(format)


def test_only_block_types_are_taken():
    with pytest.raises(lect.LectError, match="takes a block type"):
        check_format(np.float16)
