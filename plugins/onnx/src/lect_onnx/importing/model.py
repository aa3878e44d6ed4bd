"""A whole model as a program."""

from __future__ import annotations

import json
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnx

import lect
from lect import Size
from lect_onnx.errors import UnsupportedError, about
from lect_onnx.files.external import ExternalData
from lect_onnx.files.tensors import element_type
from lect_onnx.importing.limits import Limits
from lect_onnx.importing.resolver import OpResolver, opsets_of
from lect_onnx.importing.scope import Scope
from lect_onnx.importing.value import OnnxValue

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

STATE_KEY = "lect.state"
"""The entry of a model's metadata that holds `program.state`, as JSON."""


def from_model(
    model: onnx.ModelProto,
    *,
    folder: str | os.PathLike[str] | None = None,
    ctx: lect.IrContext | None = None,
    shapes: Shapes | None = None,
) -> lect.Program:
    """The program for a model in memory. `folder` is where its external data lies, if any.

    `shapes` pins the inputs' sizes, as for `lect.load`.
    """
    data = ExternalData(None if folder is None else Path(folder))
    return import_model(model, data, ctx or lect.IrContext.instance(), shapes)


def import_model(
    model: onnx.ModelProto, data: ExternalData, ctx: lect.IrContext, shapes: Shapes | None
) -> lect.Program:
    graph, opsets, resolver = model.graph, opsets_of(model.opset_import), OpResolver(model, ctx)
    resolver.check(graph, opsets)
    for output in graph.output:
        _require_tensor(output, "output")
    program = lect.Program.create(ctx, _input_types(graph, ctx, {} if shapes is None else shapes))
    with program.builder() as builder:
        builder.location = lect.Location(name=graph.name)
        inputs = {name: OnnxValue.of(lect.Tensor(value)) for name, value in program.inputs.items()}
        limits = Limits()
        for name, operand in inputs.items():
            with about(f"the input {name!r}"):
                limits.admit(operand)
        scope = Scope(resolver, data, limits, opsets, ChainMap({**inputs}), names_values=True)
        names = [output.name for output in graph.output]
        outputs = dict(zip(names, scope.run_graph(graph), strict=True))
        program.set_outputs([output.tensor.value for output in outputs.values()], list(outputs))
    program.source = replace(program.source, files=tuple(data.paths))
    for entry in model.metadata_props:
        if entry.key == STATE_KEY:
            with about(f"the metadata {STATE_KEY!r}"):
                program.state = _parsed(entry.value)
    return program


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise lect.LectError("it is not JSON") from None


def _input_types(
    graph: onnx.GraphProto, ctx: lect.IrContext, shapes: Shapes
) -> dict[str, lect.Type]:
    # Early versions of the format list every weight among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    pinned = lect.pin_shapes({name: _shape(value) for name, value in inputs.items()}, shapes)
    types: dict[str, lect.Type] = {}
    for name, shape in pinned.items():
        with about(f"the input {name!r}"):
            if shape is None:
                raise UnsupportedError(
                    "its rank is not stated",
                    notes=[f"give its shape, as in lect.load(path, shapes={{{name!r}: ('n', 3)}})"],
                )
            element = element_type(inputs[name].type.tensor_type.elem_type, ctx)
            types[name] = ctx.foundation.tensor_type(shape, element)
    return types


def _shape(value: onnx.ValueInfoProto) -> list[Size] | None:
    _require_tensor(value, "input")
    declared = value.type.tensor_type
    if not declared.HasField("shape"):
        return None
    with about(f"the input {value.name!r}"):
        return [_size(dim, value.name, axis) for axis, dim in enumerate(declared.shape.dim)]


def _size(dim: onnx.TensorShapeProto.Dimension, input: str, axis: int) -> Size:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Some exporters write one of these for every unknown size, without meaning that they are equal.
    is_named = dim.dim_param not in ("", "?", "-1", "None", "*")
    return lect.sizes.symbol(dim.dim_param if is_named else f"{input}.shape[{axis}]")


def _require_tensor(value: onnx.ValueInfoProto, role: str) -> None:
    kind = value.type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        what = str(kind).removesuffix("_type").replace("_", " ")
        raise UnsupportedError(f"the {role} {value.name!r}: the type {what} is not supported")
