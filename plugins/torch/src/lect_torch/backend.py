"""What `torch.compile(model, backend="lect")` calls for each graph that Dynamo captures."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

import lect
from lect_torch.conversion import example, location_of
from lect_torch.converters import converter_for
from lect_torch.partitioning import Partitioner
from lect_torch.report import Fallback, Report, record
from lect_torch.subgraph import Subgraph
from lect_torch.weights import CompiledSubgraph

aten = torch.ops.aten

_OPTIONS = ("precision", "report", "target", "threads")
_NEEDS_GRADIENTS = "it needs gradients; for inference, call it under torch.no_grad()"


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    report, compile = _read_options(options or {}, mode)
    for node in module.graph.output_node().all_input_nodes:
        if getattr(node.meta.get("example_value"), "grad_fn", None) is not None:
            record(report, Fallback("graph", _NEEDS_GRADIENTS, location_of(node)), logging.WARNING)
            return module.forward

    def for_inference(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        return make_boxed_func(_compile_aten(graph, compile, report).forward)

    def for_training(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        """Reached where only a tensor that is changed in place needs gradients."""
        record(report, Fallback("graph", _NEEDS_GRADIENTS, lect.Location()))
        return make_boxed_func(graph.forward)

    return aot_module_simplified(
        module,
        inputs,
        fw_compiler=for_training,
        inference_compiler=for_inference,
        decompositions=_decompositions(),
    )


def _read_options(
    options: Mapping[str, Any], mode: str | None
) -> tuple[Report | None, Callable[[lect.Program], lect.Executable]]:
    if mode is not None:
        raise lect.LectError(f"the lect backend has no mode {mode!r}: modes are Inductor's")
    for name in options:
        if name not in _OPTIONS:
            raise lect.LectError(f"the lect backend has no option {name!r}, only {_OPTIONS}")
    report = options.get("report")
    if not isinstance(report, Report | None):
        raise lect.LectError(f"the option 'report' must be a lect_torch.Report, not {report!r:.60}")
    # Dynamo compiles again when torch's number of threads changes.
    checked = lect.CompileOptions(
        options.get("precision", "full"), options.get("threads", torch.get_num_threads())
    )
    target = lect.IrContext.instance().find_target(options.get("target")).name
    return report, functools.partial(
        lect.compile, target=target, precision=checked.precision, threads=checked.threads
    )


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """torch's decompositions, for the ops that have no converter."""
    further = [aten.clamp_min, aten.clamp_max, aten.linalg_vector_norm]
    table = {**_core_aten_decompositions_post_autograd(), **get_decompositions(further)}
    return {op: rule for op, rule in table.items() if converter_for(op) is None}


def _compile_aten(
    graph: GraphModule, compile: Callable[[lect.Program], lect.Executable], report: Report | None
) -> GraphModule:
    weights = _weights(graph)
    partitioner = Partitioner(graph)
    for node, reason in partitioner.unsupported.items():
        record(report, Fallback(str(node.target), reason, location_of(node)))

    def compile_subgraph(module: GraphModule, inputs: list[Node]) -> Callable[..., Any]:
        subgraph = Subgraph(module)
        if report is not None:
            report.programs.append(subgraph.program({}))
        positions = [at for at, node in enumerate(inputs) if node in weights]
        compiled = CompiledSubgraph(subgraph, positions, compile, report)

        def lect_subgraph(*arguments: Any) -> Any:  # A graph can call only what has a name.
            return compiled.run(*arguments)

        return lect_subgraph

    return partitioner.replace_subgraphs(compile_subgraph)


def _weights(graph: GraphModule) -> set[Node]:
    """The constants, parameters and buffers of fixed shape that the graph does not write to."""
    inputs = graph.graph.find_nodes(op="placeholder")
    facts = TracingContext.get().fw_metadata
    assert facts is not None
    written = {at for at, use in enumerate(facts.input_info) if use.mutates_data}
    static = [inputs[at] for at in facts.static_input_indices if at not in written]
    return {
        node
        for node in (*static, *graph.graph.find_nodes(op="get_attr"))
        if isinstance(example(node), torch.Tensor)
        and all(isinstance(size, int) for size in example(node).shape)
    }
