"""The pass `lower`: tensor ops of any dialect to formulas, loop kernels and host ops."""
