"""Replaces an op with values that exist already, or with constants."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lect.errors import LectError
from lect.execution.reference import Interpreter
from lect.ir.builder import Builder
from lect.ir.interfaces import ConstantLike, LowLevel, Pure, ShapedType
from lect.ir.operation import Operation, Value
from lect.ir.scopes import mentioned_symbols
from lect.rewriting.editing import Replacement, propose
from lect.tracing.tensor import Tensor

if TYPE_CHECKING:
    from lect.ir.program import Program

# A result of more bytes than this is made only if its operands take as many: folding must not
# expand a broadcast or a quantised weight.
_SMALL_BYTES = 1024
# No op that touches more elements than this is folded. NumPy would be slow at it, and targets
# compute what is constant only once anyway.
_CHEAP_ELEMENTS = 1 << 17


class Folder:
    """Tries an op's own folders, and then the reference if the operands are constants."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._program)

    def propose(self, op: Operation) -> Replacement | None:
        definition, traits = op.kind.definition, op.kind.interfaces
        if definition is None or ConstantLike in traits:
            return None
        if definition.folders:
            operands = [Tensor(v) if isinstance(v.type, ShapedType) else v for v in op.operands]
            arguments, keywords = definition.arguments(op, operands), definition.keywords(op)
            for folder in definition.folders:
                call = functools.partial(folder, *arguments, **keywords)
                if replacement := propose(op, f"the folder {folder.__name__}", call):
                    return replacement
        for operand in op.operands:
            owner = operand.owner
            if not isinstance(owner, Operation) or ConstantLike not in owner.kind.interfaces:
                return None
        if Pure not in traits or op.regions or not op.results or not _is_worth_folding(op):
            return None
        return self._evaluate(op)

    def _evaluate(self, op: Operation) -> Replacement | None:
        try:
            arrays = self._interpreter.run_op(op, [v.constant for v in op.operands], {}, {})
        except LectError:
            return None  # Whatever is wrong with the op is reported if the program runs it.
        builder, make = Builder.at(op), op.ir_context.foundation.constant
        values = [
            make(builder, array, result.type.element_type)
            for array, result in zip(arrays, op.results, strict=True)
        ]
        return Replacement(op, values, [value.op for value in values if value.op])


def _is_worth_folding(op: Operation) -> bool:
    operands = set(op.operands)
    if not all(isinstance(value.type, ShapedType) for value in (*operands, *op.results)):
        return False
    if mentioned_symbols(op) or _elements(operands) > _CHEAP_ELEMENTS:
        return False
    return _bytes(op.results) <= max(_SMALL_BYTES, _bytes(operands)) and _stays_small(op)


def _stays_small(op: Operation) -> bool:
    """Whether the results of `op`, and all that its body computes on the way, are small."""
    if _elements(op.results) > _CHEAP_ELEMENTS:
        return False
    if op.definition is None or op.regions or op.has(LowLevel):
        return True
    return all(map(_stays_small, op.definition.instance(op).body or ()))


def _count(value: Value) -> int:
    """The number of elements, where a size that the data decides counts as one."""
    shape = value.type.shape if isinstance(value.type, ShapedType) else ()
    return math.prod([size for size in shape if isinstance(size, int)])


def _elements(values: Iterable[Value]) -> int:
    return sum(map(_count, values))


def _bytes(values: Iterable[Value[ShapedType]]) -> int:
    return sum([_count(value) * value.type.element_type.bits for value in values]) // 8
