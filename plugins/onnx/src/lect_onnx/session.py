"""`InferenceSession`: the part of ONNX Runtime's Python interface that programs use."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import lect
from lect import InputError
from lect_onnx.errors import UnknownRankError
from lect_onnx.files.reader import read_model
from lect_onnx.files.tensors import Array
from lect_onnx.importing import sequences
from lect_onnx.importing.assumptions import BROKEN
from lect_onnx.importing.interface import (
    initializer_names,
    is_sequence,
    stated_size,
    tensor_type_of,
)
from lect_onnx.importing.model import import_model

_MOST_SPECIALIZATIONS = 32


@dataclass
class SessionOptions:
    """ONNX Runtime's own class serves too. Any other attribute may be set, and has no effect."""

    intra_op_num_threads: int = 0
    """0 stands for lect's default."""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it. A size is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Port:
    def __init__(self, value: onnx.ValueInfoProto, role: str) -> None:
        type = tensor_type_of(value, role)
        self.name, self.is_sequence, self.code = value.name, is_sequence(value), type.elem_type
        self.has_rank, self.shape = type.HasField("shape"), [*map(stated_size, type.shape.dim)]

    def described(self) -> NodeArg:
        type = f"tensor({onnx.TensorProto.DataType.Name(self.code).lower()})"
        if self.is_sequence:
            return NodeArg(self.name, f"seq({type})", [])
        return NodeArg(self.name, type, list(self.shape))

    def arrays(self, given: Any) -> dict[str, Array]:
        """What a program takes for it. A list of numbers gets the declared type."""
        if type(given) is np.ndarray and not self.is_sequence:
            return {self.name: given}
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.code)

        def array(x: Any) -> Array:
            found = lect.as_array(x, self.name)
            loses_fraction = found.size and found.dtype.kind == "f" and dtype.kind in "biu"
            if hasattr(x, "dtype") or loses_fraction:
                return found
            try:
                return np.array(x, dtype)
            except OverflowError as error:
                raise InputError(f"the input {self.name!r}: {error}") from None

        if not self.is_sequence:
            return {self.name: array(given)}
        if not isinstance(given, list | tuple):
            raise InputError(f"the input {self.name!r} is a sequence, so it takes a list of arrays")
        items = [array(item) for item in given]
        rank = len(self.shape) if self.has_rank or not items else items[0].ndim
        values, shapes = sequences.pack(items, dtype, rank)
        return {self.name: values, self.name + sequences.SHAPES: shapes}


class InferenceSession:
    """Takes a path or the bytes of a model. Many threads may run one session at once.

    The model is compiled once for all sizes. A call that breaks what was assumed then has it
    compiled again, and the session keeps both. `providers` is ignored: `target` chooses one.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        target: str | None = None,
        precision: str = "full",
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._source = Path(path_or_bytes) if is_path else bytes(path_or_bytes)  # type: ignore[arg-type]
        self._target, self._precision = target, precision
        self._threads = getattr(sess_options, "intra_op_num_threads", 0) or None
        self._specializations: OrderedDict[lect.Executable, Hashable] = OrderedDict()
        self._lock = threading.Lock()
        with suppress(UnknownRankError):  # The first call tells.
            self._specializations[self._compile(lect.load(self._source))] = ()
        self._model, self._data = read_model(self._source)
        graph = self._model.graph
        self._inputs = {value.name: _Port(value, "input") for value in graph.input}
        self._outputs = {value.name: _Port(value, "output") for value in graph.output}
        self._defaults = initializer_names(graph) & self._inputs.keys()
        self._required = self._inputs.keys() - self._defaults

    def get_inputs(self) -> list[NodeArg]:
        return [port.described() for name, port in self._inputs.items() if name in self._required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.described() for name, port in self._inputs.items() if name in self._defaults]

    def get_outputs(self) -> list[NodeArg]:
        return [port.described() for port in self._outputs.values()]

    def get_providers(self) -> list[str]:
        return [
            f"{lect.IrContext.instance().find_target(self._target).name.upper()}ExecutionProvider"
        ]

    def get_modelmeta(self) -> ModelMetadata:
        model, graph = self._model, self._model.graph
        names = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        version = model.model_version if model.HasField("model_version") else 2**63 - 1
        return ModelMetadata(*names, version, {p.key: p.value for p in model.metadata_props})

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs of those names, or all of them. A sequence is a list of arrays."""
        names = output_names or self._outputs
        _require_known(names, self._outputs, "output")
        _require_known(input_feed, self._inputs, "input")
        if missing := self._required - input_feed.keys():
            raise InputError(f"the inputs {sorted(missing)} are missing")
        arrays: dict[str, Array] = {}
        for name, given in input_feed.items():
            arrays |= self._inputs[name].arrays(given)
        results = self._run(arrays)
        return [
            sequences.unpack(results[name], results[name + sequences.SHAPES])
            if name + sequences.SHAPES in results and name + sequences.SHAPES not in self._outputs
            else results[name]
            for name in names
        ]

    def _run(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        shapes = self._departures(arrays)
        key = tuple(shapes.items())
        with self._lock:
            candidates = [each for each, own in self._specializations.items() if own == key]
        for executable in reversed(candidates):
            try:
                return executable.run(arrays)
            except lect.LectError as error:
                if BROKEN not in error.message:
                    raise
        example = {name: array.shape for name, array in arrays.items()}
        ctx = lect.IrContext.instance()
        executable = self._compile(import_model(self._model, self._data, ctx, shapes, example))
        results = executable.run(arrays)
        with self._lock:
            self._specializations[executable] = key
            if len(self._specializations) > _MOST_SPECIALIZATIONS:
                self._specializations.popitem(last=False)
        return results

    def _departures(self, arrays: Mapping[str, Array]) -> dict[str, tuple[str | None, ...]]:
        """How a call differs from what the model declares, as the `shapes` of `lect.load`."""
        ports = [port for name, port in self._inputs.items() if name in arrays]
        extents: defaultdict[Any, set[int]] = defaultdict(set)
        for port in (port for port in ports if not port.is_sequence):
            for size, extent in zip(port.shape, arrays[port.name].shape, strict=False):
                extents[size].add(extent)
        split = {size for size, seen in extents.items() if isinstance(size, str) and len(seen) > 1}
        shapes: dict[str, tuple[str | None, ...]] = {}
        for at, port in enumerate(ports):
            if not port.has_rank:
                rows = arrays.get(port.name + sequences.SHAPES) if port.is_sequence else None
                shapes[port.name] = (None,) * (
                    arrays[port.name].ndim if rows is None else rows.shape[1]
                )
            elif port.name in self._defaults or split.intersection(port.shape):
                axes = enumerate(port.shape)
                shapes[port.name] = tuple(f"size{at}_{k}" if n in split else None for k, n in axes)
        return shapes

    def _compile(self, program: lect.Program) -> lect.Executable:
        return lect.compile(program, self._target, self._precision, self._threads)


def _require_known(names: Any, known: Mapping[str, Any], role: str) -> None:
    if isinstance(names, str):
        raise InputError(f"the {role}s must be named in a list, not as {names!r}")
    for name in names:
        if name not in known:
            raise InputError(f"there is no {role} {name!r}; they are {', '.join(known)}")
