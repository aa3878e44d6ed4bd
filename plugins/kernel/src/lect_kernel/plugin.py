"""The hooks of the kernel plugin."""

LECT_API = 1
