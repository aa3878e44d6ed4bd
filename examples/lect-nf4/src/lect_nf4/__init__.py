"""NF4, the weight format of QLoRA, for lect."""

from statistics import NormalDist
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn

LECT_API = 1
LECT_REQUIRES = ["nn_ops"]

# Quantiles of the normal distribution: seven below zero, zero itself, and eight above.
_SHARES = np.r_[np.linspace(0.0322917, 0.5, 8), np.linspace(0.5, 0.9677083, 9)[1:]]
_QUANTILES = np.array([NormalDist().inv_cdf(share) for share in _SHARES])
TABLE = (_QUANTILES / _QUANTILES[-1]).astype(np.float32)


class Quant(lect.Dialect):
    name = "quant"


@Quant.type
class Nf4(nn.BlockType):
    """64 weights in 34 bytes: codes of 4 bits for the levels of `TABLE`, and one scale."""

    size = 64
    layout = np.dtype([("scale", "<f2"), ("codes", "u1", 32)])

    def decode(self, block: Any, i: Any) -> Any:
        code = block["codes"][i // 2] >> (i % 2 * 4) & 15
        return block["scale"].astype(np.float32) * TABLE[code]

    def encode(self, values: np.ndarray) -> np.ndarray:
        blocks = np.empty(values.shape[:-1], self.layout)
        blocks["scale"] = np.abs(values).max(-1)
        codes = np.searchsorted((TABLE[:-1] + TABLE[1:]) / 2, values / blocks["scale"][..., None])
        blocks["codes"] = codes[..., 0::2] | codes[..., 1::2] << 4
        return blocks


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [Quant]
