"""ATen's ops in terms of the `nn` dialect. Importing this declares them all."""

from lect_torch.converters import elementwise, encoder, layers, movement, reductions, updates
from lect_torch.converters.registry import ResultType, converter_for, converts

__all__ = [
    "ResultType",
    "converter_for",
    "converts",
    "elementwise",
    "encoder",
    "layers",
    "movement",
    "reductions",
    "updates",
]
