"""Finds attention in a model, and what its keys, values and masks are made of."""

from lect_nn_ops.rewrites.attention import caches, finding  # noqa: F401
