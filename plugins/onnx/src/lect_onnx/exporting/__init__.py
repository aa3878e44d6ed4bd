"""Export: a program as an ONNX model of standard ops."""
