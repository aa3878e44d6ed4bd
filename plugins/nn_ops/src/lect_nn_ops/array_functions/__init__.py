"""What NumPy's functions do on traced tensors: `nn` ops, with the casts that NumPy would make."""

from lect_nn_ops.array_functions import arrays, ufuncs

ARRAY_FUNCTIONS = ufuncs.FUNCTIONS | arrays.FUNCTIONS
