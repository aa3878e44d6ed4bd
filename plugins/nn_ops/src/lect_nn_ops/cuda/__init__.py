"""Kernels for the `cuda` target, where each task of a loop kernel is one thread."""

import lect
from lect_nn_ops.cuda import attention, products, reductions, running, scatter, sorting

KERNELS: list[lect.Kernel] = [
    *attention.KERNELS,
    *products.KERNELS,
    *reductions.KERNELS,
    *running.KERNELS,
    *scatter.KERNELS,
    *sorting.KERNELS,
]
