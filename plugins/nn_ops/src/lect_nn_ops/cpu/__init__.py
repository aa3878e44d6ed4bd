"""Loop kernels for the `cpu` target."""

import lect
from lect_nn_ops.cpu import matmul

KERNELS: list[lect.Kernel] = [*matmul.KERNELS]
