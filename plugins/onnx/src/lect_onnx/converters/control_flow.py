"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.converters.axes import normalized
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import converter
from lect_onnx.importing.scope import Subgraph
from lect_onnx.importing.value import OnnxValue


def _tensors(operands: Sequence[OnnxValue]) -> list[Tensor]:
    return [operand.tensor for operand in operands]


def _shapes_given(region: lect.Region) -> list[tuple[Size, ...]]:
    assert region.block.terminator is not None
    return [value.type.shape for value in region.block.terminator.operands]


def _require_same_ranks(first: Sequence[Any], second: Sequence[Any], what: str) -> None:
    for a, b in zip(first, second, strict=False):
        if len(a) != len(b):
            raise UnsupportedError(
                f"{what} the shapes {list(a)} and {list(b)}, but a rank cannot depend on data"
            )


@converter("If")
def if_(condition: OnnxValue, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    if (known := condition.constant) is not None:
        return then_branch() if known.item() else else_branch()
    then = lect.trace_region(lambda: _tensors(then_branch()))
    otherwise = lect.trace_region(lambda: _tensors(else_branch()))
    _require_same_ranks(_shapes_given(then), _shapes_given(otherwise), "its branches give")
    return nn.if_(condition.tensor.reshape(()), then=then, otherwise=otherwise)


@converter("Loop")
def loop(count: Tensor | None, condition: Tensor | None, *state: Tensor, body: Subgraph) -> Any:
    def step(iteration: Tensor, *values: Tensor) -> list[Any]:
        goes_on, *results = body(iteration, np.True_, *values)
        return [np.True_ if condition is None else goes_on.tensor.reshape(()), *_tensors(results)]

    limit = np.int64(np.iinfo(np.int64).max) if count is None else count.reshape(())
    return _loop(limit, np.True_ if condition is None else condition.reshape(()), state, step)


def _loop(count: Any, condition: Any, state: Sequence[Tensor], step: Callable[..., Any]) -> Any:
    """`nn.loop`, after finding which sizes of the state change, by tracing until none is new."""
    tensor_type = lect.Builder.current().ir_context.foundation.tensor_type
    shapes = [list(x.shape) for x in state]
    while True:
        types = [tensor_type(shape, x.element_type) for shape, x in zip(shapes, state, strict=True)]
        body = lect.trace_region(step, tensor_type((), np.int64), *types)
        following = _shapes_given(body)[1:]
        _require_same_ranks(shapes, following, "its state has")
        changed = False
        for shape, x, later_shape in zip(shapes, state, following, strict=False):
            for axis, (first, later) in enumerate(zip(x.shape, later_shape, strict=True)):
                if shape[axis] == first != later:
                    shape[axis], changed = sizes.fresh(), True
        if not changed:
            return nn.loop(count, condition, *state, body=body)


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
        return [np.True_, *_tensors(body(*values, *(nn.gather(x, iteration) for x in sequences)))]

    results = _loop(lect.constant(length, np.int64), np.True_, state, step)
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
