"""Finds the ops whose result must keep torch's storage layout, and which lect cannot run.

A result of lect is dense and starts its own storage. torch turns a write to a view into an op such
as `slice_scatter`, whose result has the offset, the gaps and the whole storage of its operand. That
shows only if something then reads the storage and not just the elements:

    y = (x * 2)[3:8]; y.slice_scatter(z, 0, 1).as_strided([2], [1], 3)  # 3 counts from x[0]
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lect_torch.conversion import example

aten = torch.ops.aten

_READS_STORAGE = (
    *(aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize, aten.set),
    *(aten.sym_storage_offset, aten.sym_stride),
)
_CLONES_STORAGE = (
    *(aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter),
    aten.copy,
)


def is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def layout_sensitive_nodes(graph: Graph, escaping: Iterable[Node]) -> set[Node]:
    """`escaping` are the results that reach the caller, who may read their storage too."""
    readers = [node for node in graph.nodes if _packet(node) in _READS_STORAGE]
    observed = {*escaping, *(source for node in readers for source in node.all_input_nodes)}
    for node in reversed(graph.nodes):
        if node in observed and _inherits_layout(node):
            observed.add(node.all_input_nodes[0])
    # Dynamo does not guard on an input's offset or storage size, so those that were traced say
    # nothing about the next call.
    from_input = set(graph.find_nodes(op="placeholder"))
    for node in graph.nodes:
        if _inherits_layout(node) and node.all_input_nodes[0] in from_input:
            from_input.add(node)
    return {
        node
        for node in observed
        if _packet(node) in (*_CLONES_STORAGE, aten.empty_strided)
        and (node in from_input or not _fills_its_storage(example(node)))
    }


def as_strided_of_written_input(captured: Graph) -> Node | None:
    """A call of `as_strided` on an input that is also written, in the graph that Dynamo captured.

    torch's functionalisation turns `x *= 2` into a new dense tensor, so such a call would read
    the wrong elements whenever x is a window of a larger one, under any backend.
    """
    inputs = [node.meta.get("example_value") for node in captured.find_nodes(op="placeholder")]
    written = [
        x for x in inputs if isinstance(x, torch.Tensor) and not x.is_inference() and x._version
    ]
    for node in captured.nodes if written else ():
        if "as_strided" in getattr(node.target, "__name__", str(node.target)):
            for source in node.all_input_nodes:
                x = source.meta.get("example_value")
                if isinstance(x, torch.Tensor) and any(
                    torch._C._is_alias_of(x, y) for y in written
                ):
                    return node
    return None


def _packet(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def _inherits_layout(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return is_view(node) or _packet(node) in _CLONES_STORAGE


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested:
        return False
    return bool(statically_known_true(tensor.numel() == 0)) or bool(
        statically_known_true(tensor.storage_offset() == 0)
        and is_non_overlapping_and_dense_or_false(tensor)
        and statically_known_true(
            tensor.untyped_storage().nbytes() == tensor.numel() * tensor.itemsize
        )
    )
