"""The public names of `lect_onnx`, which are imported, with onnx, when one is first used."""

from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.model import from_model
from lect_onnx.importing.registry import NodeInfo
from lect_onnx.importing.value import OnnxValue
from lect_onnx.session import InferenceSession, ModelMetadata, NodeArg, SessionOptions

__all__ = [
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "NodeInfo",
    "OnnxValue",
    "SessionOptions",
    "UnsupportedError",
    "from_model",
]
