"""NumPy kernels for the primitives, written apart from their formulas to be an oracle for them."""

import lect
from lect_nn_ops.reference import (
    control_flow,
    detection,
    determinant,
    dynamic,
    elementwise,
    movement,
    packed,
    random,
    recurrent,
    reductions,
    signal,
    windows,
)

KERNELS: list[lect.Kernel] = [
    *control_flow.KERNELS,
    *detection.KERNELS,
    *determinant.KERNELS,
    *dynamic.KERNELS,
    *elementwise.KERNELS,
    *movement.KERNELS,
    *packed.KERNELS,
    *random.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *signal.KERNELS,
    *windows.KERNELS,
]
