"""Translates segments and the control flow between them to bytecode.

Each value has a word that points to its block. A body owns one reference to some of its values,
which it gives away at their last use; it only reads the others, which outlive it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lect import ConstantLike, Dim, LectError, ShapedType, Size, Value, sizes
from lect_cpu.assembler import Assembler, Bytecode, Output
from lect_cpu.frame_layout import FrameLayout
from lect_cpu.runtime import Address, bytecode
from lect_cpu.runtime.bytecode import Block, State
from lect_cpu.segment import SegmentRunner
from lect_kernel.targets import Body, Branch, Control, Loop, Segment, SizeDefinition, byte_count

_MOST_RESERVED = 1 << 30  # For a loop's rows, ahead of time. Beyond it, they double as they grow.


def link(
    subplan: Body,
    symbols: Collection[str],
    runners: Mapping[Segment, SegmentRunner],
    data: Mapping[Value, Any],
) -> Bytecode:
    return Linker(len(subplan.inputs), symbols, runners, data).main(subplan)


@dataclass
class _Scope:
    tensors: dict[Value, int] = field(default_factory=dict)
    owned: set[Value] = field(default_factory=set)

    def own(self, values: Sequence[Value], words: Sequence[int]) -> None:
        self.tensors.update(zip(values, words, strict=True))
        self.owned.update(values)


class _Stack(NamedTuple):
    """A loop's rows so far. `learned` are the axes whose extent only an iteration can tell."""

    type: ShapedType
    tensor: int
    extents: Sequence[int]
    learned: Sequence[int]


@dataclass(frozen=True)
class LaunchFailure:
    layout: FrameLayout
    frame: int

    def __call__(self, words: Sequence[int]) -> LectError:
        return self.layout.fault(words[State.DETAIL], words[self.frame :])


