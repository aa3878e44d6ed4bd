"""`grad`, `value_and_grad` and `vjp`. Their arguments may be nested tuples, lists and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import lect
import lect_autodiff.rules  # noqa: F401
from lect import LectError, Tensor
from lect_autodiff.tape import Tape, filled


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and the function from a cotangent of that to a tuple of the primals'.

    With `has_aux`, `function` gives a pair, whose second part is not differentiated and comes last.
    """
    if not _is_tracing():
        pull = _compiled(lambda primals, g: vjp(function, *primals, has_aux=has_aux)[1](g))
        result = _compiled(function)(*(primals := _mapped(_as_array, primals)))
        return _with_pullback(result, functools.partial(pull, primals), has_aux)
    tape, returned = Tape(), list[Any]()
    sources = [tape.source(_differentiable(x)) for x in _leaves(primals)]

    def flat(*leaves: Tensor) -> list[Any]:
        returned[:] = [function(*_rebuilt(primals, iter(leaves)))]
        return _leaves(returned)

    leaves = tape.call(flat, *sources)
    result = _rebuilt(returned[0], iter(leaves))

    def pullback(cotangent: Any) -> Any:
        outputs, given = _leaves(result[0] if has_aux else result), _leaves(cotangent)
        if len(outputs) != len(given):
            raise LectError(
                f"needs a cotangent for each of {len(outputs)} results, not {len(given)}"
            )
        found = tape.backward([y.value for y in outputs], [*map(_cotangent, given, outputs)])
        values = [source.value for source in sources]
        return _rebuilt(primals, iter(filled([*map(found.get, values)], values)))

    return _with_pullback(result, pullback, has_aux)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the scalar result of `function`, and its gradient by those arguments.

    With a sequence as `argnums`, the gradients are a tuple.
    """
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    def traced(*arguments: Any, **keywords: Any) -> Any:
        def of_chosen(*chosen: Any) -> Any:
            mixed = list(arguments)
            for number, argument in zip(numbers, chosen, strict=True):
                mixed[number] = argument
            return function(*mixed, **keywords)

        value, pullback, *aux = vjp(of_chosen, *[arguments[n] for n in numbers], has_aux=has_aux)
        if not isinstance(value, Tensor) or value.ndim or value.element_type.kind != "f":
            found = value.type if isinstance(value, Tensor) else type(value).__name__
            raise LectError(
                f"a gradient is of a function that gives one float, not a {found}; see vjp"
            )
        gradients = pullback(lect.constant(1, value.element_type))
        return (value, *aux) if has_aux else value, gradients[0] if isinstance(
            argnums, int
        ) else gradients

    compiled = _compiled(traced)

    @functools.wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        count = len(arguments)
        if not all(-count <= n < count for n in numbers) or len({n % count for n in numbers}) < len(
            numbers
        ):
            raise LectError(f"cannot differentiate by the arguments {argnums} of {count}")
        if _is_tracing():
            return traced(*arguments, **keywords)
        chosen = {n % count for n in numbers}
        return compiled(
            *[_mapped(_as_array, x) if n in chosen else x for n, x in enumerate(arguments)],
            **keywords,
        )

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` it gives the gradient and the rest."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        value, gradients = both(*arguments, **keywords)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _with_pullback(result: Any, pullback: Callable[..., Any], has_aux: bool) -> tuple[Any, ...]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise LectError("with has_aux, the function must give a pair")
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def _differentiable(x: Any) -> Tensor:
    tensor = x if isinstance(x, Tensor) else lect.constant(x)
    if tensor.element_type.kind != "f":
        raise LectError(f"can differentiate only by floats, not by a {tensor.type}")
    return tensor


def _cotangent(given: Any, result: Tensor) -> Tensor:
    tensor = given if isinstance(given, Tensor) else lect.constant(given, result.element_type)
    message = f"a result of {list(result.shape)} cannot have a cotangent of {list(tensor.shape)}"
    lect.require(-abs(tensor.ndim - result.ndim), message)
    for extent, wanted in zip(tensor.shape, result.shape, strict=True):
        lect.require_equal(extent, wanted, message)
    return tensor


def _is_tracing() -> bool:
    try:
        lect.Builder.current()
    except LectError:
        return False
    return True


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`lect.jit` for a function that takes and gives nested containers."""

    @functools.cache
    def for_structure(key: str) -> tuple[list[Any], Callable[..., Any]]:
        state: list[Any] = [None, None]  # Examples of the arguments, and of the results.

        def flat(*leaves: Any) -> list[Any]:
            arguments, keywords = _rebuilt(state[0], iter(leaves))
            state[1] = _mapped(lambda _: 0, result := function(*arguments, **keywords))
            return _leaves(result)

        return state, lect.jit(flat)

    def call(*arguments: Any, **keywords: Any) -> Any:
        structure = _mapped(lambda _: 0, (arguments, keywords))
        state, jitted = for_structure(repr(structure))
        state[0] = structure
        results = jitted(*_leaves((arguments, keywords)))
        return _rebuilt(state[1], iter(results))

    return call


def _as_array(x: Any) -> Any:
    """`jit` would take a Python number for a constant."""
    return np.asarray(x) if isinstance(x, int | float) else x


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    return _rebuilt(tree, map(function, _leaves(tree)))


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, Mapping):
        return _leaves([tree[key] for key in sorted(tree, key=str)])
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [] if tree is None else [tree]


def _rebuilt(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, Mapping):
        items = {key: _rebuilt(like[key], leaves) for key in sorted(like, key=str)}
        return {key: items[key] for key in like}
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))([_rebuilt(item, leaves) for item in like])
    return None if like is None else next(leaves)
