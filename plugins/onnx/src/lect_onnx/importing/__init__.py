"""From a graph of ONNX nodes to a program."""
