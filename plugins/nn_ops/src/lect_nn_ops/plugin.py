"""The hooks of the nn_ops plugin."""

LECT_API = 1
