"""Finds work that the kernels of several ops have in common, which `cse` ran too early to see.

A matmul and an embedding look-up lay out the same weights, and several matmuls quantise the same
activations. Only what is stored anyway is shared: a formula that had two readers would not fuse.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lect import Operation, Value
from lect_kernel.compiler.functions import constant_of, types_of
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language import ops

_MAX_DEPTH = 12
_MAX_COMPARED = 256  # Elements of a constant.


class Repeats:
    """Of the lowered ops of one block."""

    def __init__(self, statics: StaticValues) -> None:
        self._statics = statics
        self._formulas: dict[Value, Operation] = {}
        self._stored: dict[Hashable, list[tuple[Operation, Sequence[Value[Any]]]]] = {}
        self._structures: dict[Operation, Hashable] = {}

    def earlier(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value[Any]] | None:
        """The results of an op that was recorded, and computes what `op` would."""
        for other, results in self._stored.get(self._key(op, operands), ()):
            if self._structure(other) == self._structure(op):
                is_random = any(inner.definition is ops.entropy for inner in op.walk())
                return None if is_random else results
        return None

    def record(self, op: Operation, operands: Sequence[Value], results: Sequence[Value]) -> None:
        if (key := self._key(op, operands)) is not None:
            self._stored.setdefault(key, []).append((op, results))
        elif op.definition not in (ops.launch, ops.call) and len(results) == 1:
            self._formulas[results[0]] = op

    def _key(self, op: Operation, operands: Sequence[Value]) -> Hashable:
        is_launch = op.definition is ops.launch and not op.attribute("tied")
        if is_launch or (op.definition is ops.materialize and operands[0] in self._statics):
            return (*types_of(op.results), *[self._source(value, 0) for value in operands])
        return None

    def _source(self, value: Value[Any], depth: int) -> Hashable:
        """Equal for values that equal formulas give from the same stored ones."""
        if (
            constant_of(value)
            and sum(value.type.shape) <= _MAX_COMPARED
            and len(value.type.shape) < 2
        ):
            return value.type, value.constant.tobytes()
        formula = self._formulas.get(value)
        if formula is None or value.op is None or depth == _MAX_DEPTH:
            return value
        operands = value.op.operands
        if len(operands) > 1 and value not in self._statics:
            return value
        return self._structure(formula), *[self._source(x, depth + 1) for x in operands]

    def _structure(self, op: Operation) -> Hashable:
        if op not in self._structures:
            numbers: dict[Value, int] = {}
            parts = []
            for inner in op.walk():
                arguments = [a for region in inner.regions for a in region.block.arguments]
                for value in (*inner.results, *arguments):
                    numbers[value] = len(numbers)
                lengths = [len(list(region.block)) for region in inner.regions]
                operands = [numbers.get(value) for value in inner.operands]
                types = types_of(inner.results)
                parts.append((inner.kind, *operands, *inner.attributes.items(), *types, *lengths))
            self._structures[op] = tuple(parts)
        return self._structures[op]
