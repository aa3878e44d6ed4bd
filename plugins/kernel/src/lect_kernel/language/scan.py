"""Scans: formulas that carry values from each step along one axis to the next."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

import lect
from lect import ElementType, LectError, Size
from lect_kernel.language import ops
from lect_kernel.language.bounds import refuse_certain_errors
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.formulas import element, element_indices
from lect_kernel.language.scalar import Scalar, index, promote, scalar, size_of

_Initial = complex | np.generic | np.ndarray[Any, Any] | lect.Dim | lect.Tensor | Callable[..., Any]


@overload
def scan(
    shape: Sequence[Size],
    step: Callable[..., Any],
    *,
    axis: int = 0,
    initial: tuple[_Initial, ...],
    reverse: bool = False,
    dtype: Any = None,
) -> tuple[lect.Tensor, ...]: ...
@overload
def scan(
    shape: Sequence[Size],
    step: Callable[..., Any],
    *,
    axis: int = 0,
    initial: _Initial = 0,
    reverse: bool = False,
    dtype: Any = None,
) -> lect.Tensor: ...
def scan(
    shape: Sequence[Size],
    step: Callable[..., Any],
    *,
    axis: int = 0,
    initial: Any = 0,
    reverse: bool = False,
    dtype: Any = None,
) -> Any:
    """The tensor whose element at `(i, j, ...)` is `step(h, i, j, ...)`, where `h` is the element
    before it along `axis`, or the one after it if `reverse`.

    At the first step `h` is `initial`: a number, a tensor that broadcasts to the other axes, or a
    formula of their indices. If that is a tuple, so are `h`, what `step` gives, and the result.
    The element type is `dtype`, or else holds both `initial` and what `step` gives.
    """
    shape = tuple(shape)
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise LectError(f"a scan of rank {len(shape)} has no axis {axis!r}")
    axis, is_tuple = operator.index(axis) % len(shape), isinstance(initial, tuple)
    initials = initial if is_tuple else (initial,)
    if not initials:
        raise LectError("a scan needs at least one initial value")
    dtypes = dtype if is_tuple and isinstance(dtype, tuple) else (dtype,) * len(initials)
    if len(dtypes) != len(initials):
        raise LectError(f"a scan of {len(initials)} values cannot have {len(dtypes)} dtypes")
    _check_arity(step, 1 + len(shape), f"its step takes the carried value and {len(shape)} indices")
    formulas = [_as_formula(value, shape, axis) for value in initials]
    recurrence = _Recurrence(shape, axis, formulas, step, is_tuple)
    elements = recurrence.elements(dtypes)
    emitter = recurrence.trace(elements)
    refuse_certain_errors(emitter.block, shape)
    results = ops.scan(
        *emitter.captured,
        shape=shape,
        elements=elements,
        axis=axis,
        reverse=bool(reverse),
        formula=lect.Region([emitter.block]),
    )
    return tuple(results) if is_tuple else results[0]


def _as_formula(initial: Any, shape: Sequence[Size], axis: int) -> Callable[..., Any]:
    """An initial value as a function of the indices of the other axes."""
    if isinstance(initial, np.ndarray) and initial.ndim:
        initial = lect.constant(initial)
    if isinstance(initial, lect.Tensor):
        others = [*shape[:axis], *shape[axis + 1 :]]
        problem = f"the initial value {initial.type} does not broadcast to the other axes {others}"
        if initial.ndim > len(others):
            raise LectError(problem)
        first = len(others) - initial.ndim
        for extent, wanted in zip(initial.shape, others[first:], strict=True):
            if extent != 1:
                lect.require_equal(extent, wanted, problem)
        return lambda *at: element(
            initial, [0 if n == 1 else i for n, i in zip(initial.shape, at[first:], strict=True)]
        )
    if isinstance(initial, list):
        raise LectError("several initial values must be a tuple, not a list")
    if not callable(initial):
        return lambda *at: initial
    _check_arity(initial, len(shape) - 1, "a formula for its initial value takes the other indices")
    return initial  # type: ignore[no-any-return]


def _check_arity(function: Callable[..., Any], count: int, rule: str) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise LectError(f"in this scan, {rule}: {error}") from None


@dataclass(frozen=True)
class _Recurrence:
    shape: tuple[Size, ...]
    axis: int
    initials: Sequence[Callable[..., Any]]
    step: Callable[..., Any]
    is_tuple: bool

    def trace(self, elements: Sequence[ElementType]) -> Emitter:
        with _emitter() as emitter:
            at, carried = element_indices(self.shape), []
            for position, type in enumerate(elements):
                with emitter.region() as region:
                    emitter.give(_converted(self._initial(position, at), type).value)
                op = emitter.emit(ops.carried, (), [type.carrier], {"result": position}, [region])
                carried.append(Scalar(op.result, type))
            given = zip(self._step(carried, at), elements, strict=True)
            emitter.give(*[_converted(value, type).value for value, type in given])
        for op in emitter.block:
            if op.definition is ops.carried and not op.result.is_used:
                op.erase()
        return emitter

    def elements(self, dtypes: Sequence[Any]) -> list[ElementType]:
        """The types of the carried values, found by tracing the step until they stop widening.

        A Python number has no type of its own, as in NumPy: from 0, `0.9 * h + x[t]` has x's.
        """
        with _emitter() as emitter:
            at = element_indices(self.shape)
            fixed = {k: emitter.element(d) for k, d in enumerate(dtypes) if d is not None}
            if len(fixed) == len(dtypes):
                return list(fixed.values())

            def unknown(type: ElementType | None) -> Scalar:
                if type is None:  # An index mixes with other types as a Python int does.
                    return index(emitter.symbol(None))
                return Scalar(emitter.emit(ops.variable, (), [type.carrier]).result, type)

            def settled(types: list[ElementType | None]) -> list[ElementType | None]:
                carried = [unknown(type) for type in types]
                pairs = enumerate(zip(carried, self._step(carried, at), strict=True))
                wider = [fixed.get(k) or _common_element(h, new) for k, (h, new) in pairs]
                return types if wider == types else settled(wider)

            initials = [self._initial(k, at) for k in range(len(dtypes))]
            types = settled([fixed.get(k) or _common_element(v) for k, v in enumerate(initials)])
            # With no typed operand, `0.9 * h` is an f64. Start over from the floats that are read.
            read = [lect.Tensor(value).element_type for value in emitter.captured]
            floats = [type for type in read if type.kind in "fc"] or [emitter.element(np.float32)]
            narrowest = min(floats, key=lambda type: (type.kind == "c", type.bits))
            for k, (value, type) in enumerate(zip(initials, types, strict=True)):
                if type is None:
                    types[k] = emitter.element(np.int64)
                elif k not in fixed and _is_untyped(value) and type.kind in "fc":
                    types[k] = _common_element(unknown(narrowest), value)
            return [type for type in settled(types) if type is not None]

    def _initial(self, position: int, at: Sequence[Scalar]) -> Any:
        return self.initials[position](*at[: self.axis], *at[self.axis + 1 :])

    def _step(self, carried: Sequence[Scalar], at: Sequence[Scalar]) -> Sequence[Any]:
        given = self.step(tuple(carried) if self.is_tuple else carried[0], *at)
        count = len(given) if isinstance(given, tuple | list) else None
        if count != (len(carried) if self.is_tuple else None):
            wanted = f"a tuple of {len(carried)}" if self.is_tuple else "one value"
            found = "one value" if count is None else f"a tuple of {count}"
            raise LectError(f"the step of a scan must give {wanted}, as `initial` is, not {found}")
        return given if self.is_tuple else [given]


def _emitter() -> Emitter:
    return Emitter(lect.Builder.current().ir_context, checks_indices=True)


def _is_untyped(value: Any) -> bool:
    return type(value) in (int, float, complex) or scalar(value).size is not None


def _common_element(*values: Any) -> ElementType | None:
    """None for ints and indices, which take the type of whatever they meet."""
    is_untyped = all(size_of(value) is not None for value in values)
    return None if is_untyped else promote(*values)[0].element


def _converted(value: Any, type: ElementType) -> Scalar:
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        return scalar(value, type)
    typed = scalar(value)
    return typed if typed.element is type else typed.astype(type)
