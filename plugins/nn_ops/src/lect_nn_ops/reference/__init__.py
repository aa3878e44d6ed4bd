"""NumPy kernels for the primitives, written apart from their formulas to be an oracle for them."""

import lect

KERNELS: list[lect.Kernel] = []
