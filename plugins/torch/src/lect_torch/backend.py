"""What `torch.compile(model, backend="lect")` calls for each graph that Dynamo captures."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

import lect
from lect_torch import cuda
from lect_torch.conversion import example, location_of
from lect_torch.converters import converter_for
from lect_torch.in_place import indexed_writes
from lect_torch.partitioning import Partitioner
from lect_torch.report import Fallback, Report, record
from lect_torch.storage import as_strided_of_written_input
from lect_torch.subgraph import Subgraph
from lect_torch.weights import CompiledSubgraph

aten = torch.ops.aten

_OPTIONS = ("precision", "quantize", "report", "target", "threads")
_LOOKUPS = (aten.embedding.default, aten.index_select.default, aten.index.Tensor)
_NEEDS_GRADIENTS = "it needs gradients; for inference, call it under torch.no_grad()"


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Any:
    """torch passes the keywords that its caller gave. `name` only labels a graph in profiles."""
    report, compile = _read_options(options or {}, mode)
    quantizes = (options or {}).get("quantize") is not None
    for output in module.graph.output_node().all_input_nodes:
        if getattr(output.meta.get("example_value"), "grad_fn", None) is not None:
            record(
                report, Fallback("graph", _NEEDS_GRADIENTS, location_of(output)), logging.WARNING
            )
            return module.forward
    if node := as_strided_of_written_input(module.graph):
        reason = "it calls as_strided on an argument that it writes"
        record(report, Fallback("graph", reason, location_of(node)), logging.WARNING)
        return module.forward

    def for_inference(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        return make_boxed_func(_compile_aten(graph, compile, report, quantizes).forward)

    def for_training(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        """Reached where only a tensor that is changed in place needs gradients."""
        record(report, Fallback("graph", _NEEDS_GRADIENTS, lect.Location()))
        return make_boxed_func(graph.forward)

    return aot_module_simplified(
        module,
        inputs,
        fw_compiler=for_training,
        inference_compiler=for_inference,
        decompositions=_decompositions(lect.IrContext.instance()),
    )


def _read_options(
    options: Mapping[str, Any], mode: str | None
) -> tuple[Report | None, Callable[[lect.Program, torch.device], lect.Executable]]:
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
    passes = _quantization(options.get("quantize"))

    def compile(program: lect.Program, device: torch.device) -> lect.Executable:
        if passes:
            lect.apply_passes(program, passes)
        if device != cuda.CPU:
            with cuda.on_stream_of(device):
                return lect.compile(program, "cuda", checked.precision)
        return lect.compile(
            program, target=target, precision=checked.precision, threads=checked.threads
        )

    return report, compile


def _quantization(format: Any) -> list[lect.Pass]:
    if format is None:
        return []
    ctx = lect.IrContext.instance()
    if "quantize-weights" not in ctx.passes:
        raise lect.LectError("the option 'quantize' needs the plugin lect-integer")
    quantize = ctx.passes["quantize-weights"](
        **{"bits" if type(format) is int else "format": format}
    )
    quantize.run(lect.Program.create(ctx), None)  # Later, a wrong format would only fall back.
    return [quantize]


@functools.lru_cache(maxsize=1)
def _decompositions(ctx: lect.IrContext) -> dict[Any, Callable[..., Any]]:
    """torch's decompositions, for the ops that have no converter in the context."""
    further = [aten.clamp_min, aten.clamp_max, aten.linalg_vector_norm]
    table = {**_core_aten_decompositions_post_autograd(), **get_decompositions(further)}
    return {op: rule for op, rule in table.items() if converter_for(op) is None}


def _compile_aten(
    graph: GraphModule,
    compile: Callable[[lect.Program, torch.device], lect.Executable],
    report: Report | None,
    quantizes: bool,
) -> GraphModule:
    weights = _weights(graph, tables=quantizes)
    partitioner = Partitioner(graph, escaping := _escaping_outputs(graph))
    for node, reason in partitioner.unsupported.items():
        record(report, Fallback(str(node.target), reason, location_of(node)))

    def compile_subgraph(
        module: GraphModule, inputs: list[Node], ties: dict[int, int]
    ) -> Callable[..., Any]:
        subgraph = Subgraph(module, ties)
        if report is not None:
            report.programs.append(subgraph.program({}))
        positions = [at for at, node in enumerate(inputs) if node in weights]
        compiled = CompiledSubgraph(subgraph, positions, compile, report)

        def lect_subgraph(*arguments: Any) -> Any:  # A graph can call only what has a name.
            return compiled.run(*arguments)

        return lect_subgraph

    metadata = _aliasing_metadata()
    written = [] if metadata.tokens else metadata.mutated_inp_runtime_indices
    writes = indexed_writes(graph.graph, written, escaping)
    return partitioner.replace_subgraphs(compile_subgraph, writes)


def _aliasing_metadata() -> ViewAndMutationMeta:
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    return metadata


def _escaping_outputs(graph: GraphModule) -> list[Node]:
    """The outputs but for the new values of written inputs, which torch copies back."""
    metadata = _aliasing_metadata()
    first = len(metadata.tokens) + metadata.num_mutated_inp_runtime_indices
    inputs = {
        first + at
        for at, output in enumerate(metadata.output_info)
        if output.output_type is OutputType.is_input
    }
    outputs = enumerate(graph.graph.output_node().args[0])
    return [x for at, x in outputs if isinstance(x, Node) and at >= first and at not in inputs]


def _weights(graph: GraphModule, tables: bool) -> set[Node]:
    """The constants, parameters and buffers of fixed shape that the graph does not write to.

    A table that is only indexed gains nothing from packing, and as an input it cannot go stale.
    So it counts only with `tables`.
    """
    inputs = graph.graph.find_nodes(op="placeholder")
    metadata = _aliasing_metadata()
    written = {at for at, use in enumerate(metadata.input_info) if use.mutates_data}
    static = [inputs[at] for at in metadata.static_input_indices if at not in written]
    return {
        node
        for node in (*static, *graph.graph.find_nodes(op="get_attr"))
        if isinstance(example(node), torch.Tensor)
        and all(isinstance(size, int) for size in example(node).shape)
        and (tables or not all(u.target in _LOOKUPS and u.args[0] is node for u in node.users))
    }
