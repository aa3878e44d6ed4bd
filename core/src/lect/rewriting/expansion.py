"""Finds out which ops a NumPy function of a pattern stands for, by tracing it.

Traced on sample types it gives a skeleton, which says where the operands are. Traced again on
the types that were found there, it gives the exact ops, attributes and constants to expect.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lect.errors import LectError
from lect.ir.builder import Builder
from lect.ir.context import IrContext
from lect.ir.op_interfaces import ConstantLike, Pure
from lect.ir.operation import Block, Value
from lect.ir.types import Type
from lect.location import UNKNOWN
from lect.rewriting.patterns import ArrayCall, OpCall, PatternConstant, PatternNode, PatternVariable
from lect.tracing.tensor import Tensor

# The dtypes of the first operand and of the others, and the ranks, that skeletons are traced on.
_SAMPLE_DTYPES = [
    (np.float32, np.float32),
    (np.int64, np.int64),
    (np.bool_, np.bool_),
    (np.bool_, np.float32),
    (np.float32, np.int64),
]
_SAMPLE_RANKS = (2, 3, 4, 5, 1)

# A skeleton holds nothing of a context, so all contexts with the same plugin share it.
_skeletons: dict[Hashable, list[OpCall]] = {}


class Expansion(NamedTuple):
    root: OpCall
    type: Type
    op_count: int


def skeletons(ctx: IrContext, call: ArrayCall) -> list[OpCall]:
    """The shortest forms of `call`, without their attributes and the values of their constants."""
    implementation = ctx.array_functions.get(call.function)
    if implementation is None:
        return []
    key = implementation, repr(call.arguments), repr(call.keywords)
    if key not in _skeletons:
        found = list(_samples(ctx, call))
        if not found:
            raise LectError(
                f"which ops {call.function.__name__} stands for with these arguments is not "
                "clear; call the op itself in the pattern"
            )
        fewest = min(sample.op_count for sample in found)
        shortest = {repr(s.root): s.root for s in found if s.op_count == fewest}
        _skeletons[key] = list(shortest.values())
    return _skeletons[key]


def _samples(ctx: IrContext, call: ArrayCall) -> Iterator[Expansion]:
    for first, others in _SAMPLE_DTYPES:
        dtypes = [first] + [others] * (len(call.operands) - 1)
        for rank in _SAMPLE_RANKS:
            types = [ctx.foundation.tensor_type((12,) * rank, dtype) for dtype in dtypes]
            if sample := expand(ctx, call, types, exact=False):
                yield sample
                if sample.op_count == 1 and first is np.float32:
                    return
                break


def expand(
    ctx: IrContext, call: ArrayCall, types: Sequence[Type], *, exact: bool = True
) -> Expansion | None:
    """What `call` builds on operands of `types`. None if a pattern cannot describe that."""
    block = Block(types)

    def filled(item: Any) -> Any:
        if isinstance(item, PatternVariable):
            return Tensor(block.arguments[int(item.name)])
        return type(item)(map(filled, item)) if type(item) in (list, tuple) else item

    nodes: dict[Value, PatternNode] = {
        v: PatternVariable(str(at)) for at, v in enumerate(block.arguments)
    }
    with Builder(ctx, block, location=UNKNOWN):
        try:
            keywords = {name: filled(item) for name, item in call.keywords.items()}
            result = ctx.array_functions[call.function](*filled(call.arguments), **keywords)
        except (LectError, TypeError, ValueError, IndexError):
            return None
    count = 0
    for op in block:
        if op.has(ConstantLike):
            nodes[op.result] = PatternConstant(op.result.constant if exact else None)
        elif op.results:
            if op.regions or op.definition is None or not op.has(Pure):
                return None
            operands = tuple(op.definition.arguments(op, [nodes[v] for v in op.operands]))
            attributes = op.definition.keywords(op) if exact else {}
            for at, value in enumerate(op.results):
                nodes[value] = OpCall(op.definition, operands, attributes, at)
            count += 1
    root = nodes.get(result.value) if isinstance(result, Tensor) else None
    return Expansion(root, result.type, count) if isinstance(root, OpCall) else None
