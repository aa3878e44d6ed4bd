"""The kernel language: formulas and loop kernels, traced from Python into the `kernel` dialect."""

from lect_kernel.language import arithmetic as arithmetic  # Gives `Scalar` its operators.
