"""Walks a plan in Python, on the device's tensors, and hands the backend all that it can run.

That is each segment, and on a backend that can `link`, whole subplans with their control flow.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import lect
from lect import LectError, Value, sizes
from lect_kernel.compiler.backend import Backend, Runner, SubplanRunner
from lect_kernel.compiler.bufferize.accessors import Segment
from lect_kernel.compiler.bufferize.bodies import (
    Body,
    Branch,
    Control,
    HostCall,
    Loop,
    SizeDefinition,
    with_symbols_of,
)
from lect_kernel.compiler.functions import constant_of
from lect_kernel.runtime.inspection import Stopwatch


class Held(NamedTuple):
    """An exclusive tensor shares its memory with nothing, so it may be updated or given away."""

    tensor: Any
    is_exclusive: bool = False


@dataclass
class _Scope:
    values: dict[Value, Held]
    symbols: dict[str, int]
    stopwatch: Stopwatch | None


class Driver:
    """`data` holds the results of the setups."""

    def __init__(
        self,
        main: Body,
        backend: Backend,
        runners: Mapping[Segment, Runner],
        data: Mapping[Value, Any],
    ) -> None:
        self._main, self._backend, self._runners, self._data = main, backend, runners, data
        calls = [node for node in main.walk() if isinstance(node, HostCall)]
        self._kernels = {call: call.kernel(backend.name) for call in calls}
        self._linked: dict[Body, Body] = {}
        self._subplans: dict[Body, SubplanRunner] = {}
        self.whole: SubplanRunner | None = None
        """What runs all of a `main` that has control flow, if that needs no Python."""
        is_native = all(map(_is_native, main.nodes)) and _are_plain([*main.inputs, *main.outputs])
        if is_native and any(isinstance(node, Control) for node in main.nodes):
            self.whole = backend.link(main, with_symbols_of((), main.inputs), runners, data)
        if self.whole is None:
            self._link(main, frozenset())

    def _link(self, body: Body, outer: frozenset[str]) -> None:
        """Replaces each longest run of nodes that needs no Python with one subplan."""
        known, nodes = with_symbols_of(outer, body.inputs), []
        dynamic = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
        for is_native, group in itertools.groupby(body.statements, lambda s: _is_native(s.node)):
            run, dying = zip(*group, strict=True)
            made = [value for node in run for value in node.outputs]
            if is_native and any(isinstance(node, Control) for node in run):
                read = dict.fromkeys(value for node in run for value in node.inputs)
                inputs, dead = dynamic.difference(made), frozenset().union(*dying)
                subplan = Body(
                    [v for v in read if v in inputs], run, [v for v in made if v not in dead]
                )
                if runner := self._backend.link(subplan, known, self._runners, self._data):
                    self._subplans[subplan], known = runner, with_symbols_of(known, made)
                    nodes.append(subplan)
                    continue
            for node in run:
                for inner in node.bodies if isinstance(node, Control) else ():
                    self._link(inner, known)
                known = with_symbols_of(known, node.outputs)
            nodes += run
        self._linked[body] = Body(body.inputs, nodes, body.outputs)

    def run(
        self, inputs: Sequence[Held], symbols: Mapping[str, int], stopwatch: Stopwatch | None = None
    ) -> list[Any]:
        """The outputs of `main`, which share no memory with each other or with a shared input.

        With a stopwatch, Python runs all control flow, to learn the sizes of each launch.
        """
        if self.whole and not stopwatch:
            tensors, donated = [x.tensor for x in inputs], [x.is_exclusive for x in inputs]
            return list(self.whole(tensors, donated, dict(symbols)))
        results = self._run(self._main, inputs, dict(symbols), stopwatch)
        return list(map(self._exclusive, self._main.outputs, results))

    def _run(
        self, body: Body, inputs: Iterable[Held], symbols: dict[str, int], watch: Stopwatch | None
    ) -> list[Held]:
        scope = _Scope(dict(zip(body.inputs, inputs, strict=True)), symbols, watch)
        for node, dying in (body if watch else self._linked[body]).statements:
            results = self._RUN[type(node)](self, node, scope, dying)
            if not all(result.is_exclusive for result in results):  # It may be one of the inputs.
                for value in scope.values.keys() & node.inputs:
                    scope.values[value] = Held(scope.values[value].tensor)
            scope.values.update(zip(node.outputs, results, strict=True))
            for value in dying:
                scope.values.pop(value, None)
        return self._pass(body.outputs, scope, body.outputs, body.outputs)

    def _pass(
        self,
        values: Sequence[Value],
        scope: _Scope,
        dying: Collection[Value],
        uses: Sequence[Value],
    ) -> list[Held]:
        """A value stays exclusive if it dies here, and is only once among `uses`."""
        return [
            scope.values[value]
            if value in scope.values and value in dying and uses.count(value) == 1
            else Held(self._tensor(value, scope))
            for value in values
        ]

    def _tensor(self, value: Value, scope: _Scope) -> Any:
        if value in scope.values:
            return scope.values[value].tensor
        return self.to_device(value, value.constant) if constant_of(value) else self._data[value]

    def _array(self, value: Value, scope: _Scope) -> Any:
        if constant_of(value):
            return value.constant
        return self.to_host(value, self._tensor(value, scope))

    def _exclusive(self, value: Value, held: Held) -> Any:
        is_shared = _is_tensor(value) and not held.is_exclusive
        return self._backend.copy(held.tensor) if is_shared else held.tensor

    def to_device(self, value: Value, array: Any) -> Any:
        return self._backend.to_device(array) if _is_tensor(value) else array

    def to_host(self, value: Value, tensor: Any) -> Any:
        return self._backend.to_host(tensor) if _is_tensor(value) else tensor

    def _segment(self, node: Segment, scope: _Scope, dying: Collection[Value]) -> list[Held]:
        runner, inputs = self._runners[node], [scope.values[v].tensor for v in node.inputs]
        for at in node.ties.values():
            inputs[at] = self._exclusive(node.inputs[at], scope.values[node.inputs[at]])
        if scope.stopwatch is None:
            results = runner(inputs, scope.symbols)
        else:
            results, seconds = self._backend.profile(runner, inputs, scope.symbols)
            scope.stopwatch.record(node.op, scope.symbols, seconds)
        return [Held(result, True) for result in results]

    def _subplan(self, node: Body, scope: _Scope, dying: Collection[Value]) -> list[Held]:
        inputs = [scope.values[value].tensor for value in node.inputs]
        donated = [value in dying and scope.values[value].is_exclusive for value in node.inputs]
        results = self._subplans[node](inputs, donated, scope.symbols)
        return [Held(result, True) for result in results]

    def _branch(self, node: Branch, scope: _Scope, dying: Collection[Value]) -> list[Held]:
        body = node.bodies[0 if self._array(node.condition, scope) else 1]
        captured = self._pass(node.captured, scope, dying, node.inputs)
        results = self._run(body, captured, dict(scope.symbols), scope.stopwatch)
        return _finish(node, results, scope)

    def _loop(self, node: Loop, scope: _Scope, dying: Collection[Value]) -> list[Held]:
        backend = self._backend
        count, goes_on = int(self._array(node.count, scope)), self._array(node.condition, scope)
        state = self._pass(node.initial, scope, dying, node.inputs)
        captured = self._pass(node.captured, scope, (), ())
        iteration, stacks = 0, [list[Any]() for _ in node.rows]
        while goes_on and iteration < count:
            symbols = dict(scope.symbols)
            _bind(node, node.state, state, symbols)
            inputs = [Held(backend.to_device(np.array(iteration, np.int64))), *state, *captured]
            condition, *given = self._run(node.body, inputs, symbols, scope.stopwatch)
            state, rows = given[: len(state)], given[len(state) :]
            for stack, row in zip(stacks, rows, strict=True):
                if stack and row.tensor.shape != stack[0].shape:
                    raise node.ragged_rows()
                stack.append(row.tensor)
            iteration += 1
            goes_on = node.is_counted or backend.to_host(condition.tensor)
        stacked = [
            backend.stack(stack) if stack else self._no_rows(node, row.type, scope)
            for stack, row in zip(stacks, node.rows, strict=True)
        ]
        return _finish(node, [*state, *(Held(stack, True) for stack in stacked)], scope)

    def _no_rows(self, node: Loop, row: lect.ShapedType, scope: _Scope) -> Any:
        """An extent that only an iteration would have told is 0."""
        shape = [sizes.substitute(size, scope.symbols) for size in row.shape]
        extents = [max(size, 0) if isinstance(size, int) else 0 for size in shape]
        return self._empty(node, [0, *extents], row)

    def _define_sizes(
        self, node: SizeDefinition, scope: _Scope, dying: Collection[Value]
    ) -> list[Held]:
        values = self._array(node.inputs[0], scope).tolist()
        if min(values, default=0) < 0:
            raise node.negative_sizes(values)
        empty = self._empty(node, [*values, 0], node.outputs[0].type)
        return _finish(node, [Held(empty, True)], scope)

    def _empty(self, node: Control, shape: Sequence[int], type: lect.ShapedType) -> Any:
        try:
            return self._backend.to_device(np.empty(shape, type.element_type.dtype))
        except ValueError:
            raise node.error(f"there is not enough memory for the sizes {shape}") from None

    def _host_call(self, node: HostCall, scope: _Scope, dying: Collection[Value]) -> list[Held]:
        inner, stopwatch = node.inner, scope.stopwatch
        captured = self._pass(node.captured, scope, (), ())
        regions = [
            lect.HostRegion(
                region,
                scope.symbols,
                functools.partial(self._host_region, node, at, captured, scope),
            )
            for at, region in enumerate(inner.regions)
        ]
        operands = [self._array(value, scope) for value in node.arguments]
        start = stopwatch.unrecorded() if stopwatch else 0.0
        try:
            results = lect.run_on_host(inner, self._kernels[node], operands, scope.symbols, regions)
        except LectError as error:
            if error.location:
                raise
            raise node.error(error.message) from error.__cause__
        if stopwatch:
            stopwatch.record(node.op, scope.symbols, [stopwatch.unrecorded() - start])
        return list(map(Held, map(self.to_device, node.outputs, results)))

    def _host_region(
        self, node: HostCall, at: int, captured: list[Held], scope: _Scope, arrays: Sequence[Any]
    ) -> list[Any]:
        """Runs a region for a NumPy kernel, whose arguments nothing has checked."""
        body, symbols = node.bodies[at], dict(scope.symbols)
        inputs = [*map(Held, map(self.to_device, body.inputs, arrays)), *captured]
        types = {str(position): value.type for position, value in enumerate(body.inputs)}
        lect.match_shapes(types, [held.tensor for held in inputs], symbols)
        results = self._run(body, inputs, symbols, scope.stopwatch)
        return list(map(self.to_host, body.outputs, map(self._exclusive, body.outputs, results)))

    _RUN: Mapping[type, Any] = {
        Segment: _segment,
        Body: _subplan,
        Branch: _branch,
        Loop: _loop,
        SizeDefinition: _define_sizes,
        HostCall: _host_call,
    }


def _finish(node: Control, results: list[Held], scope: _Scope) -> list[Held]:
    _bind(node, node.outputs, results, scope.symbols)
    if scope.stopwatch:  # Its bodies' steps have the time.
        scope.stopwatch.record(node.op, scope.symbols, [0.0])
    return results


def _bind(
    node: Control, values: Sequence[Value[Any]], given: Sequence[Held], symbols: dict[str, int]
) -> None:
    axes = [
        (value.type, axis, size, held.tensor.shape[axis])
        for value, held in zip(values, given, strict=True)
        for axis, size in enumerate(value.type.shape)
    ]
    for _, _, size, extent in axes:
        if isinstance(size, lect.Dim) and size.name:
            symbols.setdefault(size.name, extent)
    for type, axis, size, extent in axes:
        if sizes.evaluate(size, symbols) != extent:
            raise node.wrong_extent(type, axis, extent)


def _is_native(node: Segment | Control) -> bool:
    bodies = node.bodies if isinstance(node, Control) else ()
    return (
        not isinstance(node, HostCall)
        and _are_plain([*node.inputs, *node.outputs])
        and all(_is_native(inner) for body in bodies for inner in body.nodes)
    )


def _are_plain(values: Sequence[Value[Any]]) -> bool:
    """Whether they are nothing but bytes, which native code may copy."""
    return all(_is_tensor(v) and not v.type.element_type.dtype.hasobject for v in values)


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, lect.ShapedType)
