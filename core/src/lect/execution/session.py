"""Sessions: runs of an executable that carry state from each to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from lect import sizes
from lect.arrays.conversion import (
    Array,
    as_array,
    check_values,
    in_order,
    learn_symbols,
    match_shapes,
)
from lect.errors import InputError, LectError, LectTypeError, suggestion
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type


class _Stateful(Protocol):
    inputs: dict[str, Type]
    outputs: dict[str, Type]
    state: dict[str, str]

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]: ...


class SessionState:
    """A session's tensors. This holds arrays; a target's subclass may hold buffers to update."""

    is_intact = True
    """False while a step that overwrites them runs, and so after one that has failed."""

    def __init__(self, executable: _Stateful, initial: Mapping[str, Array]) -> None:
        self._executable, self._arrays = executable, initial

    def step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """From the inputs that are not state, unchecked and in order, to such outputs."""
        executable, given = self._executable, {**inputs, **self._arrays}
        results = executable.execute([given[name] for name in executable.inputs])
        outputs = dict(zip(executable.outputs, results, strict=True))
        self._arrays = {name: outputs.pop(output) for name, output in executable.state.items()}
        return list(outputs.values())

    def arrays(self) -> dict[str, Array]:
        """Copies, by the names of the inputs."""
        return {name: np.array(array) for name, array in self._arrays.items()}


class Session:
    """What `executable.session()` gives. Its runs neither take nor give the state.

    `inputs` and `outputs` map the other names to types, in order. Runs of one session take turns;
    those of different sessions do not.
    """

    def __init__(
        self,
        executable: _Stateful,
        initial: Mapping[str, Any],
        hold: Callable[[Mapping[str, Array]], SessionState],
    ) -> None:
        state, following = executable.state, set(executable.state.values())
        self.inputs = {n: type for n, type in executable.inputs.items() if n not in state}
        self.outputs = {n: type for n, type in executable.outputs.items() if n not in following}
        self._executable, self._hold = executable, hold
        self._types: dict[str, Any] = {name: executable.inputs[name] for name in state}
        self._initial = self._checked(initial)
        self._held: SessionState | None = None
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the inputs by name, updates the state, and gives the outputs by name.

        If it raises, the state is as it was, or else the session refuses all use until `reset`.
        """
        given = self._in_order(inputs)
        with self._lock:
            held = self._intact() or self._hold(self._first_state(given))
            results = held.step(given)
            self._held = held
        return dict(zip(self.outputs, results, strict=True))

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by the names of the inputs. `executable.session` takes one."""
        with self._lock:
            if held := self._intact():
                return held.arrays()
        return {name: np.array(array) for name, array in self._first_state({}).items()}

    def reset(self) -> None:
        """Goes back to the state that the session started with."""
        with self._lock:
            self._held = None

    def _intact(self) -> SessionState | None:
        if self._held and not self._held.is_intact:
            raise LectError("a run failed while it updated this session's state; call reset()")
        return self._held

    def _in_order(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            if inputs.keys() == self.inputs.keys():
                return {name: inputs[name] for name in self.inputs}
            for name in inputs.keys() & self._types.keys():
                raise InputError(f"the input {name!r} is state, which the session keeps itself")
        return dict(zip(self.inputs, in_order(self.inputs, inputs, "input"), strict=True))

    def _checked(self, initial: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(initial, Mapping):
            raise LectTypeError(f"a session starts from a dict of arrays, not {initial!r:.60}")
        for name in initial:
            if name not in self._types:
                known = f"; the state is {', '.join(self._types) or 'empty'}"
                hint = suggestion(str(name), self._types) or known
                raise InputError(f"there is no state {name!r}{hint}")
        arrays = {name: np.array(as_array(a, name), order="C") for name, a in initial.items()}
        types = {name: _without_expressions(self._types[name]) for name in arrays}
        match_shapes(types, list(arrays.values()), role="state")
        check_values(types, list(arrays.values()))
        return arrays

    def _first_state(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Zeros where none was given. A size that nothing else has, as a batch would, is 0."""
        symbols: dict[str, int] = {}
        for name, value in {**self._initial, **inputs}.items():
            if isinstance(type := self._executable.inputs[name], ShapedType):
                shape = value.shape if hasattr(value, "shape") else as_array(value, name).shape
                learn_symbols(type, shape, symbols)

        def zeros(type: ShapedType) -> Array:
            values = dict.fromkeys(sizes.symbols(*type.shape), 0) | symbols
            shape = [max(sizes.evaluate(extent, values), 0) for extent in type.shape]
            return np.zeros(shape, type.element_type.dtype)

        given = self._initial
        return {name: given[name] if name in given else zeros(t) for name, t in self._types.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle goes on from the present state, and resets to the same start."""
        return _resume, (self._executable, self._initial, self._held and self.state)


def _without_expressions(type: ShapedType) -> ShapedType:
    """An extent such as `n - 1` may depend on the other inputs, so only a run can check it."""
    shape = [n if isinstance(n, int) or n.name else sizes.fresh() for n in type.shape]
    return type.with_shape(shape)


def _resume(executable: Any, initial: Mapping[str, Array], state: Any) -> Session:
    session: Session = executable.session(initial)
    session._held = None if state is None else session._hold(state)
    return session
