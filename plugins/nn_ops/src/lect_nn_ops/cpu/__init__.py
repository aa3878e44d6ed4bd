"""Loop kernels for the `cpu` target."""

import lect
from lect_nn_ops.cpu import attention, channel_shuffle, lines, matmul, matvec, recurrent, scatter
from lect_nn_ops.cpu.convolution import kernels as convolution

KERNELS: list[lect.Kernel] = [
    *lines.KERNELS,
    *attention.KERNELS,
    *channel_shuffle.KERNELS,
    *convolution.KERNELS,
    *matmul.KERNELS,
    *matvec.KERNELS,
    *recurrent.KERNELS,
    *scatter.KERNELS,
]
