"""Builds the model of a program, and writes it so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import lect
from lect import LectError
from lect_onnx.exporting import arithmetic, control_flow, layers, movement, quantization  # noqa: F401
from lect_onnx.exporting.graph import Contents, GraphBuilder, value_info
from lect_onnx.exporting.translation import finish, translate
from lect_onnx.files.tensors import Array
from lect_onnx.importing.model import STATE_KEY

LARGEST_EMBEDDED = (1 << 31) - (1 << 20)
"""Protobuf cannot hold 2 GB. The weights of a larger model go to a file beside it."""

_SMALL_WEIGHT = 1024  # These always stay in the model, where shape inference can read them.
_ALIGNMENT = 4096


def write(program: lect.Program, path: Path) -> None:
    try:
        model, weights = _build(program)
        onnx.ModelProto.FromString(model.SerializeToString())  # Protobuf limits only reading.
    except DecodeError:
        raise LectError("the program's control flow is nested too deeply for ONNX") from None
    except UnicodeEncodeError as error:
        raise LectError(f"ONNX names are UTF-8, which cannot hold {error.object!a}") from None
    large = {name: array for name, array in weights.items() if array.nbytes > _SMALL_WEIGHT}
    initializers = model.graph.initializer
    initializers.extend(numpy_helper.from_array(a, n) for n, a in weights.items() if n not in large)
    _check(model, large)
    if path.is_symlink() and not path.is_char_device():  # The data goes beside the real file.
        path = Path(os.path.realpath(path))
    data_file = None
    if model.ByteSize() + sum(a.nbytes + len(n) + 256 for n, a in large.items()) > LARGEST_EMBEDDED:
        data_file = _write_data(model, large, path)
    else:
        for name, array in large.items():
            initializers.append(numpy_helper.from_array(array, name))
    with lect.files.atomic_write(path) as draft:
        draft.path.write_bytes(model.SerializeToString())
    _remove_earlier_data(path, data_file)


def _build(program: lect.Program) -> tuple[onnx.ModelProto, dict[str, Array]]:
    program = program.clone()
    lect.apply_passes(program, ["inline", "dce"])
    inputs, outputs = program.inputs, program.outputs
    for name in inputs.keys() & outputs.keys():
        if inputs[name] is not outputs[name]:
            raise LectError(f"ONNX cannot have an input and an output that are both {name!r}")
    graph = GraphBuilder(Contents(taken={*inputs, *outputs}))
    for name, value in inputs.items():
        graph.define(value, name)
    results = list(zip(outputs, translate(program.main.block, graph), strict=True))
    opsets = [helper.make_opsetid("", graph.contents.opset)]
    model = helper.make_model(
        finish(graph, "main", [value_info(*pair) for pair in inputs.items()], results),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="lect",
        producer_version=importlib.metadata.version("lect-onnx"),
    )
    if program.state:
        helper.set_model_props(model, {STATE_KEY: json.dumps(program.state)})
    return model, graph.contents.weights


def _declaration(name: str, array: Array) -> onnx.TensorProto:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.TensorProto(name=name, data_type=code, dims=array.shape)


def _check(model: onnx.ModelProto, large: Mapping[str, Array]) -> None:
    """Refuses what ONNX's ops do not allow, such as a sum of complex numbers."""
    outline = onnx.ModelProto()
    outline.CopyFrom(model)
    for name, array in large.items():
        code = _declaration(name, array).data_type
        outline.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
    try:
        onnx.checker.check_model(outline, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).strip().splitlines()[0]
        raise LectError(f"the program cannot be exported to ONNX: {reason}") from None


def _write_data(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path) -> Path:
    """The file is named after its content, so the model that is being replaced keeps its own."""
    digest, places = hashlib.sha256(), {}
    with lect.files.atomic_write(path.with_name(f"{path.name}.unnamed.data")) as draft:
        with draft.path.open("wb") as file:
            for name, array in weights.items():
                content = _raw_data(array)
                file.write(bytes(-file.tell() % _ALIGNMENT))
                places[name] = file.tell(), len(content)
                file.write(content)
                digest.update(f"{places[name]}".encode())
                digest.update(content)
        data_file = path.with_name(f"{path.name}.{digest.hexdigest()[:16]}.data")
        draft.destination = data_file
    for name, (offset, length) in places.items():
        tensor = _declaration(name, weights[name])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ("location", data_file.name), ("offset", offset), ("length", length):
            tensor.external_data.add(key=key, value=str(value))
        model.graph.initializer.append(tensor)
    return data_file


def _raw_data(array: Array) -> memoryview:
    if array.itemsize == 1 and array.dtype.isbuiltin != 1:  # ONNX packs those under 8 bits.
        return memoryview(numpy_helper.from_array(array).raw_data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _remove_earlier_data(path: Path, current: Path | None) -> None:
    """Removes the weights of earlier saves to `path`, unless a copy of that model names them."""
    pattern = re.compile(re.escape(path.name) + r"\.[0-9a-f]{16}\.data")
    with contextlib.suppress(OSError):
        for data in list(path.parent.iterdir()):
            if data != current and pattern.fullmatch(data.name):
                models = (other for other in path.parent.glob("*.onnx*") if other.suffix != ".data")
                if not any(data.name.encode() in model.read_bytes() for model in models):
                    data.unlink()
