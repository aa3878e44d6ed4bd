"""NumPy kernels for the primitives, written apart from their formulas to be an oracle for them."""

import lect
from lect_nn_ops.reference import (
    detection,
    determinant,
    elementwise,
    movement,
    recurrent,
    reductions,
    signal,
    windows,
)

KERNELS: list[lect.Kernel] = [
    *detection.KERNELS,
    *determinant.KERNELS,
    *elementwise.KERNELS,
    *movement.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *signal.KERNELS,
    *windows.KERNELS,
]
