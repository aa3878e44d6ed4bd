"""What a plan runs in each call, as a tree: segments, and the ops between them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import lect
from lect import LectError, Operation, Value, sizes
from lect_kernel.compiler import control
from lect_kernel.compiler.bufferize.accessors import Plan, Segment
from lect_kernel.compiler.functions import constant_of, returned
from lect_kernel.compiler.lower.host_kernels import host_kernels
from lect_kernel.compiler.ops import EndsSegment, host


class Statement(NamedTuple):
    """`dying` are the operands and results that nothing reads after this statement."""

    node: Any
    dying: frozenset[Value]


class Body:
    """Nodes to run in order. A value that is neither an argument nor made here is static.

    A node has `inputs` and `outputs`: a `Segment`, a `Control`, or a `Body` that is run as one.
    """

    def __init__(
        self, inputs: Sequence[Value[Any]], nodes: Sequence[Any], outputs: Sequence[Value[Any]]
    ) -> None:
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs
        statements, alive = [], set[Value](outputs)
        for node in reversed(nodes):
            used = {*node.inputs, *node.outputs}
            statements.append(Statement(node, frozenset(used - alive)))
            alive |= used
        self.statements = statements[::-1]
        self.unused = [value for value in inputs if value not in alive]

    @classmethod
    def of(cls, plan: Plan, block: lect.Block) -> Body:
        nodes: list[Segment | Control] = []
        for op in block:
            if op.has(EndsSegment):
                nodes.append(_CONTROLS[op.definition](op, plan))
            elif (segment := plan.segments.get(op)) and not segment.is_setup:
                nodes.append(segment)
        return cls(block.arguments, nodes, returned(block))

    def walk(self) -> Iterator[Segment | Control]:
        """The nodes at any depth, each after those of its bodies."""
        for node in self.nodes:
            for body in node.bodies if isinstance(node, Control) else ():
                yield from body.walk()
            yield node


class Control:
    """An op between segments. Its last operands are `captured`, the last arguments of its bodies.

    Where a value passes to a body's argument or to a result, a size that is a new symbol there
    takes the value's extent. Any other size must equal it, or else the call fails.
    """

    captured: Sequence[Value[Any]] = ()

    def __init__(self, op: Operation, plan: Plan) -> None:
        self.op, self.inputs, self.outputs, self._plan = op, op.operands, op.results, plan
        self.bodies = [Body.of(plan, block) for block in plan.functions.bodies(op)]

    @property
    def source(self) -> Operation:
        return self._plan.source_of(self.op.attribute("origin"))

    def error(self, message: str) -> LectError:
        return self.source.error(message, LectError)

    def wrong_extent(self, type: lect.ShapedType, axis: int, extent: int) -> LectError:
        return self.error(f"a value of type {type} would have {extent} elements along axis {axis}")


class HostCall(Control):
    """A `kernel.host`."""

    def __init__(self, op: Operation, plan: Plan) -> None:
        super().__init__(op, plan)
        self.inner, _ = op.regions[0].block
        own = len(self.inner.operands)
        self.arguments, self.captured = op.operands[:own], op.operands[own:]

    def kernel(self, target: str) -> lect.Kernel:
        kernel = host_kernels(self.inner, target)[self.op.attribute("kernel")]
        return kernel.prepared_for(self.inner)


class Branch(Control):
    """A `plan.if`."""

    def __init__(self, op: Operation, plan: Plan) -> None:
        super().__init__(op, plan)
        self.condition, self.captured = op.operands[0], op.operands[1:]


class Loop(Control):
    """A `plan.loop`."""

    def __init__(self, op: Operation, plan: Plan) -> None:
        super().__init__(op, plan)
        carried = op.attribute("carried")
        (self.body,) = self.bodies
        self.count, self.condition, *operands = op.operands
        self.initial, self.captured = operands[:carried], operands[carried:]
        self.iteration, *self.state = self.body.inputs[: 1 + carried]
        self.goes_on, *given = self.body.outputs
        self.following, self.rows = given[:carried], given[carried:]
        self.final, self.stacks = op.results[:carried], op.results[carried:]

    @property
    def is_counted(self) -> bool:
        """Whether only `count` ends it, once it has begun."""
        return constant_of(self.goes_on) is not None and bool(self.goes_on.constant)

    def ragged_rows(self) -> LectError:
        return self.error("a value to stack changed its shape between iterations")


class SizeDefinition(Control):
    """A `plan.define_sizes`."""

    def negative_sizes(self, values: Sequence[int]) -> LectError:
        return self.error(f"sizes cannot be negative, but these are {list(values)}")


_CONTROLS: dict[object, type[Control]] = {
    host: HostCall,
    control.if_: Branch,
    control.loop: Loop,
    control.define_sizes: SizeDefinition,
}


def with_symbols_of(known: Collection[str], values: Iterable[Value[Any]]) -> frozenset[str]:
    """The symbols that have values once these tensors exist."""
    shapes = [value.type.shape for value in values if isinstance(value.type, lect.ShapedType)]
    return sizes.symbols(*(size for shape in shapes for size in shape)).union(known)
