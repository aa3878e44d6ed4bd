"""Lets a write by index to an input, such as a key cache, happen in the input's own memory.

torch turns `x[i] = v` into an op that gives a new tensor, which it copies into x after the graph.
If lect updates x and gives x itself, that copy does nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten

_WRITES = aten.index_put, aten.scatter, aten.scatter_add, aten.scatter_reduce


def indexed_writes(
    graph: Graph, written: Sequence[int], escaping: Collection[Node]
) -> dict[Node, Node]:
    """The input that each such op gives the new value of.

    `written` are the positions of the inputs whose new values are the graph's first outputs.
    """
    inputs, found = graph.find_nodes(op="placeholder"), {}
    for at, output in zip(written, graph.output_node().args[0], strict=False):
        operand = output
        while getattr(operand.target, "overloadpacket", None) in _WRITES:
            operand = operand.args[0]
        if operand is inputs[at] and operand is not output and output not in escaping:
            found[output] = operand
    return found


def have_own_storage(inputs: Sequence[Any], positions: Iterable[int]) -> bool:
    """Whether no other input shares the memory of one at those positions."""
    storages = [x.untyped_storage().data_ptr() if torch.is_tensor(x) else None for x in inputs]
    counts = Counter(storages)
    return all(counts[storages[at]] == 1 for at in positions)
