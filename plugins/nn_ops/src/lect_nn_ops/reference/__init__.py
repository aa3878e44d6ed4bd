"""NumPy kernels for the primitives, written apart from their formulas to be an oracle for them."""

import lect
from lect_nn_ops.reference import elementwise, movement, reductions, windows

KERNELS: list[lect.Kernel] = [
    *elementwise.KERNELS,
    *movement.KERNELS,
    *reductions.KERNELS,
    *windows.KERNELS,
]
