"""Converters, by domain, op type and opset.

A converter is a function that builds `nn` ops, and its signature says what it takes of the node:

    @converter("Gather")
    def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor: ...

- Positional parameters are the inputs. One annotated `OnnxValue` can ask what is known of its
  elements, and any other gets a `Tensor`. An input that is left out gets the default, or None.
- An attribute with the name of a positional parameter is taken for that input, since ONNX has
  made many attributes into inputs over time.
- Keyword-only parameters are the attributes: numbers, strings, lists of them, an `OnnxValue` for a
  tensor, a `Subgraph`. A node with any other attribute is refused, lest it be ignored.
- A `**` parameter gets the other attributes, to hand them on to another converter.
- The keyword-only parameter `node` gets the `NodeInfo`.
- It gives a tensor, an `OnnxValue` or an array, or a tuple of them. Unwanted ones are dropped.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

import lect
from lect import LectError
from lect_onnx import converters
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.tensors import element_type
from lect_onnx.importing.assumptions import Assumptions
from lect_onnx.importing.value import OnnxValue

F = TypeVar("F", bound=Callable[..., Any])
Key: TypeAlias = tuple[str, str, int]

OLDEST_OPSET = 7


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """What a converter may need beside inputs and attributes. An unwanted output has no name."""

    op_type: str
    opset: int
    outputs: Sequence[str]
    assumptions: Assumptions = field(default_factory=lambda: Assumptions({}), repr=False)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    @staticmethod
    def element_type(code: int) -> lect.ElementType:
        """The type that an attribute such as `to` or `dtype` names."""
        return element_type(code, lect.Builder.current().ir_context)


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def is_own(self) -> bool:
        return self.function in _OWN.values()

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def __call__(
        self, node: NodeInfo, inputs: Sequence[OnnxValue | None], attributes: Mapping[str, Any]
    ) -> Any:
        waiting, unused = list(inputs), dict(attributes)
        arguments: list[Any] = []
        keywords: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments += [_as_annotated(parameter, operand) for operand in waiting]
                waiting = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                keywords, unused = keywords | unused, {}
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                operand = waiting.pop(0) if waiting else None
                if operand is None and name in unused:
                    operand = _as_input(unused.pop(name))
                arguments.append(_as_annotated(parameter, operand))
            elif name == "node":
                keywords[name] = node
            elif name in unused:
                keywords[name] = unused.pop(name)
            elif parameter.default is parameter.empty:
                raise LectError(f"needs the attribute {name!r}")
        if any(waiting):
            raise UnsupportedError(f"{len(inputs)} inputs are not supported")
        if unused:
            raise UnsupportedError(f"the attribute {next(iter(unused))!r} is not supported")
        return self.function(*arguments, **keywords)


def _as_input(attribute: Any) -> OnnxValue:
    if isinstance(attribute, OnnxValue):
        return attribute
    array = np.asarray(attribute)
    return OnnxValue.of(array, np.float32 if array.size and array.dtype.kind == "f" else np.int64)


def _as_annotated(parameter: inspect.Parameter, operand: OnnxValue | None) -> Any:
    annotation = str(parameter.annotation)
    if operand is not None:
        return operand if "OnnxValue" in annotation else operand.tensor
    if parameter.default is not parameter.empty:
        return parameter.default
    if "None" not in annotation:
        raise LectError(f"needs the input {parameter.name!r}")
    return None


class Converters:
    """What a context's plugins give for `lect_onnx_converters`."""

    def __init__(self, ctx: lect.IrContext) -> None:
        # Each op's converters in the order to try them: other plugins' first, the newest first.
        self._versions: dict[tuple[str, str], list[tuple[int, Converter]]] = {}
        for layer in ctx.plugins.mapping(
            "lect_onnx_converters", _read_entry, own_converters()
        ).maps:
            for key in sorted(layer, reverse=True):
                self._versions.setdefault(key[:2], []).append((key[2], layer[key]))

    def find(self, domain: str, op_type: str, opset: int) -> Converter | None:
        versions = self._versions.get((domain, op_type), ())
        return next((found for since, found in versions if since <= max(opset, 1)), None)


def _read_entry(key: Any, function: Any) -> tuple[Key, Converter]:
    match (*key, 1) if isinstance(key, tuple) and len(key) == 2 else key:
        case (str() as domain, str() as op_type, int() as since) if callable(function):
            return ("" if domain == "ai.onnx" else domain, op_type, since), Converter(function)
    raise LectError(
        "lect_onnx_converters must map (domain, op) or (domain, op, first opset) to a function, "
        f"not {key!r:.60} to {function!r:.60}"
    )


_OWN: dict[Key, Callable[..., Any]] = {}


def converter(*op_types: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Declares one of this plugin's converters, from an opset on until that of a later one."""

    def declare(function: F) -> F:
        for op_type in op_types:
            assert (domain, op_type, since) not in _OWN, f"{op_type} has two converters"
            _OWN[domain, op_type, since] = function
        return function

    return declare


@functools.cache
def own_converters() -> Mapping[Key, Callable[..., Any]]:
    for module in pkgutil.walk_packages(converters.__path__, f"{converters.__name__}."):
        importlib.import_module(module.name)
    return _OWN
