"""Gives state that is only appended to a buffer with spare capacity, and appends to it in place.

    main(past: [n], x: [m])             main(buffer: [max(capacity, n + m)], x, [n, capacity, 0])
      present = concat(past, x)    ->     grown = write(buffer, x, start=n)
      return f(present), present          return f(prefix(grown, n + m)), grown

A prefix is a view, which fuses into its readers. The empty argument only defines the two sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import lect
from lect import Dim, Operation, Size, Tensor, Value, sizes
from lect_kernel.language.updates import Concatenation

SIGNATURE = "kernel.signature"
"""The attribute of `main` that keeps the type which callers see."""


@dataclass(frozen=True)
class Growth:
    """The sizes of a buffer along `axis`. A run takes its contents from `past` to `present`."""

    axis: int
    past: str
    present: Size
    capacity: str

    @classmethod
    def of(cls, buffer: Any, past: Any, present: Any) -> Growth | None:
        """From the types of an argument, and of the input and the output that it stands for."""
        for axis, (room, length) in enumerate(zip(buffer.shape, past.shape, strict=True)):
            if room != length:
                (capacity,) = sizes.symbols(room) - sizes.symbols(present.shape[axis])
                return cls(axis, length.name, present.shape[axis], capacity)
        return None


def grow_in_place(program: lect.Program) -> dict[Operation, Operation]:
    """Gives, for each new op, the concatenation that it stands for."""
    main, inputs, outputs = program.main, program.inputs, program.outputs
    shapes = [v.type.shape for v in inputs.values() if isinstance(v.type, lect.ShapedType)]
    known = {size.name for shape in shapes for size in shape if isinstance(size, Dim)}
    capacities: defaultdict[Size, Dim] = defaultdict(sizes.fresh)
    buffers: dict[str, _Buffer] = {}
    for input, output in program.state.items():
        past, present = inputs[input], outputs[output]
        if chain := _appends(past, present):
            length, grown = (value.type.shape[chain[0].axis] for value in (past, present))
            if isinstance(length, Dim) and length.name and sizes.symbols(grown) <= known:
                buffers[output] = _Buffer(past, chain, sizes.maximum(capacities[length], grown))
    if not buffers:
        return {}
    sources = _rewrite(main.block, buffers.values())
    for pair in capacities.items():
        main.block.add_argument(program.ir_context.foundation.tensor_type([*pair, 0], "uint8"))
    if entries := main.subject.attribute("arg_attrs"):
        main.subject.set_attribute("arg_attrs", [*entries, *[{}] * len(capacities)])
    main.subject.set_attribute(SIGNATURE, main.signature)
    results = program.outputs | {name: buffer.latest for name, buffer in buffers.items()}
    main.set_outputs(list(results.values()), list(results))
    return sources


def _appends(past: Value[Any], value: Value[Any]) -> list[Concatenation]:
    """The concatenations along one axis that lead from `past` to `value`, each at the end."""
    chain: list[Concatenation] = []
    while value is not past:
        join = value.op.interface(Concatenation) if value.op else None
        if join is None or (chain and join.axis != chain[0].axis) or not _parts(join):
            return []
        chain.insert(0, join)
        value = _parts(join)[0]
    return chain


def _parts(join: Concatenation) -> list[Value[Any]]:
    return [part for part in join.subject.operands if part.type.shape[join.axis] != 0]


class _Buffer:
    """Making one turns the argument `past` into the buffer. `shapes` are those of its prefixes."""

    def __init__(self, past: Value[Any], chain: Sequence[Concatenation], room: Size) -> None:
        self.chain, self.latest, axis = chain, past, chain[0].axis
        self.shapes = {v: v.type.shape for v in (past, *(join.subject.result for join in chain))}
        shape = past.type.shape
        past.type = past.type.with_shape([*shape[:axis], room, *shape[axis + 1 :]])

    def read(self, value: Value[Any]) -> Value[Any]:
        """From the latest contents, so that no earlier ones need to be kept."""
        return self.chain[0].prefix(Tensor(self.latest), self.shapes[value]).value

    def append(self, join: Concatenation) -> None:
        start, *_ = extents = [part.type.shape[join.axis] for part in _parts(join)]
        for part, extent in zip(_parts(join)[1:], extents[1:], strict=True):
            self.latest = join.write(Tensor(self.latest), Tensor(part), start).value
            start += extent


def _rewrite(block: lect.Block, buffers: Collection[_Buffer]) -> dict[Operation, Operation]:
    holders = {value: buffer for buffer in buffers for value in buffer.shapes}
    joins = {join.subject: join for buffer in buffers for join in buffer.chain}
    sources: dict[Operation, Operation] = {}

    @contextmanager
    def building(before: Operation, source: Operation) -> Iterator[None]:
        with lect.Builder(source.ir_context, lect.Block(), location=source.location) as builder:
            yield
        sources.update({block.insert(op, before): source for op in builder.block})

    for op in list(block):
        for user in op.walk():
            for value in [value for value in dict.fromkeys(user.operands) if value in holders]:
                with building(op, holders[value].chain[-1].subject):
                    view = holders[value].read(value)
                user.set_operands([view if v is value else v for v in user.operands])
        if op in joins:
            with building(op, op):
                holders[op.result].append(joins[op])
    for op in joins:
        op.erase()
    return sources
