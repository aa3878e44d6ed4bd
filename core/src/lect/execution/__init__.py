"""Running programs: targets, kernels and executables."""
