"""Partitions an ATen graph into subgraphs for lect, and the ops between them that torch runs.

Views and arithmetic on sizes are rematerialised in each partition that needs them, so no view is
ever copied at a boundary, and a weight's transpose stays beside its matmul.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from lect_torch.conversion import device_of, example, is_number, unsupported_reason
from lect_torch.storage import is_view, layout_sensitive_nodes
from lect_torch.symbols import Symbols, symbol_name

aten = torch.ops.aten

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default)
_VIEWS_THAT_CHECK_STRIDES = (aten.view.default, aten._unsafe_view.default)


class Partitioner:
    """Groups consecutive supported nodes. `unsupported` says why each other op stays with torch."""

    def __init__(self, module: GraphModule, escaping: Iterable[Node]) -> None:
        self._module = module
        self._order = {node: at for at, node in enumerate(module.graph.nodes)}
        inputs = module.graph.find_nodes(op="placeholder")
        self._symbol_inputs = [node for node in inputs if symbol_name(example(node))]
        self._rematerialized: set[Node] = set()
        self._partitions: list[Node | list[Node]] = []
        self.unsupported: dict[Node, str] = {}
        self._layout_sensitive = layout_sensitive_nodes(module.graph, escaping)
        symbols = Symbols(map(example, self._symbol_inputs))
        for node in self._order:
            # Constants are fetched where needed, and tracing has made the checks of metadata.
            if node.op != "get_attr" and node.target is not aten._assert_tensor_metadata.default:
                self._place(node, symbols)

    def _place(self, node: Node, symbols: Symbols) -> None:
        last = self._partitions[-1] if self._partitions else None
        if node.op != "call_function":
            self._partitions.append(node)
        elif node.target is operator.getitem:  # It comes straight after its op, and goes with it.
            if node.args[0] in self._rematerialized:
                self._rematerialized.add(node)
            else:
                (last if isinstance(last, list) else self._partitions).append(node)
        elif _is_size_arithmetic(node):
            self._rematerialized.add(node)
        elif reason := self._unsupported_reason(node, symbols):
            self.unsupported[node] = reason
            self._partitions.append(node)
        elif is_view(node):
            self._rematerialized.add(node)
        elif isinstance(last, list) and device_of(last[0]) == device_of(node):
            last.append(node)
        else:
            self._partitions.append([node])

    def _unsupported_reason(self, node: Node, symbols: Symbols) -> str | None:
        if node in self._layout_sensitive:
            return "its result must keep a storage offset or gaps"
        return unsupported_reason(node, symbols)

    def replace_subgraphs(
        self,
        compile: Callable[[GraphModule, list[Node], dict[int, int]], Any],
        writes: Mapping[Node, Node],
    ) -> GraphModule:
        """The graph with a call of `compile(subgraph, its input nodes, ties)` for each subgraph.

        `writes` are the new values of inputs. `ties` pairs the positions of such inputs and
        outputs, where no other partition needs the old value.
        """
        graph = Graph()
        copies: dict[Node, Node] = {}

        def emit(needed: Iterable[Node]) -> None:
            for node in self._dependencies(needed, known=copies):
                _copy_node(node, graph, copies)

        for partition in self._partitions:
            if isinstance(partition, Node):
                emit([partition])
                continue
            subgraph, inputs, outputs = self._extract(partition)
            if outputs:
                emit(inputs)
                inside = set(partition)
                ties = {
                    inputs.index(writes[node]): at
                    for at, node in enumerate(outputs)
                    if node in writes and not self._is_read_outside(writes[node], inside)
                }
                run = compile(subgraph, inputs, ties)
                call = graph.call_function(run, tuple(copies[node] for node in inputs))
                for at, node in enumerate(outputs):
                    copies[node] = graph.call_function(operator.getitem, (call, at))
        return GraphModule(self._module, graph)

    def _dependencies(self, nodes: Iterable[Node], known: Any = ()) -> list[Node]:
        """The nodes and all that they read, directly or through shared nodes, in order."""
        found = {node for node in nodes if node not in known}
        pending = list(found)
        while pending:
            for source in pending.pop().all_input_nodes:
                if source not in found and source not in known:
                    found.add(source)
                    pending += [source] if source in self._rematerialized else []
        return sorted(found, key=self._order.__getitem__)

    def _extract(self, partition: Sequence[Node]) -> tuple[GraphModule, list[Node], list[Node]]:
        inside = set(partition)
        nodes = self._dependencies([*partition, *self._symbol_inputs])
        inputs = [node for node in nodes if node not in inside and node not in self._rematerialized]
        outputs = [node for node in partition if self._is_read_outside(node, inside)]
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in inputs:
            copies[node].meta = node.meta
        for node in nodes:
            if node not in copies:
                _copy_node(node, graph, copies)
        graph.output([copies[node] for node in outputs])
        return GraphModule(torch.nn.Module(), graph), inputs, outputs

    def _is_read_outside(self, node: Node, inside: set[Node]) -> bool:
        pending = [node]
        while pending:
            for user in pending.pop().users:
                if user in self._rematerialized:
                    pending.append(user)
                elif user not in inside and user.target is not aten._assert_tensor_metadata.default:
                    return True
        return False


def _is_size_arithmetic(node: Node) -> bool:
    return is_number(node) and (
        node.target in _SIZE_QUERIES or all(map(is_number, node.all_input_nodes))
    )


def _copy_node(node: Node, graph: Graph, copies: dict[Node, Node]) -> None:
    copies[node] = graph.node_copy(node, copies.__getitem__)
    # Along an axis of size 1, lect's results may have another stride than torch traced.
    if node.target in _VIEWS_THAT_CHECK_STRIDES:
        copies[node].target = aten.reshape.default
