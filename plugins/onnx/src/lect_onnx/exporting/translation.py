"""Walks a program, and decomposes each op until its parts have a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx
from onnx import helper

import lect
from lect import LectError, OpDefinition, Operation, ShapedType, Tensor, Value
from lect_onnx.exporting.graph import GraphBuilder, value_info

F = TypeVar("F", bound=Callable[..., Any])

_DEEPEST = 64
_RULES: dict[str, Callable[..., Any]] = {}
_SUBSTITUTES: dict[str, Callable[..., Any]] = {}


def _declarer(table: dict[str, Any], ops: Sequence[OpDefinition | str]) -> Callable[[F], F]:
    def declare(function: F) -> F:
        table.update({op if isinstance(op, str) else op.name: function for op in ops})
        return function

    return declare


def rule(*ops: OpDefinition | str) -> Callable[[F], F]:
    """Declares how ops become nodes. Those of a plugin that may be missing are given by name.

    The function takes the graph, the op, and the op's own arguments. It gives a name for each
    result, or None to have the op decomposed.
    """
    return _declarer(_RULES, ops)


def substitute(*ops: OpDefinition) -> Callable[[F], F]:
    """Declares other ops to export where ONNX lacks one, or has it in a narrower form.

    The function takes the op's own arguments, and gives a tensor, or None to leave it to a rule.
    """
    return _declarer(_SUBSTITUTES, ops)


def translate(block: lect.Block, graph: GraphBuilder) -> Sequence[Value]:
    """Adds the ops of a block, which it changes, and gives what the block gives back."""
    terminator = block.terminator
    assert terminator is not None
    pending = [(op, 0) for op in reversed(block) if op is not terminator]
    while pending:
        op, depth = pending.pop()
        # ONNX cannot state a condition on sizes, and constants are written on first use.
        if op.has(lect.AssertionLike) or op.has(lect.ConstantLike):
            continue
        try:
            if depth == _DEEPEST:
                raise LectError("it decomposes into itself without end")
            pending += [(new, depth + 1) for new in reversed(_export(op, graph))]
        except LectError as error:
            if error.notes:
                raise
            raise op.error(f"cannot be exported: {error.message}", LectError) from None
    return terminator.operands


def _export(op: Operation, graph: GraphBuilder) -> list[Operation]:
    """Adds the nodes of an op, or else replaces it, and gives the ops that took its place."""
    definition = op.definition
    if definition is None:
        raise LectError("its dialect is not installed")
    operands = [Tensor(v) if isinstance(v.type, ShapedType) else v for v in op.operands]
    arguments = definition.arguments(op, operands)
    keywords = definition.keywords(op) | definition.signature.named_regions(op.regions)
    if op.name in _SUBSTITUTES:
        assert op.parent is not None
        block, start = op.parent, op.previous
        with lect.Builder.at(op):
            replacement = _SUBSTITUTES[op.name](*arguments, **keywords)
        if replacement is not None:
            created, new = [], start.next if start else block.first
            while new is not None and new is not op:
                created.append(new)
                new = new.next
            op.replace_with([replacement.value])
            return created
    names = _RULES[op.name](graph, op, *arguments, **keywords) if op.name in _RULES else None
    if names is not None:
        for result, name in zip(op.results, [names] if type(names) is str else names, strict=True):
            graph.define(result, name)
        return []
    instance = definition.instance(op)
    if instance.is_primitive:
        raise LectError("ONNX has no such op, and it is not made of other ops")
    return list(instance.inline(op))


def finish(
    graph: GraphBuilder,
    name: str,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[tuple[str, Value[Any]]],
) -> onnx.GraphProto:
    """The graph with these outputs, whose names are reserved already."""
    for output, value in outputs:
        source = graph.name_of(value)
        if source != output:
            graph.nodes.append(helper.make_node("Identity", [source], [output], output))
    return helper.make_graph(graph.nodes, name, inputs, [value_info(*pair) for pair in outputs])
