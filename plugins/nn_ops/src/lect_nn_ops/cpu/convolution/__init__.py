"""Convolution and pooling. The kernels keep channels last, and a pass keeps networks so."""
