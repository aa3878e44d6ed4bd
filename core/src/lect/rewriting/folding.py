"""Replaces an op with values that exist already, or with constants."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from lect.arrays.conversion import Array
from lect.errors import LectError
from lect.execution.reference import Evaluator, Interpreter
from lect.ir.builder import Builder
from lect.ir.op_interfaces import ConstantLike, LowLevel, Pure
from lect.ir.operation import Operation, Value
from lect.ir.scopes import mentioned_symbols
from lect.ir.type_interfaces import ShapedType
from lect.program import Program
from lect.rewriting.editing import Replacement, is_constant, propose
from lect.tracing.tensor import Tensor

# A result of more bytes than this is made only if its operands take as many: folding must not
# expand a broadcast or a quantised weight.
_SMALL_BYTES = 1024
# No op that touches more elements than this is folded. NumPy would be slow at it, and targets
# compute what is constant only once anyway.
_CHEAP_ELEMENTS = 1 << 17


class Folder:
    """Computes an op on the reference if its operands are constants, or else tries its folders."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._evaluators: dict[Hashable, Evaluator | None] = {}

    def propose(self, op: Operation) -> Replacement | None:
        arrays = self._evaluate(op, {})
        if arrays is None:
            return self._by_folders(op)
        values = [_constant(op, *pair) for pair in zip(op.results, arrays, strict=True)]
        return Replacement(op, values, [value.op for value in values if value.op])

    def sweep(self, ops: Iterable[Operation]) -> bool:
        """Folds ops that are in the order of their blocks, and says whether any folded.

        Making a constant costs more than most ops do. So a computed op lets go of its operands and
        stays as a placeholder, and only the results that something else needs become constants.
        """
        computed: dict[Value, Array] = {}
        changed = False
        try:
            for op in ops:
                if op.parent is None:
                    continue
                arrays = self._evaluate(op, computed)
                if arrays is not None:
                    operands = op.operands
                    op.set_operands(())
                    computed.update(zip(op.results, arrays, strict=True))
                    for value in operands:
                        if not value.is_used:
                            _materialize(value, computed)
                    changed = True
                    continue
                for value in op.operands if computed else ():
                    _materialize(value, computed)
                if replacement := self._by_folders(op):
                    replacement.commit()
                    changed = True
        finally:
            for value in list(computed):
                _materialize(value, computed)
        return changed

    def _by_folders(self, op: Operation) -> Replacement | None:
        definition = op.definition
        if definition is None or not definition.folders:
            return None
        operands = [Tensor(v) if isinstance(v.type, ShapedType) else v for v in op.operands]
        arguments, keywords = definition.arguments(op, operands), definition.keywords(op)
        for folder in definition.folders:
            call = functools.partial(folder, *arguments, **keywords)
            if replacement := propose(op, f"the folder {folder.__name__}", call):
                return replacement
        return None

    def _evaluate(self, op: Operation, computed: Mapping[Value, Array]) -> Sequence[Array] | None:
        operands, traits = op.operands, op.kind.interfaces
        for value in operands:
            if value not in computed and not is_constant(value):
                return None
        if Pure not in traits or ConstantLike in traits or op.regions or not op.results:
            return None
        types = [value.type for value in operands + op.results]
        key = (op.kind, len(set(operands)), *types, *op.attributes.items())
        try:
            evaluator = self._evaluators[key]
        except KeyError:
            evaluator = self._evaluators[key] = self._evaluator(op)
        if evaluator is None:
            return None
        try:
            arrays = [v.constant if (a := computed.get(v)) is None else a for v in operands]
            return evaluator(op, arrays)
        except LectError:
            return None  # Whatever is wrong with the op is reported if the program runs it.

    def _evaluator(self, op: Operation) -> Evaluator | None:
        return self._interpreter.evaluator(op) if _is_worth_folding(op) else None

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._program)


def _constant(op: Operation, result: Value[Any], array: Array) -> Value:
    value: Value = op.ir_context.foundation.constant(
        Builder.at(op), array, result.type.element_type
    )
    return value


def _materialize(value: Value, computed: dict[Value, Array]) -> None:
    """Puts a constant in the place of a computed value, and erases what is left without a use."""
    op = value.owner
    if not isinstance(op, Operation) or op.parent is None:
        return
    if value in computed:
        array = computed.pop(value)
        if value.is_used:
            value.replace_with(_constant(op, value, array))
        if len(op.results) == 1 or not any(result in computed for result in op.results):
            op.erase()
    elif not value.is_used and is_constant(value):
        op.erase()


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
