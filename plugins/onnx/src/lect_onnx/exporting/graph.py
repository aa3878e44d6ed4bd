"""An ONNX graph under construction, and the names in it of a program's values and sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

import lect
from lect import Dim, LectError, ShapedType, Size, Tensor, Value, sizes
from lect_onnx.files.tensors import Array, element_type, numpy_dtype, type_code

OPSET = 21
"""What a model declares, unless it has an op or a type that needs a later one."""

_LATER = {
    "bfloat16": 22,
    "ceil_mode": 22,  # Before it, a last window that starts in the padding was kept.
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "int2": 25,
    "uint2": 25,
    "BitCast": 26,
    "CumProd": 26,
}


@dataclass
class Contents:
    """What all the graphs of a model share. Names are unique among them."""

    taken: set[str]
    weights: dict[str, Array] = field(default_factory=dict)
    literals: dict[Hashable, str] = field(default_factory=dict)
    opset: int = OPSET

    def allow(self, feature: str) -> None:
        self.opset = max(self.opset, _LATER.get(feature, OPSET))

    def name(self, wanted: str) -> str:
        name, number = wanted, len(self.taken)
        while not name or name in self.taken:
            name, number = f"{wanted}_{number}", number + 1
        self.taken.add(name)
        return name

    def weight(self, array: Array, wanted: str) -> str:
        name = self.name(wanted)
        self.weights[name] = array
        self.allow(array.dtype.name)
        return name


class GraphBuilder:
    """An input of a node is a name, a tensor of the program, a NumPy value, or None for none."""

    def __init__(self, contents: Contents, outer: GraphBuilder | None = None) -> None:
        self.contents = contents
        self.nodes: list[onnx.NodeProto] = []
        self._names: ChainMap[Hashable, str] = outer._names.new_child() if outer else ChainMap()
        self._holders: ChainMap[Dim, tuple[str, int]] = (
            outer._holders.new_child() if outer else ChainMap()
        )

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        return self.outputs_of(op_type, 1, *inputs, **attributes)[0]

    def outputs_of(self, op_type: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        contents = self.contents
        contents.allow(op_type)
        names = [self.name_of(item) for item in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [contents.name(op_type.lower()) for _ in range(count)]
        given = {key: value for key, value in attributes.items() if value is not None}
        self.nodes.append(helper.make_node(op_type, names, outputs, outputs[0], **given))
        return outputs

    def name_of(self, item: Any) -> str:
        if item is None or isinstance(item, str):
            return item or ""
        if isinstance(item, (Tensor, Value)):
            return self._value(item.value if isinstance(item, Tensor) else item)
        array = np.asarray(item)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.contents.literals:
            self.contents.literals[key] = self.contents.weight(array, "literal")
        return self.contents.literals[key]

    def _value(self, value: Value[Any]) -> str:
        if value not in self._names:  # A constant is written when a node first reads it.
            dtype = helper.tensor_dtype_to_np_dtype(code_of(value.type.element_type))
            wanted = value.names[0] if value.names else "weight"
            self._names.maps[-1][value] = self.contents.weight(
                value.constant.astype(dtype, copy=False), wanted
            )
        return self._names[value]

    def define(self, value: Value[Any], name: str) -> None:
        """Has `name` stand for a value, and for the sizes that first appear in its shape."""
        self._names[value] = name
        self.contents.allow(numpy_dtype(tensor_type(value).element_type).name)
        for axis, size in enumerate(tensor_type(value).shape):
            if isinstance(size, Dim) and size.name is not None:
                self._holders.setdefault(size, (name, axis))

    def define_size(self, symbol: Dim, vector: str) -> None:
        self._names[symbol] = vector

    def vector(self, values: Sequence[Size]) -> str:
        """Sizes as a vector of int64."""
        if all(isinstance(value, int) for value in values):
            return self.name_of(np.array(values, np.int64))
        key = tuple(values)
        if key not in self._names:
            parts = [self._size(value) for value in values]
            self._names[key] = parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)
        return self._names[key]

    def scalar(self, size: Size) -> str:
        if isinstance(size, int):
            return self.name_of(np.int64(size))
        return self.node("Squeeze", self._size(size))

    def _size(self, size: Size | str) -> str:
        if not isinstance(size, Dim):
            return size if isinstance(size, str) else self.vector([size])
        if size not in self._names:

            def binary(op_type: str) -> Any:
                return lambda a, b: self.node(op_type, self._size(a), self._size(b))

            def remainder(a: Any, b: Any) -> Any:  # A divisor of 0 would stop ONNX Runtime.
                return binary("Mod")(a, divisor(b))

            def divisor(b: Any) -> Any:
                return b if isinstance(b, int) else binary("Max")(b, 1)

            operations = {
                "+": binary("Add"),
                "*": binary("Mul"),
                "//": lambda a, b: binary("Div")(binary("Sub")(a, remainder(a, b)), divisor(b)),
                "%": remainder,
                "min": binary("Min"),
                "max": binary("Max"),
            }
            self._names[size] = self._size(sizes.interpret(size, self._symbol, operations))
        return self._names[size]

    def _symbol(self, symbol: Dim) -> str:
        if symbol not in self._names:
            if symbol not in self._holders:
                raise LectError(f"no tensor has the size {symbol} as one of its own")
            name, axis = self._holders[symbol]
            self._names[symbol] = self.node("Shape", name, start=axis, end=axis + 1)
        return self._names[symbol]


def tensor_type(value: Value[Any]) -> ShapedType:
    if not isinstance(value.type, ShapedType):
        raise LectError(f"only tensors can be written to ONNX, not {value.type}")
    return value.type


def code_of(element: lect.ElementType) -> int:
    """ONNX's number for an element type. One that only borrows a dtype has none."""
    try:
        code = type_code(element)
        if element_type(code, element.ir_context) is element:
            return code
    except (KeyError, ValueError, LectError):
        pass
    raise LectError(f"ONNX has no type for {element}")


def value_info(name: str, value: Value[Any]) -> onnx.ValueInfoProto:
    type = tensor_type(value)
    shape = [size if isinstance(size, int) else size.name or str(size) for size in type.shape]
    return helper.make_tensor_value_info(name, code_of(type.element_type), shape)
