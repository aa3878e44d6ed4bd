"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.converters.axes import normalized
from lect_onnx.errors import UnknownRankError, UnsupportedError
from lect_onnx.importing.assumptions import Assumptions
from lect_onnx.importing.evaluation import evaluate, is_sizes, sizes_behind
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.scope import Subgraph
from lect_onnx.importing.sequences import (
    ItemShape,
    ListedSequence,
    OnnxSequence,
    PackedSequence,
    shared_shape,
)
from lect_onnx.importing.value import OnnxValue


class _Passage:
    """How values pass into or out of a region: a tensor as it is, and a sequence as two.

    It learns what the sequences' items share by seeing them, so a region is traced until it is
    `settled`. A size that is the region's own is new in each trace, and so is found to vary.
    """

    def __init__(self) -> None:
        self._sequences: dict[int, tuple[lect.ElementType, ItemShape | None]] = {}
        self._has_changed = False

    def settled(self) -> bool:
        """Whether nothing has changed since the last time that this was asked."""
        changed, self._has_changed = self._has_changed, False
        return not changed

    def tensors(self, values: Sequence[OnnxValue], varying: Collection[str] = ()) -> list[Tensor]:
        tensors = []
        for at, value in enumerate(values):
            if not isinstance(value, OnnxSequence):
                tensors.append(value.tensor)
                continue
            before = self._sequences.get(at, (None, None))[1]
            if shape := shared_shape(before, value.item_shape):
                shape = tuple(
                    None if n is None or sizes.symbols(n) & {*varying} else n for n in shape
                )
            self._sequences[at] = value.element, shape
            self._has_changed |= shape != before
            packed = value.packed(len(shape or ()))
            tensors += [packed.values, packed.shapes]
        return tensors

    def values(self, tensors: Sequence[Tensor]) -> list[Any]:
        values, rest = list[Any](), iter(tensors)
        for tensor in rest:
            if len(values) not in self._sequences:
                values.append(tensor)
                continue
            (element, shape), shapes = self._sequences[len(values)], next(rest)
            is_empty = shape is None
            values.append(
                ListedSequence([], element)
                if is_empty
                else PackedSequence(tensor, shapes, shape or ())
            )
        return values


def _shapes_given(region: lect.Region) -> list[tuple[Size, ...]]:
    assert region.block.terminator is not None
    return [value.type.shape for value in region.block.terminator.operands]


def _other_ranks(first: Sequence[Any], second: Sequence[Any]) -> str | None:
    pairs = (pair for pair in zip(first, second, strict=False) if len(pair[0]) != len(pair[1]))
    return next((f"the shapes {list(a)} and {list(b)}" for a, b in pairs), None)


@converter("If")
def if_(
    condition: OnnxValue, *, then_branch: Subgraph, else_branch: Subgraph, node: NodeInfo
) -> Any:
    if (known := condition.constant) is not None:
        return then_branch() if known.item() else else_branch()
    passage = _Passage()
    while True:
        then = lect.trace_region(lambda: passage.tensors(then_branch()))
        otherwise = lect.trace_region(lambda: passage.tensors(else_branch()))
        if passage.settled():
            break
    if shapes := _other_ranks(_shapes_given(then), _shapes_given(otherwise)):
        is_true = _assume(condition.tensor, node.assumptions, f"its branches give {shapes}")
        return then_branch() if is_true else else_branch()
    return passage.values(nn.if_(condition.tensor.reshape(()), then=then, otherwise=otherwise))


def _assume(condition: Tensor, assumptions: Assumptions, why: str) -> bool:
    """A condition on sizes, as it is in the example. Guards hold each call to that."""
    if not (used := sizes_behind(condition)):
        raise UnsupportedError(f"{why}, but a rank cannot depend on data")
    if (value := evaluate(condition, assumptions.example)) is None:
        advice = assumptions.advice(sizes.symbols(*used))
        raise UnknownRankError(f"{why}, so a rank depends on {used[0]}; {advice}")
    test = condition.value.op
    while test and test.definition in (nn.cast, nn.reshape, nn.invert):
        test = test.operands[0].op
    # Exporters ask whether a size is 1. All the others can share one compilation.
    numbers = [x.constant for x in test.operands] if test and test.definition is nn.equal else []
    compared = [int(x.item()) for x in numbers if x is not None and x.size == 1]
    is_comparison = bool(test and compared and len(used) == 1) and all(
        x.constant is not None or is_sizes(x) for x in (test.operands if test else ())
    )
    for size in used:
        assumptions.is_equal(
            size, compared[0] if is_comparison else assumptions.in_example(size) or 0
        )
    return bool(value.item())


