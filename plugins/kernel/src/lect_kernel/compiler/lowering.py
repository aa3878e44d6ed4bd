"""Lowering: each op becomes the target's kernel if one accepts it, else its body."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import lect
from lect import LectError, Operation, Value, sizes
from lect_kernel.compiler.code import KernelCode
from lect_kernel.compiler.formula import Formula, binding, own_indices
from lect_kernel.compiler.graph import Buffer, Graph, Guard, Node
from lect_kernel.compiler.machine import choosing_for
from lect_kernel.evaluation import fills_dtype
from lect_kernel.language import ops

_MAX_NESTING = 100


def lower(block: lect.Block, target: str, outside: Mapping[Value, Buffer] | None = None) -> Graph:
    """`outside` holds the buffers of the values that a nested block uses from around it."""
    inputs = [Buffer(argument.type) for argument in block.arguments]
    buffers = dict(zip(block.arguments, inputs, strict=True))
    captured = []
    for value, outer in (outside or {}).items():
        buffers[value] = outer if outer.constant else Buffer(outer.type)
        if not outer.constant:
            captured.append(outer)
            inputs.append(buffers[value])
    lowering = _Lowering(target)
    outputs = lowering.block(block, buffers, None, 0)
    for output in outputs:
        output.is_needed = True
    return Graph(inputs, outputs, lowering.steps, captured)


def _laid_out(buffer: Buffer) -> Buffer:
    """A buffer whose memory holds these elements in order: views that move nothing are skipped."""
    found, indices = buffer, own_indices(buffer.shape)
    count, position = buffer.count, sizes.flat_index(indices, buffer.shape)
    for _ in range(_MAX_NESTING):
        node = buffer.producer
        if node is None or node.formula is None or (view := node.formula.view) is None:
            break
        at = binding(indices)
        indices = tuple(sizes.substitute(i, at) for i in view.indices if i is not None)
        buffer = node.inputs[view.operand]
        if buffer.count == count and sizes.flat_index(indices, buffer.shape) == position:
            found = buffer
    if found.constant and not fills_dtype(found.element):  # Its own storage is packed.
        return Buffer(found.type, data=found.constant.value, is_static=True)
    found.is_needed = True
    return found


def _needs_sizes(node: Node) -> bool:
    """Whether it depends on a size that only a call gives."""
    if node.formula:
        return bool(node.formula.symbols)
    op = node.op
    extents = [extent for result in op.results for extent in result.type.shape]
    if op.definition is ops.call:
        return bool(sizes.symbols(*extents, *op.attribute("arguments", ())))
    code = KernelCode(op.regions[0].block, op.attribute("tasks"), op.attribute("work"))
    return bool(sizes.symbols(*extents, code.tasks, code.work) or code.symbols)


class _Lowering:
    """Walks bodies where they are, without copying them, so that equal ops share one `Formula`."""

    def __init__(self, target: str) -> None:
        self.steps: list[Node | Guard] = []
        self._target = target
        self._facts: dict[lect.Size, None] = {}
        self._formulas: dict[Operation, Formula] = {}
        self._traced: dict[Hashable, lect.Block] = {}

    def block(
        self, block: lect.Block, buffers: dict[Value, Buffer], source: Operation | None, depth: int
    ) -> list[Buffer]:
        for op in block:
            inputs = [buffers[operand] for operand in op.operands]
            if op.has(lect.Terminator):
                return inputs
            if op.definition in (ops.launch, ops.call) and source is None:
                raise op.error("nothing checks a loop kernel, so only a lect.Kernel may give one")
            outputs = self._op(op, inputs, buffers, source or op, depth)
            buffers.update(zip(op.results, outputs, strict=True))
        return []

    def _op(
        self,
        op: Operation,
        inputs: list[Buffer],
        buffers: Mapping[Value, Buffer],
        source: Operation,
        depth: int,
    ) -> Sequence[Buffer]:
        if constant := op.interface(lect.ConstantLike):
            is_tensor = isinstance(op.result.type, lect.ShapedType)
            data = constant.storage if is_tensor else None
            return [Buffer(op.result.type, None, constant, data, is_static=is_tensor)]
        if assertion := op.interface(lect.AssertionLike):
            self._require(assertion.size, assertion.message, source)
            return []
        if op.definition is ops.materialize:
            inputs[0].is_needed = True
            return inputs
        if op.definition is ops.launch:
            return self._native(Node(op, source, inputs))
        if op.definition is ops.call:
            return self._native(Node(op, source, [_laid_out(buffer) for buffer in inputs]))
        if op.definition is ops.compute:
            formula = self._formulas.get(op) or Formula(op, self._facts)
            self._formulas[op] = formula
            if not formula.is_complex:
                return self._native(Node(op, source, inputs, formula=formula))
        choosing_for.set(dict(zip(op.operands, [b.is_static for b in inputs], strict=True)))
        try:
            kernel = op.ir_context.kernels(self._target).select(op)
        finally:
            choosing_for.set(None)
        body = self._body(op, kernel) if kernel is None or kernel.is_traced else None
        if op.definition and (kernel or body is None):
            for condition in op.definition.instance(op).conditions():
                self._require(condition.size, condition.message, source)
        if body is not None:
            if depth > _MAX_NESTING:
                raise source.error(f"its kernel for {self._target} needs itself", LectError)
            arguments = dict(zip(body.arguments, inputs, strict=True))
            return self.block(body, arguments, source, depth + 1)
        kernel = kernel or op.ir_context.kernels("reference").select(op)
        if kernel is None:
            raise op.error(f"has neither a body nor a kernel for {self._target}", LectError)
        return self._host(Node(op, source, inputs, host_kernel=kernel), buffers)

    def _body(self, op: Operation, kernel: lect.Kernel | None) -> lect.Block | None:
        if op.definition is None or op.regions:
            return None
        key = (kernel, op.kind, *[v.type for v in op.operands], *op.attributes.items())
        if key in self._traced:
            return self._traced[key]
        instance = kernel.trace(op) if kernel else op.definition.instance(op)
        if instance.body is not None and instance.own_symbols:
            # The sizes that this op learns from its data have names of their own.
            body = lect.Block(operand.type for operand in op.operands)
            builder = lect.Builder(op.ir_context, body, location=lect.Location())
            results = builder.inline(instance.body, body.arguments, instance.symbols_of(op))
            op.ir_context.foundation.terminate(builder, results)
            return body
        if instance.body is not None:
            self._traced[key] = instance.body
        return instance.body

    def _require(self, size: lect.Size, message: str, source: Operation) -> None:
        if size not in self._facts and not sizes.nonnegative(size):
            self._facts[size] = None
            self.steps.append(Guard(size, message, source))

    def _native(self, node: Node) -> list[Buffer]:
        shapes = [result.type.shape for result in node.op.results]
        for extent in {extent: None for shape in shapes for extent in shape}:
            self._require(extent, f"the size {extent} would be negative", node.source)
        if node.formula:
            for peak in node.formula.peaks:
                self._require(2**63 - 1 - peak, "an index would not fit in 64 bits", node.source)
        is_static = all(buffer.is_static for buffer in node.inputs) and not _needs_sizes(node)
        node.outputs = [Buffer(r.type, node, is_static=is_static) for r in node.op.results]
        self.steps.append(node)
        return node.outputs

    def _host(self, node: Node, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        for region in node.op.regions:
            graph = None
            if not node.op.has(lect.LowLevel):
                outside = {value: buffers[value] for value in region.captures()}
                graph = lower(region.block, self._target, outside)
                node.inputs = [*node.inputs, *graph.captured]
            node.regions.append(graph)
        for buffer in node.inputs:
            buffer.is_needed = True
        node.outputs = [Buffer(result.type, node) for result in node.op.results]
        self.steps.append(node)
        return node.outputs
