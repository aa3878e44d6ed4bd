"""The public names of `lect_gguf`, which are imported when one of them is first used."""

from lect_gguf.dialect import GgufDialect
from lect_gguf.formats.k_quants import Q2_K, Q3_K, Q4_K, Q5_K, Q6_K
from lect_gguf.formats.linear import Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1
from lect_gguf.formats.nonlinear import IQ4_NL, IQ4_XS, MXFP4, NVFP4
from lect_gguf.formats.ternary import TQ1_0, TQ2_0
from lect_gguf.models.model import Model
from lect_gguf.models.rotary import Rotary

__all__ = [
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "NVFP4",
    "Q2_K",
    "Q3_K",
    "Q4_0",
    "Q4_1",
    "Q4_K",
    "Q5_0",
    "Q5_1",
    "Q5_K",
    "Q6_K",
    "Q8_0",
    "Q8_1",
    "TQ1_0",
    "TQ2_0",
    "GgufDialect",
    "Model",
    "Rotary",
]
