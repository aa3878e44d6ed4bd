"""The kernel language: formulas and loop kernels, traced from Python into the `kernel` dialect."""
