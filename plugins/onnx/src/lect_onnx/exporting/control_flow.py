"""Branches and loops."""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper

import lect_nn_ops as nn
from lect import Operation, Region, Tensor
from lect_onnx.exporting.graph import GraphBuilder, value_info
from lect_onnx.exporting.translation import finish, rule, translate


def _subgraph(outer: GraphBuilder, region: Region, name: str) -> onnx.GraphProto:
    graph, fresh = GraphBuilder(outer.contents, outer), outer.contents.name
    inputs = []
    for argument in region.block.arguments:
        inputs.append(value_info(fresh("argument"), argument))
        graph.define(argument, inputs[-1].name)
    results = [(fresh("result"), value) for value in translate(region.block, graph)]
    return finish(graph, fresh(name), inputs, results)


@rule(nn.if_)
def _if(graph: GraphBuilder, op: Operation, condition: Tensor, **branches: Region) -> list[str]:
    then, otherwise = (_subgraph(graph, branches[name], name) for name in ("then", "otherwise"))
    return graph.outputs_of(
        "If", len(op.results), condition, then_branch=then, else_branch=otherwise
    )


@rule(nn.loop)
def _loop(graph: GraphBuilder, op: Operation, *operands: Tensor, body: Region) -> list[str]:
    steps = _subgraph(graph, body, "body")
    # ONNX's body also takes the condition, which is true whenever it runs.
    running = helper.make_tensor_value_info(graph.contents.name("running"), TensorProto.BOOL, [])
    steps.input.insert(1, running)
    return graph.outputs_of("Loop", len(op.results), *operands, body=steps)
