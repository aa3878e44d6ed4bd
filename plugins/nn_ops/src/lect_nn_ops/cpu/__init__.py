"""Loop kernels for the `cpu` target."""

import lect

KERNELS: list[lect.Kernel] = []
