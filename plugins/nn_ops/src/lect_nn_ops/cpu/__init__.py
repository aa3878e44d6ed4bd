"""Loop kernels for the `simd` family of targets, which `cpu` is of."""

import lect
from lect_nn_ops.cpu import (
    attention,
    channel_shuffle,
    exponential,
    matmul,
    matvec,
    packed,
    scatter,
    search,
    sorting,
)
from lect_nn_ops.cpu.convolution import integer as integer_convolution
from lect_nn_ops.cpu.convolution import kernels as convolution

KERNELS: list[lect.Kernel] = [
    *attention.KERNELS,
    *channel_shuffle.KERNELS,
    *convolution.KERNELS,
    *exponential.KERNELS,
    *integer_convolution.KERNELS,
    *matmul.KERNELS,
    *matvec.KERNELS,
    *packed.KERNELS,
    *scatter.KERNELS,
    *search.KERNELS,
    *sorting.KERNELS,
]
