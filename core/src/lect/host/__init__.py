"""Host values: what a host hands to a function and gets back, and what crosses calls."""

from lect.host.containers import DenseHostTensor, DeviceTensor, TensorMap, TensorShape, Vector
from lect.host.functions import Function, call
from lect.host.kinds import register_kind
from lect.host.values import Value, ValueRef, copy_to

__all__ = [
    "DenseHostTensor",
    "DeviceTensor",
    "Function",
    "TensorMap",
    "TensorShape",
    "Value",
    "ValueRef",
    "Vector",
    "call",
    "copy_to",
    "register_kind",
]
