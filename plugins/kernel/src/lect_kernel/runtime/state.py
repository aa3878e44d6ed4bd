"""A session's state as buffers on the device, which each run takes over and gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import lect
from lect import Value, sizes
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import Plan
from lect_kernel.compiler.lower.growth import SIGNATURE, Growth

_CAPACITY_STEP = 16  # Keeps rows aligned where the last axis grows.


class _Slot(NamedTuple):
    """One tensor of the state, with its positions among the inputs and among the outputs."""

    name: str
    input: int
    output: int
    growth: Growth | None


class _Header(NamedTuple):
    """What `lect.match_shapes` reads of a tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class StateLayout:
    """How the arguments and results of a plan stand for the `inputs` and `outputs` of a call."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        main, self.backend = plan.program.main, backend
        declared, actual = main.subject.attribute(SIGNATURE, main.signature), main.signature.inputs
        self.inputs: dict[str, Any] = dict(zip(main.input_names, declared.inputs, strict=False))
        self.outputs: dict[str, Any] = dict(zip(main.output_names, declared.results, strict=True))
        inputs, outputs = ({n: at for at, n in enumerate(e)} for e in (self.inputs, self.outputs))
        self.slots: list[_Slot] = []
        kinds: dict[tuple[lect.Type, lect.Type], list[_Slot]] = {}
        for name, output in plan.program.state.items():
            types = self.inputs[name], self.outputs[output]
            growth = Growth.of(actual[inputs[name]], *types)
            self.slots.append(_Slot(name, inputs[name], outputs[output], growth))
            kinds.setdefault(types, []).append(self.slots[-1])
        self.kinds = list(kinds.values())
        """Slots whose types are equal, and so their shapes: a decoder has 60 of one kind."""
        self.donated = frozenset(slot.input for slot in self.slots)
        """The positions of the arguments that a run may overwrite, or give back as results."""
        arguments = main.block.arguments
        self.overwrites = any(
            _may_be_overwritten(arguments[s.input], plan) for s in self.slots if not s.growth
        )
        self._size_arguments = [type.shape for type in actual[len(self.inputs) :]]

    def size_arguments(self, symbols: Mapping[str, int]) -> list[Any]:
        shapes = [[symbols[n.name], symbols[c.name], 0] for n, c, _ in self._size_arguments]
        return [self.backend.to_device(np.empty(shape, np.uint8)) for shape in shapes]

    def for_one_call(
        self, inputs: Sequence[Any], symbols: Mapping[str, int], is_donated: bool = False
    ) -> tuple[Sequence[Any], Mapping[str, int]]:
        """The arguments of a call outside a session: copies, unless the caller gives them up."""
        if not self.slots:
            return inputs, symbols
        tensors, symbols = list(inputs), dict(symbols)
        for _, at, _, growth in self.slots:
            if growth:
                kept, symbols[growth.capacity] = symbols[growth.past], 0
                extent = max(sizes.evaluate(growth.present, symbols), kept)
                tensors[at] = self.backend.resized(tensors[at], growth.axis, extent, kept)
            elif not is_donated:
                tensors[at] = self.backend.copy(tensors[at])
        return tensors + self.size_arguments(symbols), symbols


def _may_be_overwritten(argument: Value, plan: Plan) -> bool:
    for op in argument.users:
        if segment := plan.segments.get(op):
            if any(segment.inputs[at] is argument for at in segment.ties.values()):
                return True
        elif not op.has(lect.Terminator):
            return True
    return False


class PlanState(lect.SessionState):
    """`run` takes the plan's arguments and symbols. An append leaves what was there as it is."""

    def __init__(
        self,
        layout: StateLayout,
        run: Callable[[Sequence[Any], Mapping[str, int]], Sequence[Any]],
        initial: Mapping[str, Any],
    ) -> None:
        self._layout, self._run, self.backend = layout, run, layout.backend
        self._given = [at for at in range(len(layout.inputs)) if at not in layout.donated]
        following = {slot.output for slot in layout.slots}
        self._returned = [at for at in range(len(layout.outputs)) if at not in following]
        firsts = [kind[0].name for kind in layout.kinds]
        others = [name for name in layout.inputs if name not in initial]
        self._types = {name: layout.inputs[name] for name in (*firsts, *others)}
        self._headers = [_Header(initial[name].shape, initial[name].dtype) for name in firsts]
        for kind, header in zip(layout.kinds, self._headers, strict=True):  # Runs check the first.
            for name in (slot.name for slot in kind if initial[slot.name].shape != header.shape):
                raise lect.InputError(f"the state {name!r} must have the shape of {kind[0].name!r}")
        self._arguments: list[Any] = [None] * len(layout.inputs)
        self._capacities: dict[str, int] = {}
        for name, at, _, growth in layout.slots:
            self._arguments[at] = self.backend.copy(self.backend.to_device(initial[name]))
            if growth:
                self._capacities[growth.capacity] = initial[name].shape[growth.axis]

    def step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        results = self.step_on_device(self.adopt_all(inputs))
        return [self.backend.to_host(r) if hasattr(r, "dtype") else r for r in results]

    def adopt_all(self, inputs: Mapping[str, Any]) -> list[Any]:
        given = [(value, name, self._types[name]) for name, value in inputs.items()]
        return [self.adopt(v, n, t) if isinstance(t, lect.ShapedType) else v for v, n, t in given]

    def adopt(self, value: Any, name: str, type: lect.ShapedType) -> Any:
        """One of the caller's inputs as a tensor on the device."""
        array = lect.as_array(value, name)
        if array.dtype == type.element_type.dtype:
            lect.check_values({name: type}, [array])
        return self.backend.to_device(array)

    def step_on_device(self, inputs: Sequence[Any]) -> list[Any]:
        layout = self._layout
        symbols = lect.match_shapes(self._types, [*self._headers, *inputs])
        extents = self._reserve(symbols)
        symbols |= self._capacities
        arguments = self._arguments + layout.size_arguments(symbols)
        for at, tensor in zip(self._given, inputs, strict=True):
            arguments[at] = tensor
        self.is_intact = not layout.overwrites
        results = self._run(arguments, symbols)
        self.is_intact = False
        for slot in layout.slots:
            self._arguments[slot.input] = results[slot.output]
        for at, (first, *_) in enumerate(layout.kinds):
            shape = [*results[first.output].shape]
            if first.growth:
                shape[first.growth.axis] = extents[at]
            self._headers[at] = _Header(tuple(shape), self._headers[at].dtype)
        self.is_intact = True
        return [results[at] for at in self._returned]

    def _reserve(self, symbols: Mapping[str, int]) -> dict[int, int]:
        """Makes room for a run. Gives the extent that each kind which grows will have after it."""
        growths = {at: g for at, kind in enumerate(self._layout.kinds) if (g := kind[0].growth)}
        extents = {at: sizes.evaluate(growth.present, symbols) for at, growth in growths.items()}
        for at, growth in growths.items():
            if extents[at] > self._capacities[growth.capacity]:
                self._grow(growth.capacity, extents[at], symbols[growth.past])
        return extents

    def _grow(self, capacity: str, needed: int, kept: int) -> None:
        """By half, so that all the copying adds a constant to the cost of each element."""
        room = needed + needed // 2
        room += -room % _CAPACITY_STEP * (room > _CAPACITY_STEP)
        self.is_intact = False
        for _, at, _, growth in self._layout.slots:
            if growth and growth.capacity == capacity:
                buffer = self._arguments[at]
                self._arguments[at] = self.backend.resized(buffer, growth.axis, room, kept)
        self._capacities[capacity], self.is_intact = room, True

    def arrays(self) -> dict[str, Any]:
        found = {}
        for kind, header in zip(self._layout.kinds, self._headers, strict=True):
            for slot in kind:
                array: Any = self.backend.to_host(self._arguments[slot.input])
                found[slot.name] = np.array(array[(*map(slice, header.shape), ...)], order="C")
        return {slot.name: found[slot.name] for slot in self._layout.slots}
