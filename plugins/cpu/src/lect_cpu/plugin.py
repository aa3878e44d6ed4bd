"""The hooks of the cpu plugin."""

LECT_API = 1
