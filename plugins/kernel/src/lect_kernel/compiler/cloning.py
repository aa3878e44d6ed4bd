"""Clones kernel IR into the kernel that is being traced, with other indices and other memories.

Fusing, vectorising and attaching an epilogue are all such clones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

import lect
from lect import Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.compiler.storage import Stored
from lect_kernel.language import loops, ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.formulas import reduce
from lect_kernel.language.indices import bound_index, lane_count
from lect_kernel.language.memory import entropy, fold
from lect_kernel.language.scalar import UFUNCS, Scalar, apply, as_size, index, scalar, where

# These can be simplified once their operands are known better.
_RECONSIDERED = {"lt": np.less, "le": np.less_equal, "pow": np.power}


class Readable(Protocol):
    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar: ...


def both(a: Scalar | None, b: Scalar | None) -> Scalar | None:
    """Two masks as one. None picks every lane."""
    combined = b if a is None else a if b is None else a & b
    return None if combined is not None and combined.literal else combined


class KernelCloner:
    """`values` holds the memories for the block's arguments, and `known` the indices.

    Lanes that `tail` leaves out neither touch memory nor fault.
    """

    def __init__(
        self,
        values: Mapping[Value, Any],
        known: Mapping[Index, Size],
        tail: Scalar | None = None,
    ) -> None:
        self.values = dict(values)
        self.known = dict(known)
        self.tail = tail

    def run(self, block: lect.Block) -> Any:
        """Gives what the block's terminator does, if that is one value."""
        return next(iter(self.run_all(block)), None)

    def run_all(self, block: lect.Block) -> list[Scalar]:
        for op in block:
            operands = [self.values[operand] for operand in op.operands]
            if op is block.last and op.has(lect.Terminator):
                self.finish(op)
                return operands
            result = self.op(op, operands)
            if op.results:
                self.values[op.results[0]] = result
        return []

    def op(self, op: Operation, operands: list[Any]) -> Any:
        if name := ops.FUNCTION_NAMES.get(op.definition):
            if name in _RECONSIDERED:
                return UFUNCS[_RECONSIDERED[name]](*operands)
            return apply(name, *operands)
        handler: Callable[..., Any] = getattr(self, "on_" + op.name.partition(".")[2])
        return handler(op, *operands)

    def finish(self, terminator: Operation) -> None:
        """Hears that a block ends."""

    def size(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        if (name := size.index) and name in self.known and not lane_count(name):
            return self.known[name]
        for count in filter(None, map(lane_count, size.indices)):
            Emitter.current().lane(count)
        return sizes.substitute(size, self.known)

    def indices(self, op: Operation) -> list[Size]:
        return [self.size(size) for size in op.attribute("indices")]

    def on_literal(self, op: Operation) -> Scalar:
        value = op.attribute("value")
        return index(int(value)) if value.dtype == np.int64 else scalar(value)

    def on_index(self, op: Operation) -> Scalar:
        return index(self.size(op.attribute("size")))

    def on_select(self, op: Operation, *operands: Scalar) -> Scalar:
        return where(*operands)

    def on_cast(self, op: Operation, value: Scalar) -> Scalar:
        return value.carried_as(ops.unpack(op.result.type)[0])

    def on_bitcast(self, op: Operation, value: Scalar) -> Scalar:
        source = value.carried_as(value.element.carrier)
        return source.view(ops.unpack(op.result.type)[0])

    def on_reduce(self, op: Operation) -> Scalar:
        def term(k: Scalar) -> Any:
            self.known[bound_index(op)] = as_size(k)
            return self.run(op.regions[0].block)

        extent = sizes.maximum(self.size(op.attribute("extent")), 0)
        return reduce(op.attribute("function"), extent, term)

    def on_for(self, op: Operation) -> None:
        name, extent = bound_index(op), op.attribute("extent")
        for i in map(as_size, loops.loop(self.size(extent))):
            self.known[name] = i
            if i == sizes.symbol(name, extent):  # As it mostly is, and then needs no substitution.
                del self.known[name]
            self.run(op.regions[0].block)

    def on_if(self, op: Operation, condition: Scalar) -> None:
        for _ in loops.when(condition):
            self.run(op.regions[0].block)

    def on_bind(self, op: Operation, value: Scalar) -> None:
        below = op.attribute("below")
        self.known[bound_index(op)] = as_size(value, below if below is None else self.size(below))

    def on_variable(self, op: Operation) -> Value:
        return Emitter.current().emit(ops.variable, (), [op.result.type]).result

    def on_get(self, op: Operation, variable: Value) -> Scalar:
        return Scalar(Emitter.current().emit(ops.get, [variable], [variable.type]).result)

    def on_set(self, op: Operation, variable: Value, value: Scalar) -> None:
        Emitter.current().emit(ops.set_, [variable, value.value])

    def on_scratch(self, op: Operation) -> Stored:
        type = op.result.type
        shape = [self.size(extent) for extent in type.shape]
        return Stored.scratch(shape, type.element_type, bool(op.attribute("shared")))

    def on_entropy(self, op: Operation) -> Scalar:
        return entropy()

    def on_read(self, op: Operation, memory: Readable, mask: Scalar | None = None) -> Scalar:
        indices = self.indices(op)
        # The first lane is never past the tail, so a read that all lanes share is safe.
        varies = Emitter.current().lanes_of(*indices) > 1
        return _as_traced(
            memory.read(indices, both(mask, self.tail if varies else None)), op.result
        )

    def on_encode(self, op: Operation, value: Scalar) -> Scalar:
        element = op.attribute("element")
        raw = Emitter.current().known.get((ops.encode, value.value, element))
        return _as_traced(element.encode(value), op.result) if raw is None else raw

    def on_write(
        self, op: Operation, memory: Any, value: Scalar, mask: Scalar | None = None
    ) -> None:
        memory.write(self.indices(op), value, mask)

    def on_prefetch(self, op: Operation, memory: Any) -> None:
        memory.prefetch(self.indices(op), op.attribute("level"))

    def on_fault(self, op: Operation, condition: Scalar, detail: Scalar | None = None) -> None:
        failed = condition if self.tail is None else condition & self.tail
        loops.emit_fault(failed, detail, op.attribute("code"), op.attribute("check"))

    def on_fold(self, op: Operation, vector: Scalar) -> Scalar:
        return fold(op.attribute("function"), _as_traced(vector, op.operands[0]))

    def on_shuffle(self, op: Operation, *vectors: Scalar) -> Scalar:
        sources = [_as_traced(v, old) for v, old in zip(vectors, op.operands, strict=True)]
        return loops.shuffle(sources, op.attribute("lanes"))

    def on_intrinsic(self, op: Operation, *operands: Scalar) -> Any:
        element, lanes = ops.unpack(op.result.type) if op.results else (None, 1)
        given = [_as_traced(v, old) for v, old in zip(operands, op.operands, strict=True)]
        return loops.intrinsic(op.attribute("name"), *given, dtype=element, lanes=lanes)


def _as_traced(value: Scalar, original: Value) -> Scalar:
    """The value with the lanes that it had: through a view, a vector may become one scalar."""
    lanes = ops.unpack(original.type)[1]
    return loops.shuffle([value], [0] * lanes) if value.lanes < lanes else value