class Linker(Assembler):
    def __init__(
        self,
        inputs: int,
        symbols: Collection[str],
        runners: Mapping[Segment, SegmentRunner],
        data: Mapping[Value, Any],
    ) -> None:
        super().__init__(inputs)
        self._symbols, self._runners, self._data = symbols, runners, data
        self._zero = self.constant(0)

    def main(self, body: Body) -> Bytecode:
        code, scope = self.code, _Scope()
        code.inputs = [self.words([0] * len(Block)) for _ in body.inputs]
        borrow = partial(self.result, bytecode.borrow)
        scope.own(body.inputs, [borrow(b, State.INPUTS + at) for at, b in enumerate(code.inputs)])
        for value, tensor in zip(body.outputs, self._body(body, scope), strict=True):
            self.emit(bytecode.unshare, tensor, self._bytes(value))
            shape = list(map(self.size, value.type.shape))
            code.outputs.append(Output(tensor, shape, value.type.element_type.dtype))
        self.emit(bytecode.finish)
        code.learned = {s.name: w for s, w in self.known.items() if isinstance(s, Dim) and s.name}
        return code

    def _body(self, body: Body, scope: _Scope) -> list[int]:
        """Gives a word for each output, with a reference that is the caller's."""
        self._release(body.unused, scope)
        for node, dying in body.statements:
            scope.own(node.outputs, self._EMIT[type(node)](self, node, scope, dying))
            self._release([*node.inputs, *node.outputs], scope, dying)
        return self._take(body.outputs, scope, body.outputs)

    # References.

    def _tensor(self, value: Value[Any], scope: _Scope) -> int:
        if value in scope.tensors:
            return scope.tensors[value]
        # `data` has constants as kernels read them, which may be packed.
        is_constant = value.op is not None and value.op.has(ConstantLike)
        array = np.ascontiguousarray(value.constant) if is_constant else self._data[value]
        block = self.words([field is Block.REFERENCES for field in Block])
        return self.result(bytecode.borrow, block, self.words([Address.of(array)]))

    def _take(self, values: Sequence[Value], scope: _Scope, dying: Collection[Value]) -> list[int]:
        """A word with a reference of its own for each value. A last use moves that of the scope."""
        words = []
        for at, value in enumerate(values):
            word = self._tensor(value, scope)
            if value in scope.owned and value in dying and value not in values[at + 1 :]:
                scope.owned.remove(value)
                words.append(word)
            else:
                words.append(self.result(bytecode.share, word))
        return words

    def _release(
        self, values: Sequence[Value], scope: _Scope, dying: Collection[Value] | None = None
    ) -> None:
        for value in values:
            if value in scope.owned and (dying is None or value in dying):
                scope.owned.remove(value)
                self.emit(bytecode.release, scope.tensors[value])

    # Sizes.

    def _bytes(self, value: Value[Any]) -> int:
        return self.size(byte_count(value.type))

    def _is_known(self, size: Size) -> bool:
        names = sizes.symbols(size)
        return all(name in self._symbols or sizes.symbol(name) in self.known for name in names)

    def _shapes(self, values: Sequence[Value[Any]]) -> list[int]:
        return [self.size(size) for value in values for size in value.type.shape]

    def _joined_shapes(self, *alternatives: Sequence[Value[Any]]) -> list[int]:
        """Words for the extents of whichever values turn up: new ones, where those may differ."""
        flat = [[size for value in values for size in value.type.shape] for values in alternatives]
        return [
            self.size(size) if set(others) == {size} and self._is_known(size) else self.word()
            for size, *others in zip(*flat, strict=True)
        ]

    def _bind(self, node: Control, values: Sequence[Value[Any]], extents: Sequence[int]) -> None:
        """Defines the new symbols in the values' types, and checks the other sizes."""
        places = [(v.type, axis, size) for v in values for axis, size in enumerate(v.type.shape)]
        for (_, _, size), extent in zip(places, extents, strict=True):
            if isinstance(size, Dim) and size.name and not self._is_known(size):
                self.known[size] = extent
        for (type, axis, size), extent in zip(places, extents, strict=True):
            if (expected := self.size(size)) != extent:
                failure = partial(_wrong_extent, node, type, axis, extent)
                self.emit(bytecode.require_equal, expected, extent, failure=failure)

    # Nodes. Each gives its outputs' words.

    def _segment(self, node: Segment, scope: _Scope, dying: Collection[Value]) -> list[int]:
        layout = self._runners[node].layout
        frame, start = self.words([0] * layout.length), self.position
        first_static = frame + 1 + len(node.inputs) + len(node.outputs)
        for word, value in enumerate(node.statics, first_static):
            self.code.words[word] = Address.of(self._data[value])
        self.evaluate(layout.program, frame)
        self.emit(bytecode.reserve, start, frame + layout.arena_word)
        inputs, outputs = [scope.tensors[value] for value in node.inputs], []
        for at, value in enumerate(node.outputs):
            if (tied := node.ties.get(at)) is None:
                outputs.append(self.result(bytecode.allocate, self._bytes(value)))
            else:
                (inputs[tied],) = self._take([node.inputs[tied]], scope, dying)
                self.emit(bytecode.unshare, inputs[tied], self._bytes(value))
                outputs.append(inputs[tied])
        for word, tensor in enumerate([*inputs, *outputs], frame + 1):
            self.emit(bytecode.load_address, word, tensor)
        fault = LaunchFailure(layout, frame)
        self.emit(bytecode.launch, frame, layout.table.address, len(layout.table), failure=fault)
        return outputs

    def _branch(self, node: Branch, scope: _Scope, dying: Collection[Value]) -> list[int]:
        holds = self.result(bytecode.load_bool, self._tensor(node.condition, scope))
        captured = self._take(node.captured, scope, dying)
        results = [self.word() for _ in node.outputs]
        extents = self._joined_shapes(*(body.outputs for body in node.bodies))

        def run(body: Body) -> None:
            inner = _Scope()
            inner.own(body.inputs, captured)
            with self.conditional():
                self.move(results, self._body(body, inner))
                self.move(extents, self._shapes(body.outputs))

        otherwise = self.forward(bytecode.jump_unless_less, self._zero, holds)
        run(node.bodies[0])
        end = self.forward(bytecode.jump)
        otherwise()
        run(node.bodies[1])
        end()
        self._bind(node, node.outputs, extents)
        return results

    def _loop(self, node: Loop, scope: _Scope, dying: Collection[Value]) -> list[int]:
        count = self.result(bytecode.load_int64, self._tensor(node.count, scope), 0)
        goes_on = self.result(bytecode.load_bool, self._tensor(node.condition, scope))
        iteration, inner = self.result(bytecode.move, self._zero), _Scope()
        arguments = node.body.inputs[1 + len(node.state) :]
        for argument, value in zip(arguments, node.captured, strict=True):
            inner.tensors[argument] = self._tensor(value, scope)
        state = self._take(node.initial, scope, set(dying).difference(node.captured))
        extents = self._joined_shapes(node.initial, node.following)
        self.move(extents, self._shapes(node.initial))
        stacks, top = list(map(self._empty_stack, node.rows)), self.position
        exits = [
            self.forward(bytecode.jump_unless_less, iteration, count),
            self.forward(bytecode.jump_unless_less, self._zero, goes_on),
        ]
        with self.conditional():
            self._bind(node, node.state, extents)
            index = self.result(bytecode.allocate, self.constant(8))
            self.emit(bytecode.store_int64, index, iteration)
            inner.own([node.iteration, *node.state], [index, *state])
            condition, *given = self._body(node.body, inner)
            following, rows = given[: len(state)], given[len(state) :]
            self.emit(bytecode.load_bool, goes_on, condition)
            for stack, row in zip(stacks, rows, strict=True):
                self._append(node, stack, row, iteration, count)
            for tensor in condition, *rows:
                self.emit(bytecode.release, tensor)
            self.move([*state, *extents], [*following, *self._shapes(node.following)])
        self.emit(bytecode.increment, iteration)
        self.emit(bytecode.jump, top)
        for land in exits:
            land()
        stacked = [word for stack in stacks for word in (iteration, *stack.extents)]
        self._bind(node, node.outputs, [*extents, *stacked])
        return [*state, *(stack.tensor for stack in stacks)]

    def _empty_stack(self, row: Value[Any]) -> _Stack:
        shape = row.type.shape
        learned = [axis for axis, size in enumerate(shape) if not self._is_known(size)]
        extents = [
            self.result(bytecode.move, self._zero)
            if axis in learned
            else self.size(sizes.maximum(size, 0))
            for axis, size in enumerate(shape)
        ]
        return _Stack(row.type, self.result(bytecode.allocate, self._zero), extents, learned)

    def _append(self, node: Loop, stack: _Stack, row: int, iteration: int, count: int) -> None:
        for axis in stack.learned:
            first, extent = stack.extents[axis], self.size(stack.type.shape[axis])
            later = self.forward(bytecode.jump_unless_less, iteration, self.constant(1))
            self.emit(bytecode.move, first, extent)
            later()
            self.emit(bytecode.require_equal, first, extent, failure=lambda _: node.ragged_rows())
        size, expected = byte_count(stack.type), self._zero
        if node.is_counted:
            self.known[rows := sizes.fresh()] = count
            expected = self.size(sizes.minimum(rows * size, _MOST_RESERVED))
        self.emit(bytecode.append, stack.tensor, iteration, row, self.size(size), expected)

    def _define_sizes(
        self, node: SizeDefinition, scope: _Scope, dying: Collection[Value]
    ) -> list[int]:
        values, (length,) = self._tensor(node.inputs[0], scope), node.inputs[0].type.shape
        extents = [self.result(bytecode.load_int64, values, at) for at in range(length)]

        def failure(words: Sequence[int]) -> LectError:
            return node.negative_sizes([words[extent] for extent in extents])

        for extent in extents:
            self.emit(bytecode.require_nonnegative, extent, failure=failure)
        self._bind(node, node.outputs, [*extents, self._zero])
        return [self.result(bytecode.allocate, self._zero)]

    _EMIT: Mapping[type, Any] = {
        Segment: _segment,
        Branch: _branch,
        Loop: _loop,
        SizeDefinition: _define_sizes,
    }


def _wrong_extent(
    node: Control, type: ShapedType, axis: int, extent: int, words: Sequence[int]
) -> LectError:
    return node.wrong_extent(type, axis, words[extent])
