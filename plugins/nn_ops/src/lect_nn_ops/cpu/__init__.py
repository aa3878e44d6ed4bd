"""Loop kernels for the `cpu` target."""

import lect
from lect_nn_ops.cpu import lines, matmul, scatter

KERNELS: list[lect.Kernel] = [*lines.KERNELS, *matmul.KERNELS, *scatter.KERNELS]
