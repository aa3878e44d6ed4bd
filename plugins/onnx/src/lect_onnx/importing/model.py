"""A whole model as a program."""

from __future__ import annotations

import json
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

import lect
from lect_onnx.errors import about
from lect_onnx.files.external import ExternalData
from lect_onnx.importing.assumptions import Assumptions
from lect_onnx.importing.interface import Shapes, declared_inputs, tensor_type_of
from lect_onnx.importing.limits import Limits
from lect_onnx.importing.resolver import OpResolver, opsets_of
from lect_onnx.importing.scope import Scope
from lect_onnx.importing.sequences import SHAPES, OnnxSequence
from lect_onnx.importing.value import OnnxValue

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
    model: onnx.ModelProto,
    data: ExternalData,
    ctx: lect.IrContext,
    shapes: Shapes | None,
    example: Mapping[str, Sequence[int]] = {},
) -> lect.Program:
    """Where a rank depends on a size, the shapes of an `example` call decide it."""
    graph, opsets, resolver = model.graph, opsets_of(model.opset_import), OpResolver(model, ctx)
    resolver.check(graph, opsets)
    for output in graph.output:
        tensor_type_of(output, "output")
    declared = declared_inputs(graph, ctx, {} if shapes is None else shapes)
    types = {name: type for each in declared.values() for name, type in each.types.items()}
    program = lect.Program.create(ctx, {**types})
    assumptions = Assumptions({name: type.shape for name, type in types.items()})
    assumptions.example = {
        size.name: extent
        for name in example.keys() & types.keys()
        for size, extent in zip(types[name].shape, example[name], strict=True)
        if isinstance(size, lect.Dim) and size.name
    }
    with program.builder() as builder:
        builder.location = lect.Location(name=graph.name)
        inputs = {name: each.value(program.inputs) for name, each in declared.items()}
        limits = Limits()
        for name, operand in inputs.items():
            with about(f"the input {name!r}"):
                limits.admit(operand)
        values = ChainMap[str, OnnxValue | None]({**inputs})
        scope = Scope(resolver, data, limits, assumptions, opsets, values, names_values=True)
        outputs: dict[str, lect.Tensor] = {}
        for output, value in zip(graph.output, scope.run_graph(graph, inputs), strict=True):
            if isinstance(value, OnnxSequence):
                packed = value.packed()
                outputs |= {output.name: packed.values, output.name + SHAPES: packed.shapes}
            else:
                outputs[output.name] = value.tensor
        program.set_outputs([output.value for output in outputs.values()], list(outputs))
    program.expect_sizes(assumptions.likely)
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
