"""`nn.scan`: a loop over the first axis, written as a Python function on whole tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Tensor
from lect_nn_ops.ops.control_flow import loop
from lect_nn_ops.ops.indexing import gather
from lect_nn_ops.ops.views import broadcast_to

_Step = Callable[[Any, Any], tuple[Any, Any]]


def scan(step: _Step, initial: Any, xs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """Runs `state, y = step(state, x)` for each `x` along the first axis of `xs`.

    It gives the last state, and the `y`s stacked. Each of the three may be a tensor, None, or a
    tuple, list or dict of those. The state keeps its type, and a Python number in `initial` takes
    the type that `step` gives it. With `reverse` it runs backward; `ys` keeps the order of `xs`.
    """
    if not callable(step):
        raise LectError(f"nn.scan takes a function first, not {step!r:.60}")
    if not _is_tracing():
        return _compute_now(lambda: scan(step, initial, xs, reverse=reverse))
    sequences = [_tensor(x) for x in _leaves(xs)]
    length = _common_length(sequences)
    sequences = [x[::-1] for x in sequences] if reverse else sequences
    count, rows = lect.constant(length, np.int64), None

    def apply(iteration: Tensor, *state: Any) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal rows
        x = _rebuilt(xs, (gather(x, iteration) for x in sequences))
        returned = step(_rebuilt(initial, iter(state)), x)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise LectError(f"the step of nn.scan must give (state, y), not {returned!r:.60}")
        following, rows = returned
        return list(map(_tensor, _leaves(following, initial))), list(map(_tensor, _leaves(rows)))

    def body(iteration: Tensor, *state: Tensor) -> list[Any]:
        following, ys = apply(iteration, *state)
        return [np.True_, *map(_like, following, state), *ys]

    state = [x if _is_number(x) else _tensor(x) for x in _leaves(initial)]
    if any(map(_is_number, state)):
        probe = lect.trace_region(lambda iteration: apply(iteration, *state)[0], count).block
        assert probe.terminator is not None
        state = list(map(_typed, state, [value.type for value in probe.terminator.operands]))
    results = loop(count, np.True_, *state, body=lect.trace_region(body, count, *state))
    stacks = (y.reshape(length, *y.shape[1:]) for y in results[len(state) :])
    ys = _rebuilt(rows, (y[::-1] for y in stacks) if reverse else stacks)
    return _rebuilt(initial, iter(results)), ys


def _common_length(sequences: list[Tensor]) -> Size:
    if not sequences or not all(x.ndim for x in sequences):
        raise LectError("nn.scan needs at least one tensor to scan, and each needs an axis")
    length = sequences[0].shape[0]
    for x in sequences[1:]:
        message = f"nn.scan cannot take {length} and {x.shape[0]} steps at once"
        length = lect.require_equal(length, x.shape[0], message)
    return length


def _like(following: Tensor, state: Tensor) -> Tensor:
    message = f"the step of nn.scan changes the state from {state.type} to {following.type}"
    if following.element_type is not state.element_type or following.ndim != state.ndim:
        raise LectError(message)
    for size, wanted in zip(following.shape, state.shape, strict=True):
        lect.require_equal(size, wanted, message)
    return following if following.type == state.type else following.reshape(state.shape)


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else lect.constant(value)


def _typed(value: Any, type: lect.ShapedType) -> Any:
    if not _is_number(value):
        return value
    return broadcast_to(lect.constant(value, type.element_type), shape=type.shape)


def _is_tracing() -> bool:
    try:
        lect.Builder.current()
    except LectError:
        return False
    return True


def _compute_now(function: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    results: list[Any] = []

    def flat() -> list[Tensor]:
        results[:] = function()
        return _leaves(results)

    arrays = lect.compile(lect.trace(flat), "reference").execute([])
    final, ys = _rebuilt(results, iter(arrays))
    return final, ys


def _leaves(tree: Any, like: Any = ...) -> list[Any]:
    """The tensors in nested containers: in the order of `like`, whose structure they must have."""
    like = tree if like is ... else like
    if _keys(tree) != _keys(like) or (tree is None) != (like is None):
        raise LectError(
            "the step of nn.scan must give a state with the structure of the initial one"
        )
    if _keys(like) is None:
        return [] if tree is None else [tree]
    keys = like if isinstance(like, Mapping) else range(len(like))
    return [leaf for key in keys for leaf in _leaves(tree[key], like[key])]


def _keys(tree: Any) -> set[Any] | None:
    if isinstance(tree, (tuple, list)):
        return set(range(len(tree)))
    return set(tree) if isinstance(tree, Mapping) else None


def _rebuilt(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, Mapping):
        return {key: _rebuilt(item, leaves) for key, item in like.items()}
    if isinstance(like, (tuple, list)):
        items = [_rebuilt(item, leaves) for item in like]
        return getattr(like, "_make", type(like))(items)  # A named tuple has `_make`.
    return None if like is None else next(leaves)
