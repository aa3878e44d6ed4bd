"""The order in which a graph's nodes can be converted. Files do not always keep to one."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import onnx

from lect import LectError, Location


def node_name(node: onnx.NodeProto) -> str:
    """What a user can find a node by: its own name, or else that of an output."""
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _reads(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the values that its subgraphs take from around it."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(_reads, graph.node))
        inner -= {value.name for value in [*graph.input, *graph.initializer]}
        inner -= {sparse.values.name for sparse in graph.sparse_initializer}
        names |= inner.difference(*(member.output for member in graph.node))
    return names - {""}


def in_order(nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """Each node after those that it reads from, and otherwise as they stand."""
    makers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, at) != at:
                raise LectError(f"two nodes give the value {name!r}", _place(node))
    needs: list[set[int]] = []
    readers = defaultdict(list)
    for at, node in enumerate(nodes):
        names = _reads(node)
        if unknown := [name for name in names if name not in makers and name not in given]:
            raise LectError(f"nothing gives the value {min(unknown)!r}", _place(node))
        needs.append({makers[name] for name in names if name in makers})
        for maker in needs[at]:
            readers[maker].append(at)
    ready = [at for at, needed in enumerate(needs) if not needed]
    ordered = []
    while ready:
        at = heapq.heappop(ready)
        ordered.append(nodes[at])
        for reader in readers[at]:
            needs[reader].remove(at)
            if not needs[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        cycle = [node_name(nodes[at]) for at in _cycle(needs)]
        more = ", ..." if len(cycle) > 8 else ""
        raise LectError(f"the graph has a cycle, through the nodes {', '.join(cycle[:8])}{more}")
    return ordered


def _cycle(needs: Sequence[set[int]]) -> list[int]:
    at = next(at for at, needed in enumerate(needs) if needed)
    steps: dict[int, int] = {}
    while at not in steps:
        steps[at] = len(steps)
        at = min(needs[at])
    return sorted(list(steps)[steps[at] :])


def _place(node: onnx.NodeProto) -> Location:
    return Location(name=node_name(node))
