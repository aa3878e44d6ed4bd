"""The host's arrays: how they are taken in, and the mode in which NumPy computes on them."""
