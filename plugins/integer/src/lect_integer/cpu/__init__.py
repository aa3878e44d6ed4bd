"""Loop kernels for the `cpu` target."""

import lect
from lect_integer.cpu import integer_product, packed_product, value_range

KERNELS: list[lect.Kernel] = [
    *integer_product.KERNELS,
    *packed_product.KERNELS,
    *value_range.KERNELS,
]
