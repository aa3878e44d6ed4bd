"""ONNX import and export for lect."""
