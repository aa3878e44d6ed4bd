"""The nn dialect of lect: tensor operators and their kernels."""
