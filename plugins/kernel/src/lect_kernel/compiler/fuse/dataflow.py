"""What fusion knows of a lowered block: each kernel's kind, and which values must be stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.functions import add_guard, constant_of, require_stage
from lect_kernel.compiler.fuse.composition import compose, has_outgrown
from lect_kernel.compiler.fuse.facts import Facts
from lect_kernel.compiler.fuse.formula import Formula
from lect_kernel.compiler.ops import EndsSegment, destination, invoke
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language import ops
from lect_kernel.language.functions import fills_dtype
from lect_kernel.language.indices import own_indices
from lect_kernel.language.records import alias_bytes

MAX_DEPTH = 40
"""Formulas inside one another, which bounds both recursion and a kernel's size."""


class Dataflow:
    """Making one also prepares the block: `kernel.materialize` goes, and index guards come."""

    def __init__(
        self, block: lect.Block, kernels: Mapping[str, Operation], statics: StaticValues
    ) -> None:
        self.statics = statics
        self.kernels: dict[Operation, Operation] = {}
        """For each invocation, in order, the one op of its callee."""
        self.formulas: dict[Operation, Formula] = {}
        self.materialized: set[Value] = set()
        self.destinations: dict[Operation, Value[Any]] = {}
        """For each update, the operand that it is tied to, which fusion takes off it."""
        self._facts = Facts()
        self._required: set[Size] = set()
        self._analysed: dict[Operation, Formula] = {}
        for op in block:
            if op.definition is invoke:
                self._visit_invocation(op, kernels[op.attribute("callee")])
            elif assertion := op.interface(lect.AssertionLike):
                self._facts.add(assertion.size)
                self._required.add(assertion.size)
            elif op.has(EndsSegment) or op.definition is ops.materialize or op is block.terminator:
                self.materialized.update(op.operands)
                if op.definition is ops.materialize:
                    op.replace_with(op.operands)
            elif op.definition is not alias_bytes:
                require_stage(op, op.has(lect.ConstantLike), "lower")

    def _visit_invocation(self, op: Operation, function: Operation) -> None:
        kernel, *others = function.regions[0].block
        is_lowered = kernel.definition in (*ops.FORMULAS, ops.launch, ops.call) and len(others) == 1
        require_stage(op, is_lowered, "lower")
        self.kernels[op] = kernel
        if kernel.definition is ops.call:
            op.set_operands([self._laid_out(operand) for operand in op.operands])
            self.materialized.update(op.operands)
        elif kernel.definition is ops.launch:
            if (updated := destination(op)) is not None:
                op.set_operands(op.operands[:-1])
                self.destinations[op] = updated
                self.materialized.update([updated, *self._earlier_reads(updated, op)])
            self.materialized.update(v for v in op.operands if not self._keeps_rows(v))
        else:
            if kernel not in self._analysed:
                self._analysed[kernel] = Formula(kernel, self._facts)
                for peak in self._analysed[kernel].peaks:
                    self._require(2**63 - 1 - peak, "an index would not fit in 64 bits", op)
            self.formulas[op] = self._analysed[kernel]

    def _earlier_reads(self, value: Value[Any], update: Operation) -> Iterator[Value[Any]]:
        """What to store, so that no read of a value moves past its update and forces a copy."""
        if value in self.statics or value.other_user(self.kernels):
            return
        views = [value]
        for view in views:
            if view is not value and (view.other_user(self.kernels) or update in view.users):
                yield view
                continue
            for reader in view.users:
                if self.is_view(reader):
                    views.append(reader.result)
                elif reader is not update:
                    yield from reader.results

    def _require(self, size: Size, message: str, op: Operation) -> None:
        if size not in self._required and not sizes.nonnegative(size):
            self._required.add(size)
            message = f"{op.attribute('origins')[0].op}: {message}"
            add_guard(lect.Builder.at(op), size, message)

    def is_view(self, op: Operation) -> bool:
        return op in self.formulas and self.formulas[op].view is not None

    def is_scan(self, op: Operation) -> bool:
        return self.kernels[op].definition is ops.scan

    def is_launch(self, op: Operation) -> bool:
        return self.kernels[op].definition is ops.launch

    def is_call(self, op: Operation) -> bool:
        return self.kernels[op].definition is ops.call

    def through_views(
        self, value: Value[Any], indices: Sequence[Size]
    ) -> Iterator[tuple[Value[Any], Sequence[Size]]]:
        """An element of a value, and then the same element in each value that it is a view of."""
        yield value, indices
        while value.op in self.formulas and (view := self.formulas[value.op].view):
            value, indices = value.op.operands[view.operand], compose(view, indices)
            yield value, indices

    def _bases(self, value: Value[Any]) -> Iterator[tuple[Value[Any], Sequence[Size]]]:
        """`through_views` for a value's own indices, as far as views might be inlined."""
        bases = islice(self.through_views(value, own_indices(value.type.shape)), MAX_DEPTH)
        return takewhile(lambda base: not has_outgrown(base[1]), bases)

    def _laid_out(self, value: Value[Any]) -> Value[Any]:
        """The earliest value whose memory holds these elements in order, for a routine to read."""
        shape, own = value.type.shape, own_indices(value.type.shape)
        count, position = sizes.product(shape), sizes.flat_index(own, shape)
        for base, indices in self._bases(value):
            is_whole = sizes.product(base.type.shape) == count and not is_packed(base)
            if is_whole and sizes.flat_index(indices, base.type.shape) == position:
                value = base
        return value

    def _keeps_rows(self, value: Value[Any]) -> bool:
        """Whether a loop kernel that reads along the last axis of a view reads along memory."""
        own = own_indices(value.type.shape)
        if not own or isinstance(own[-1], int) or (last := own[-1].index) is None:
            return True
        for base, indices in self._bases(value):
            offset = indices, base.type.shape
            if base in self.materialized:
                break
        parts = sizes.split(sizes.flat_index(*offset), last)
        return parts is not None and parts[0] in (0, 1)


def is_packed(value: Value[Any]) -> bool:
    """Whether it is a constant that is stored in fewer bits than its dtype has."""
    return constant_of(value) is not None and not fills_dtype(value.type.element_type)
