"""ATen's ops in terms of the `nn` dialect. Importing this declares them all."""

from lect_torch.converters import elementwise, encoder, layers, movement, reductions, updates
from lect_torch.converters.registry import CUSTOM_OPS, OWN_CONVERTERS, ResultType, converter_for

__all__ = [
    "CUSTOM_OPS",
    "OWN_CONVERTERS",
    "ResultType",
    "converter_for",
    "elementwise",
    "encoder",
    "layers",
    "movement",
    "reductions",
    "updates",
]
