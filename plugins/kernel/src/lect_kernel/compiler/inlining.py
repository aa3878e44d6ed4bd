"""Computes one element of a block's result inside a loop kernel, where its ops are all formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.checking import CheckingCloner
from lect_kernel.compiler.cloning import Readable, both
from lect_kernel.language import loops, ops
from lect_kernel.language.accumulator import Accumulator
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.indices import binding, bound_index, own_indices
from lect_kernel.language.scalar import Scalar, as_size, rounded, scalar


def can_inline(block: lect.Block) -> bool:
    """Whether each op is a formula of real numbers, a constant number, or made of those."""

    def suits(op: Operation) -> bool:
        if op.has(lect.Terminator) or op.has(lect.AssertionLike):
            return True
        if op.has(lect.ConstantLike):
            return bool(sizes.product(op.result.type.shape) == 1)
        if op.definition is ops.compute:
            inside = list(op.walk())[1:]
            return all(value.type.kind != "c" for each in inside for value in each.results)
        body = op.definition.instance(op).body if op.definition else None
        return body is not None and can_inline(body)

    return all(map(suits, block))


def reads_pointwise(op: Operation, operand: int) -> bool:
    """Whether an element of the result needs only the element at its own place in an operand."""
    if op.definition is not ops.compute:
        return op.has(lect.Elementwise)
    own = own_indices(op.result.type.shape)
    return all(
        [
            None if i is None else sizes.substitute(i, binding(own))
            for i in load.attribute("indices")
        ]
        == list(own)
        for load in op.regions[0].block.arguments[operand].users
    )


def inline_element(
    block: lect.Block,
    arguments: Sequence[Readable],
    indices: Sequence[Any],
    mask: Scalar | None = None,
) -> Scalar:
    """The element at `indices` of what `block` gives. Its arguments are read as `Memory` is.

    The lanes that `mask` picks must be in range. Each index that a formula computes is checked.
    """
    assert block.terminator is not None
    result = _tensors(block, arguments)[block.terminator.operands[0]]
    return result.read([as_size(i) for i in indices], mask)


def _tensors(block: lect.Block, arguments: Sequence[Readable]) -> dict[Value, Readable]:
    tensors: dict[Value, Readable] = dict(zip(block.arguments, arguments, strict=True))
    for op in block:
        operands = [tensors[value] for value in op.operands]
        if op.has(lect.ConstantLike):
            tensors[op.result] = _Number(op.result)
        elif op.definition is ops.compute:
            tensors[op.result] = _Formula(op, operands)
        elif op.results and op.definition:
            body = op.definition.instance(op).body
            assert body is not None and body.terminator is not None
            inside = _tensors(body, operands)
            given = [inside[value] for value in body.terminator.operands]
            tensors.update(zip(op.results, given, strict=True))
    return tensors


@dataclass(frozen=True)
class _Number:
    value: Value[Any]

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return scalar(self.value.constant.reshape(()), self.value.type.element_type)


@dataclass(frozen=True, eq=False)
class _Formula:
    op: Operation
    operands: Sequence[Readable]

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        known, element = Emitter.current().known, self.op.result.type.element_type
        if (entry := (self, None if mask is None else mask.value, *key)) not in known:
            found = _Inliner(self, key, mask).run(self.op.regions[0].block)
            known[entry] = rounded(found, element)
        return known[entry]  # type: ignore[no-any-return]


class _Inliner(CheckingCloner):
    def __init__(self, formula: _Formula, indices: Sequence[Size], mask: Scalar | None) -> None:
        arguments = formula.op.regions[0].block.arguments
        super().__init__(dict(zip(arguments, formula.operands, strict=True)), binding(indices))
        self._own = binding(own_indices(formula.op.result.type.shape))
        self._mask = mask
        self._lanes = max(Emitter.current().lanes_of(*indices), 1 if mask is None else mask.lanes)

    def on_reduce(self, op: Operation) -> Scalar:
        extent = sizes.maximum(self.size(op.attribute("extent")), 0)
        total = Accumulator(op.attribute("function"), op.result.type.dtype, extent, self._lanes)
        for k in loops.loop(extent):
            self.known[bound_index(op)] = as_size(k)
            total.combine(self.run(op.regions[0].block))
        return total.value

    def checked_index(self, load: Operation, axis: int, size: Size) -> tuple[Size, bool]:
        is_own = isinstance(size, int) or all(index in self._own for index in size.indices)
        own, extent = sizes.substitute(size, self._own), load.operands[0].type.shape[axis]
        is_proved = is_own and sizes.nonnegative(own) and sizes.nonnegative(extent - 1 - own)
        return self.size(size), not is_proved

    def load(self, tensor: Readable, indices: Sequence[Size], inside: Scalar) -> Scalar:
        # The first lane is always present, so a read that all lanes share needs no mask of theirs.
        varies = Emitter.current().lanes_of(*indices) > 1
        found = tensor.read(indices, both(self._mask if varies else None, inside))
        return found if found.size is not None else scalar(found, found.element.carrier)

    def fault(self, condition: Scalar, detail: Scalar, check: ops.BoundsCheck) -> None:
        failed = condition if self._mask is None else condition & self._mask
        loops.emit_fault(failed, detail, check=check)
