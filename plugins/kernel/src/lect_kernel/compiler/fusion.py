"""Fusion: which buffers exist in memory, and which are computed where they are read.

A view is always computed in place. Any other formula is if each of its elements is then computed
once. What is left are the roots. A root that reads a loop kernel's result element for element
becomes that kernel's epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from lect import Size, sizes
from lect_kernel.compiler.formula import Access, Pattern, binding, own_indices
from lect_kernel.compiler.graph import Buffer, Graph, Guard, Node
from lect_kernel.language import ops

_MAX_DEPTH = 40  # Formulas inside one another, which bounds both recursion and a kernel's size.
_CHEAP = 4


@dataclass(frozen=True)
class _Reading:
    """One way in which a root gets at a buffer: through `path`, from the root down."""

    root: Node
    path: tuple[Access, ...] = ()
    repeats: bool = False

    def through(self, access: Access) -> _Reading:
        if access.pattern is Pattern.IDENTITY:
            return self
        repeats = self.repeats or access.pattern is Pattern.REPEATING
        return _Reading(self.root, (*self.path, access), repeats)


@dataclass(eq=False)
class Fused:
    """A root, the formulas that are computed inside it, and perhaps the launch that it follows."""

    root: Node
    inlined: set[Node] = field(default_factory=set)
    launch: Node | None = None
    path: tuple[Access, ...] = ()
    """From the root to the result of `launch`."""
    outputs: list[Buffer] = field(default_factory=list)


def fuse(graph: Graph) -> list[Fused | Node | Guard]:
    """The steps of the graph, with only host ops left as nodes and with dead work dropped."""
    nodes = [step for step in graph.steps if isinstance(step, Node)]
    for node in nodes:
        for buffer in node.inputs if node.is_launch else ():
            buffer.is_needed |= not _keeps_rows(buffer)
    readings: defaultdict[Buffer, dict[_Reading, None]] = defaultdict(dict)
    depths: defaultdict[Buffer, int] = defaultdict(int)
    roots: dict[Node, Fused] = {}
    for node in reversed(nodes):
        if node.host_kernel or not any(b.is_needed or readings[b] for b in node.outputs):
            continue
        result = node.outputs[0]
        ways, depth = list(readings[result]), depths[result] + 1
        if reshaping := _only_reshaped(node, ways, roots):
            # The elements are in the right order already: compute them straight into place.
            roots[node] = Fused(node, outputs=roots.pop(reshaping).outputs)
            ways, depth = [_Reading(node)], 0
        elif not result.is_needed and depth <= _MAX_DEPTH and _is_inlined(node, ways, roots):
            for way in ways:
                roots[way.root].inlined.add(node)
        elif node.is_launch and _takes_epilogue(node, ways, roots):
            fused = roots[ways[0].root]
            fused.launch, fused.path = node, ways[0].path
            ways, depth = [_Reading(fused.root)], 0
        else:
            roots[node] = Fused(node, outputs=node.outputs)
            ways, depth = [_Reading(node)], 0
        for buffer, way in _reads(node, ways):
            readings[buffer][way] = None
            depths[buffer] = max(depths[buffer], depth)
    return [
        step if isinstance(step, Guard) or step.host_kernel else roots[step]
        for step in graph.steps
        if isinstance(step, Guard) or step.host_kernel or step in roots
    ]


def _reads(node: Node, ways: list[_Reading]) -> Iterator[tuple[Buffer, _Reading]]:
    for way in ways:
        if node.formula is None:
            yield from ((buffer, _Reading(way.root, (), True)) for buffer in node.inputs)
        else:
            for access in node.formula.accesses.values():
                yield node.inputs[access.operand], way.through(access)


def _is_inlined(node: Node, ways: list[_Reading], roots: dict[Node, Fused]) -> bool:
    formula, result = node.formula, node.outputs[0]
    if formula is None:
        return False
    if formula.view or (not node.inputs and not formula.reduces and formula.cost <= _CHEAP):
        return True
    way = ways[0]
    if len(ways) > 1 or (formula.reduces and roots[way.root].launch):
        return False
    if result.is_static and not way.root.outputs[0].is_static:
        # Computing it once is best, unless that would unpack a table of which a few rows are read.
        looked_up = any(None in access.indices for access in way.path)
        packed = sum(buffer.count * buffer.element.bits for buffer in node.inputs)
        return looked_up and not formula.reduces and packed < result.count * result.element.bits
    return not way.repeats


def _takes_epilogue(launch: Node, ways: list[_Reading], roots: dict[Node, Fused]) -> bool:
    if len(launch.outputs) != 1 or launch.outputs[0].is_needed or len(ways) != 1:
        return False
    if launch.op.definition is ops.call:
        return False
    way, fused = ways[0], roots[ways[0].root]
    result = launch.op.regions[0].block.arguments[-1]
    return (
        not way.repeats
        and fused.launch is None
        and launch.outputs[0].is_static == way.root.outputs[0].is_static
        and all(access.is_invertible for access in way.path)
        and all(node.formula and not node.formula.reduces for node in (way.root, *fused.inlined))
        and all(user.definition is ops.write for user in result.users)
    )


def _only_reshaped(node: Node, ways: list[_Reading], roots: dict[Node, Fused]) -> Node | None:
    """The root that reads `node`, if all that it does is reshape it."""
    can_move = not node.formula.view if node.formula else node.op.definition is ops.call
    if not can_move or len(node.outputs) != 1 or node.outputs[0].is_needed or len(ways) != 1:
        return None
    root, path = ways[0].root, ways[0].path
    is_reshape = (
        all(n.formula and n.formula.view for n in (root, *roots[root].inlined))
        and all(access.pattern is Pattern.RESHAPE for access in path)
        and roots[root].launch is None
        and node.outputs[0].is_static == root.outputs[0].is_static
    )
    return root if is_reshape else None


def _keeps_rows(buffer: Buffer) -> bool:
    """Whether a loop kernel that reads along the last axis of a view reads along memory."""
    own = indices = own_indices(buffer.shape)
    for _ in range(_MAX_DEPTH):
        node = buffer.producer
        if buffer.is_needed or node is None or node.formula is None or node.formula.view is None:
            break
        view, at = node.formula.view, binding(indices)
        indices = tuple(sizes.substitute(i, at) for i in view.indices if i is not None)
        buffer = node.inputs[view.operand]
    last: Size = own[-1] if own else 0
    if isinstance(last, int):
        return True
    parts = sizes.split(sizes.flat_index(indices, buffer.shape), last.name or "")
    return parts is not None and parts[0] in (0, 1)
