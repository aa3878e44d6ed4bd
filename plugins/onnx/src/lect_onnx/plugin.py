"""The hooks of the onnx plugin."""

LECT_API = 1
