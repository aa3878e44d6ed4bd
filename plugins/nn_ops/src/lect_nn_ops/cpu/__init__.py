"""Loop kernels for the `cpu` target."""

import lect
from lect_nn_ops.cpu import attention, channel_shuffle, lines, matmul, recurrent, scatter

KERNELS: list[lect.Kernel] = [
    *lines.KERNELS,
    *attention.KERNELS,
    *channel_shuffle.KERNELS,
    *matmul.KERNELS,
    *recurrent.KERNELS,
    *scatter.KERNELS,
]
