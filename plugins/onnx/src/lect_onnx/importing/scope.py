"""Converts the nodes of a graph or a function, one after another, in the current builder."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto

import lect
from lect import LectError, Location
from lect_onnx.errors import UnsupportedError, about
from lect_onnx.files.external import ExternalData
from lect_onnx.files.tensors import decode, packed_integers
from lect_onnx.importing.assumptions import Assumptions
from lect_onnx.importing.limits import Limits
from lect_onnx.importing.ordering import in_order, node_name
from lect_onnx.importing.registry import Converter, NodeInfo
from lect_onnx.importing.resolver import OpResolver, Opsets, domain_of, opsets_of, schema_function
from lect_onnx.importing.shape_arithmetic import fold
from lect_onnx.importing.value import OnnxValue

# What converters and NumPy raise on a node whose attributes or inputs make no sense.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Subgraph:
    """A graph that is an attribute. Called on its inputs, it builds ops and gives its outputs."""

    graph: onnx.GraphProto
    outer: Scope

    def __call__(self, *inputs: Any) -> list[OnnxValue]:
        names = [value.name for value in self.graph.input]
        if len(inputs) != len(names):
            raise LectError(f"its graph must have {len(inputs)} inputs, not {len(names)}")
        given: dict[str, OnnxValue | None] = dict(
            zip(names, map(OnnxValue.of, inputs), strict=True)
        )
        scope = replace(self.outer, values=self.outer.values.new_child(given), names_values=False)
        return scope.run_graph(self.graph)


@dataclass(frozen=True)
class Scope:
    """The values that nodes can see. In a function, `attributes` are those of its `caller`."""

    resolver: OpResolver
    data: ExternalData
    limits: Limits
    assumptions: Assumptions
    opsets: Opsets
    values: ChainMap[str, OnnxValue | None]
    names_values: bool = False
    attributes: Mapping[str, tuple[AttributeProto, Scope]] = field(default_factory=dict)
    caller: Location | None = None

    def run_graph(self, graph: onnx.GraphProto, fed: Container[str] = ()) -> list[OnnxValue]:
        """`fed` are the inputs that take the place of their initializers."""
        tensors: list[tuple[str, Any]] = [(dense.name, dense) for dense in graph.initializer]
        tensors += [(sparse.values.name, sparse) for sparse in graph.sparse_initializer]
        for name, tensor in tensors:
            with about(f"the initializer {name!r}"):
                if name not in fed:
                    self._define(name, self._constant(tensor))
        return self._run(graph.node, [output.name for output in graph.output])

    def _run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Any]:
        for node in in_order(nodes, self.values):
            with _at(self.caller or Location(name=node_name(node)), node.op_type):
                self._run_node(node)
        for name in outputs:
            if name not in self.values:
                raise LectError(f"nothing gives the output {name!r}")
        return [self.values[name] for name in outputs]

    def _run_node(self, node: onnx.NodeProto) -> None:
        inputs = [self.values[name] if name else None for name in node.input]
        returned = self._convert(node, inputs)
        results = returned if isinstance(returned, (tuple, list)) else [returned]
        from_constants = all(operand is None or operand.from_constants for operand in inputs)
        for at, name in enumerate(node.output):
            if not name:
                continue
            if at >= len(results) or results[at] is None:
                raise UnsupportedError(f"its output {at}, {name!r}, is not supported")
            operand = OnnxValue.of(results[at])
            if isinstance(results[at], lect.Tensor):
                operand.from_constants = from_constants
            self.limits.check(operand)
            self._define(name, operand)

    def _define(self, name: str, operand: OnnxValue) -> None:
        self.values[name] = operand
        if self.names_values:
            operand.call(name)

    def _convert(self, node: onnx.NodeProto, inputs: Sequence[OnnxValue | None]) -> Any:
        meaning = self.resolver.meaning(node, self.opsets)
        opset = self.opsets.get(domain_of(node), 0)
        attributes = self._attributes_of(node)
        if meaning is None:
            raise UnsupportedError("the op is not supported")
        if isinstance(meaning, onnx.defs.OpSchema):
            call = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
            for name, (attribute, _) in attributes.items():
                call.attribute.append(attribute)
                call.attribute[-1].name = name
            meaning = schema_function(meaning, call, opset, inputs)
        if isinstance(meaning, onnx.FunctionProto):
            return self._expand(meaning, inputs, attributes, node.output)
        given = {name: scope._value_of(proto) for name, (proto, scope) in attributes.items()}
        if isinstance(meaning, Converter):
            described = NodeInfo(node.op_type, opset, node.output, self.assumptions)
            is_standard = meaning.is_own and not domain_of(node)
            return (is_standard and fold(described, inputs, given)) or meaning(
                described, inputs, given
            )
        keywords = {k: v.constant if isinstance(v, OnnxValue) else v for k, v in given.items()}
        return meaning(*[operand and operand.tensor for operand in inputs], **keywords)

    def _expand(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[OnnxValue | None],
        attributes: Mapping[str, tuple[AttributeProto, Scope]],
        outputs: Sequence[str],
    ) -> list[OnnxValue]:
        if any(inputs[len(function.input) :]):
            raise LectError(f"takes {len(function.input)} inputs, not {len(inputs)}")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        defaults = {default.name: (default, self) for default in function.attribute_proto}
        scope = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=ChainMap({"": None, **values}),
            names_values=False,
            attributes={**defaults, **attributes},
            caller=lect.Builder.current().location,
        )
        wanted = [asked and name for name, asked in zip(function.output, outputs, strict=False)]
        return scope._run(function.node, wanted)

    def _attributes_of(self, node: onnx.NodeProto) -> dict[str, tuple[AttributeProto, Scope]]:
        """Each attribute with the scope that wrote it, where a graph in it finds its values."""
        attributes = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute, self
            elif attribute.ref_attr_name in self.attributes:
                attributes[attribute.name] = self.attributes[attribute.ref_attr_name]
        return attributes

    def _value_of(self, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return self._constant(value)
            case AttributeProto.GRAPH:
                return Subgraph(value, self)
        return value

    def _constant(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> OnnxValue:
        ctx = lect.Builder.current().ir_context
        packed = packed_integers(tensor, self.data, ctx)
        operand = (
            OnnxValue(*decode(tensor, self.data, ctx)) if packed is None else OnnxValue.of(packed)
        )
        operand.from_constants = True
        self.limits.admit(operand)
        return operand


@contextlib.contextmanager
def _at(location: Location, op_type: str) -> Iterator[None]:
    """Gives a node's location to the ops that are built, and to the errors that are raised."""
    builder = lect.Builder.current()
    outer, builder.location = builder.location, location
    try:
        yield
    except LectError as error:
        error.message = f"{op_type}: {error.message}"
        error.location = error.location if error.location and error.location.name else location
        raise
    except _MALFORMED as error:
        raise LectError(f"{op_type}: the node is malformed: {error}", location) from error
    finally:
        builder.location = outer
