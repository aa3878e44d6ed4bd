"""Kernels for the `cuda` target, where each task of a loop kernel is one thread."""

import lect
from lect_nn_ops.cuda import products, reductions, scatter

KERNELS: list[lect.Kernel] = [
    *products.KERNELS,
    *reductions.KERNELS,
    *scatter.KERNELS,
]
