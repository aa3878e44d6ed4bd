"""The inputs that a graph declares, as those of a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

import lect
from lect import Dim, Size, sizes
from lect_onnx.errors import UnknownRankError, UnsupportedError, about
from lect_onnx.files.tensors import element_type
from lect_onnx.importing.sequences import SHAPES, ItemShape, PackedSequence
from lect_onnx.importing.value import OnnxValue

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

# Some exporters write one of these for every unknown size, without meaning that they are equal.
_NO_NAME = "", "?", "-1", "None", "*"


@dataclass(frozen=True)
class Input:
    """One input of the graph: a tensor of the program, or for a sequence two."""

    types: Mapping[str, lect.ShapedType]
    item_shape: ItemShape | None = None

    def value(self, arguments: Mapping[str, lect.Value[Any]]) -> OnnxValue:
        first, *rest = (lect.Tensor(arguments[name]) for name in self.types)
        if self.item_shape is None:
            return OnnxValue.of(first)
        return PackedSequence(first, rest[0], self.item_shape)


def initializer_names(graph: onnx.GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def declared_inputs(
    graph: onnx.GraphProto, ctx: lect.IrContext, shapes: Shapes
) -> dict[str, Input]:
    """One with an initializer, as early versions gave every weight, must be among `shapes`."""
    constants = initializer_names(graph) - {*(shapes if isinstance(shapes, Mapping) else ())}
    declared = {value.name: value for value in graph.input if value.name not in constants}
    own = {name: declared_shape(value) for name, value in declared.items()}
    inputs, tensor = {}, ctx.foundation.tensor_type
    for name, shape in lect.pin_shapes(_told_apart(own, shapes), shapes).items():
        with about(f"the input {name!r}"):
            if shape is None:
                raise UnknownRankError(
                    "its rank is not stated",
                    notes=[f"give its shape, as in lect.load(path, shapes={{{name!r}: ('n', 3)}})"],
                )
            element = element_type(tensor_type_of(declared[name], "input").elem_type, ctx)
        if not is_sequence(declared[name]):
            inputs[name] = Input({name: tensor(shape, element)})
            continue
        values = tensor([sizes.symbol(f"{name}.size")], element)
        rows = tensor([sizes.symbol(f"{name}.length"), len(shape)], np.int64)
        item_shape = tuple(n if isinstance(n, int) else None for n in shape)
        inputs[name] = Input({name: values, name + SHAPES: rows}, item_shape)
    return inputs


def _told_apart(declared: Mapping[str, list[Size] | None], shapes: Shapes) -> dict[str, Any]:
    """Where `shapes` gives one name two values, each of its axes gets a name of its own."""
    given: defaultdict[Size, set[Any]] = defaultdict(set)
    for name, shape in shapes.items() if isinstance(shapes, Mapping) else ():
        for old, new in zip(
            declared.get(name) or (), shape if isinstance(shape, tuple | list) else (), strict=False
        ):
            if isinstance(old, Dim) and isinstance(new, int | str):
                given[old].add(new)
    return {
        name: shape and [_unnamed(name, k) if len(given[n]) > 1 else n for k, n in enumerate(shape)]
        for name, shape in declared.items()
    }


def declared_shape(value: onnx.ValueInfoProto) -> list[Size] | None:
    """That of a tensor, or of a sequence's items."""
    type = tensor_type_of(value, "input")
    if not type.HasField("shape"):
        return None
    with about(f"the input {value.name!r}"):
        stated = enumerate(map(stated_size, type.shape.dim))
        return [
            _unnamed(value.name, k) if n is None else n if isinstance(n, int) else sizes.symbol(n)
            for k, n in stated
        ]


def stated_size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in _NO_NAME else dim.dim_param


def _unnamed(input: str, axis: int) -> Size:
    return sizes.symbol(f"{input}.shape[{axis}]")


def is_sequence(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.HasField("sequence_type"))


def tensor_type_of(value: onnx.ValueInfoProto, role: str) -> onnx.TypeProto.Tensor:
    """The type of a tensor, or of a sequence's items."""
    type = value.type.sequence_type.elem_type if is_sequence(value) else value.type
    if (kind := type.WhichOneof("value")) not in (None, "tensor_type"):
        what = str(kind).removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"the {role} {value.name!r}: the type {what} is not supported")
    return type.tensor_type
