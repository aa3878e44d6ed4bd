"""Loop kernels for the `cpu` target."""

import lect
from lect_integer.cpu import dequantize_matmul, matmul, value_range

KERNELS: list[lect.Kernel] = [
    *matmul.KERNELS,
    *dequantize_matmul.KERNELS,
    *value_range.KERNELS,
]