@converter("Loop")
def loop(count: Tensor | None, condition: Tensor | None, *state: OnnxValue, body: Subgraph) -> Any:
    def step(iteration: Tensor, *values: Any) -> list[Any]:
        goes_on, *results = body(iteration, np.True_, *values)
        return [np.True_ if condition is None else goes_on.tensor.reshape(()), *results]

    limit = np.int64(np.iinfo(np.int64).max) if count is None else count.reshape(())
    return _loop(limit, np.True_ if condition is None else condition.reshape(()), state, step)


def _loop(count: Any, condition: Any, state: Sequence[OnnxValue], step: Callable[..., Any]) -> Any:
    """`nn.loop`, after finding which sizes of the state change, by tracing until none is new."""
    tensor_type = lect.Builder.current().ir_context.foundation.tensor_type
    passage, changing = _Passage(), dict[tuple[int, int], lect.Dim]()

    def traced(iteration: Tensor, *tensors: Tensor) -> list[Any]:
        goes_on, *results = step(iteration, *passage.values(tensors))
        return [goes_on, *passage.tensors(results, sizes.symbols(*changing.values()))]

    initial = passage.tensors(state)
    passage.settled()
    while True:
        shapes = [
            [changing.get((k, a), n) for a, n in enumerate(x.shape)] for k, x in enumerate(initial)
        ]
        types = [
            tensor_type(shape, x.element_type) for shape, x in zip(shapes, initial, strict=True)
        ]
        body = lect.trace_region(traced, tensor_type((), np.int64), *types)
        if not passage.settled():
            initial = passage.tensors(state)
            continue
        following = _shapes_given(body)[1:]
        if other := _other_ranks(shapes, following):
            raise UnsupportedError(f"its state has {other}, but a rank cannot depend on data")
        new = {
            (k, axis): sizes.fresh()
            for k, (shape, later) in enumerate(zip(shapes, following, strict=False))
            for axis, size in enumerate(shape)
            if size != later[axis] and (k, axis) not in changing
        }
        if not new:
            return passage.values(nn.loop(count, condition, *initial, body=body))
        changing.update(new)


@converter("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Callable[..., list[OnnxValue]],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    if not 0 < num_scan_inputs <= len(operands):
        raise LectError(f"cannot scan {num_scan_inputs} of {len(operands)} inputs")
    state = operands[:-num_scan_inputs]
    sequences = [
        _directed(_moved(x, _entry(scan_input_axes, k), 0), _entry(scan_input_directions, k))
        for k, x in enumerate(operands[-num_scan_inputs:])
    ]
    length: Size = sequences[0].shape[0]
    for x in sequences:
        length = lect.require_equal(length, x.shape[0], "the inputs to scan differ in length")

    def step(iteration: Tensor, *values: Tensor) -> list[Any]:
        return [np.True_, *body(*values, *(nn.gather(x, iteration) for x in sequences))]

    results = _loop(lect.constant(length, np.int64), np.True_, [*map(OnnxValue.of, state)], step)
    stacks = [x.reshape(length, *x.shape[1:]) for x in results[len(state) :]]
    return list(results[: len(state)]) + [
        _moved(_directed(x, _entry(scan_output_directions, k)), 0, _entry(scan_output_axes, k))
        for k, x in enumerate(stacks)
    ]


@converter("Scan", since=8)
def scan_of_batches(
    lengths: Tensor | None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    if lengths is not None:
        raise UnsupportedError("the input 'sequence_lens' of opset 8 is not supported")

    def one_batch(*values: Tensor) -> list[OnnxValue]:
        options = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return [OnnxValue.of(x) for x in scan(*values, body=body, **options)]  # type: ignore[arg-type]

    return scan(*operands, body=one_batch, num_scan_inputs=len(operands))


def _entry(flags: Sequence[int], at: int) -> int:
    return flags[at] if flags else 0


def _directed(x: Tensor, backward: int) -> Tensor:
    return x[::-1] if backward else x


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalized(destination, x.ndim), order.pop(normalized(source, x.ndim)))
    return x if order == sorted(order) else x.transpose(order)
