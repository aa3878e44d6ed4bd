"""The public names of `lect_kernel`, which are imported when one of them is first used."""

from lect_kernel.language.arithmetic import erf, fma, truncating_divide
from lect_kernel.language.formulas import compute, element, max, min, padded, prod, sum
from lect_kernel.language.loops import unflatten
from lect_kernel.language.scalar import Scalar, scalar
from lect_kernel.language.scan import scan
from lect_kernel.target import KernelTarget

__all__ = [
    "KernelTarget",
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
    "scan",
    "sum",
    "truncating_divide",
    "unflatten",
]
