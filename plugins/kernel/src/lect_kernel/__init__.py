"""The kernel language of lect: say what one element is, and each target makes it fast.

Loop kernels, and what a new target needs, are in `lect_kernel.experimental`.
"""

from lect_kernel.language.arithmetic import erf, fma, truncating_divide
from lect_kernel.language.formulas import compute, element, max, min, padded, prod, sum
from lect_kernel.language.loops import unflatten
from lect_kernel.language.scalar import Scalar, scalar

__all__ = [
    "Scalar",
    "compute",
    "element",
    "erf",
    "fma",
    "max",
    "min",
    "padded",
    "prod",
    "scalar",
    "sum",
    "truncating_divide",
    "unflatten",
]
