"""ONNX's standard Backend API, as `onnx.backend.test` and other tools expect it of a module.

import lect_onnx.backend as backend
outputs = backend.prepare(model).run(inputs)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx
from onnx.backend import base

import lect
from lect_onnx import UnsupportedError, from_model
from lect_onnx.files.tensors import numpy_dtype

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(base.BackendRep):
    def __init__(self, executable: lect.Executable) -> None:
        self.executable = executable
        self._outputs = base.namedtupledict("Outputs", list(executable.outputs))
        types = cast(list[lect.ShapedType], list(executable.outputs.values()))
        self._dtypes = [numpy_dtype(type.element_type) for type in types]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of arrays, a dict of them or a single one. Outputs go by index or name."""
        if isinstance(inputs, Mapping):
            named = {name: _in_bytes(value) for name, value in inputs.items()}
            results = list(self.executable.run(named).values())
        else:
            arrays = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            results = list(self.executable.execute([_in_bytes(array) for array in arrays]))
        pairs = zip(results, self._dtypes, strict=True)
        return self._outputs(*[result.astype(dtype, copy=False) for result, dtype in pairs])


class Backend(base.Backend):
    """A device is the name of a target, in any case. `precision` and `threads` are heeded."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            lect.IrContext.instance().find_target(_target_of(device))
        except lect.LectError:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            from_model(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        options = {name: kwargs[name] for name in ("precision", "threads") if name in kwargs}
        return PreparedModel(lect.compile(from_model(model), target=_target_of(device), **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, as of the opset `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            names = list(filter(None, node.input))
            if len(names) != len(inputs):
                raise lect.InputError(f"expected {len(names)} inputs, but got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declaration(name, array) for name, array in arrays.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        return cls.run_model(model, arrays, device, **kwargs)


def _in_bytes(value: Any) -> Any:
    """ONNX's tools have dtypes for integers of 2 and 4 bits, where lect takes int8 and uint8."""
    name = value.dtype.name if isinstance(value, (np.ndarray, np.generic)) else ""
    return value.astype(f"{name[:-1]}8") if name in ("int2", "int4", "uint2", "uint4") else value


def _target_of(device: str) -> str:
    return device.lower().removesuffix(":0")


def _declaration(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, code, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
