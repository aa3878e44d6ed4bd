"""What each node of a model means: a converter, a function to expand, or an op of a dialect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx
from onnx.defs import OpSchema

import lect
from lect import LectError
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.tensors import type_code
from lect_onnx.importing.ordering import node_name, subgraphs
from lect_onnx.importing.registry import OLDEST_OPSET, Converter, Converters
from lect_onnx.importing.sequences import OnnxSequence
from lect_onnx.importing.value import OnnxValue

Opsets: TypeAlias = Mapping[str, int]
Meaning: TypeAlias = Converter | onnx.FunctionProto | OpSchema | lect.OpDefinition

_MOST_NODES = 2_000_000
_DEEPEST_NESTING = 40


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry): entry.version for entry in imports}
    newest = onnx.defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise UnsupportedError(f"opset {opsets['']} is not supported; the newest is {newest}")
    return opsets


def domain_of(message: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


class OpResolver:
    def __init__(self, model: onnx.ModelProto, ctx: lect.IrContext) -> None:
        self._ctx = ctx
        self._converters = Converters(ctx)
        self._functions: dict[tuple[str, ...], onnx.FunctionProto] = {
            (domain_of(f), f.name, f.overload): f for f in model.functions
        }

    def meaning(self, node: onnx.NodeProto, opsets: Opsets) -> Meaning | None:
        domain, op_type = domain_of(node), node.op_type
        opset = opsets.get(domain, 0)
        found = self._converters.find(domain, op_type, opset)
        if found and not found.is_own:
            return found
        if function := self._functions.get((domain, op_type, node.overload)):
            return function
        if not domain and opset < OLDEST_OPSET and not _is_unchanged(op_type, opset):
            return None
        if found:
            return found
        if dialect := self._ctx.available_dialects.get(domain):
            return dialect.ops.get(op_type)
        schema = _schema(op_type, opset, domain)
        return schema if schema and _body_versions(schema) else None

    def check(self, graph: onnx.GraphProto, opsets: Opsets) -> None:
        """Refuses a model with unsupported ops, naming them all, or one that expands for ever."""
        unsupported: dict[str, list[str]] = defaultdict(list)
        expanded: dict[int, int] = {}

        def count(nodes: Iterable[onnx.NodeProto], opsets: Opsets, depth: int) -> int:
            if depth > _DEEPEST_NESTING:
                raise LectError(
                    f"a function calls itself, or graphs nest more than {_DEEPEST_NESTING} deep"
                )
            total = 0
            for node in nodes:
                meaning = self.meaning(node, opsets)
                if meaning is None:
                    unsupported[_describe(node, opsets)].append(node_name(node))
                elif isinstance(meaning, onnx.FunctionProto):
                    if id(meaning) not in expanded:
                        own = {**opsets, **opsets_of(meaning.opset_import)}
                        expanded[id(meaning)] = count(meaning.node, own, depth + 1)
                    total += expanded[id(meaning)]
                total += 1 + sum(count(inner.node, opsets, depth + 1) for inner in subgraphs(node))
            return total

        total = count(graph.node, opsets, 0)
        if unsupported:
            lines = [f"  {op}: {_listed(names)}" for op, names in sorted(unsupported.items())]
            raise UnsupportedError("\n".join(["the model has unsupported ops:", *lines]))
        if total > _MOST_NODES:
            raise LectError(f"the model expands to {total} nodes; the limit is {_MOST_NODES}")


def schema_function(
    schema: OpSchema, node: onnx.NodeProto, opset: int, inputs: Sequence[OnnxValue | None]
) -> onnx.FunctionProto:
    """The function that defines an op. It may depend on the node's attributes and input types."""
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), [_type_proto(x).SerializeToString() for x in inputs]
        )
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("ONNX has no definition of it for these inputs and attributes")
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_proto(operand: OnnxValue | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    if isinstance(operand, OnnxSequence):
        item = onnx.helper.make_tensor_type_proto(type_code(operand.element), None)
        return onnx.helper.make_sequence_type_proto(item)
    shape = [size if isinstance(size, int) else str(size) for size in operand.shape]
    return onnx.helper.make_tensor_type_proto(type_code(operand.element), shape)


def _schema(op_type: str, opset: int, domain: str = "") -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _body_versions(schema: OpSchema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]


def _is_unchanged(op_type: str, opset: int) -> bool:
    """Whether an op of an older opset is still the same in the oldest that is supported."""
    schema = _schema(op_type, OLDEST_OPSET)
    return schema is not None and schema.since_version <= opset


def _describe(node: onnx.NodeProto, opsets: Opsets) -> str:
    if domain_of(node):
        return f"{node.domain}.{node.op_type}"
    opset = opsets.get("", 0)
    older = f" of opset {opset}, older than {OLDEST_OPSET}" if opset < OLDEST_OPSET else ""
    return f"{node.op_type}{older}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"node{'s' * (len(names) > 1)} {', '.join(map(repr, names[:5]))}{more}"
