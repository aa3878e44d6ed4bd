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
from lect_onnx.importing.sequences import SHAPES, pack, unpack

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
        self._inputs, outputs = _own_names(executable.inputs), _own_names(executable.outputs)
        self._outputs = base.namedtupledict("Outputs", outputs)
        types = cast(dict[str, lect.ShapedType], executable.outputs)
        self._dtypes = {name: numpy_dtype(types[name].element_type) for name in outputs}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of arrays, a dict of them or a single one. Outputs go by index or name."""
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(inputs) != len(self._inputs):
                raise lect.InputError(f"expected {len(self._inputs)} inputs, but got {len(inputs)}")
            inputs = dict(zip(self._inputs, inputs, strict=True))
        named, types = {}, cast(dict[str, lect.ShapedType], self.executable.inputs)
        for name, value in inputs.items():
            if rows := types.get(name + SHAPES):
                dtype, rank = types[name].element_type.dtype, int(rows.shape[1])
                value, named[name + SHAPES] = pack([*map(np.asarray, value)], dtype, rank)
            named[name] = _in_bytes(value)
        results, outputs = self.executable.run(named), []
        for name, dtype in self._dtypes.items():
            array, shapes = results[name].astype(dtype, copy=False), results.get(name + SHAPES)
            outputs.append(array if shapes is None else unpack(array, shapes))
        return self._outputs(*outputs)


def _own_names(names: Mapping[str, Any]) -> list[str]:
    """Without those that hold the shapes of a sequence's items."""
    return [n for n in names if not (n.endswith(SHAPES) and n.removesuffix(SHAPES) in names)]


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
