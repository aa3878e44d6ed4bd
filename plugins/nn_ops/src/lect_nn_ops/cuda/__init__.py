"""Kernels for the `cuda` target, where each task of a loop kernel is one thread."""

import lect
from lect_nn_ops.cpu import lines, recurrent
from lect_nn_ops.cuda import products, reductions, scatter

KERNELS: list[lect.Kernel] = [
    *products.KERNELS,
    *reductions.KERNELS,
    *scatter.KERNELS,
    # These ask nothing of a processor. A thread takes a line, or a sequence.
    *lines.KERNELS,
    *recurrent.KERNELS,
]
