"""Computes a tensor that follows from constants alone, for a converter that needs its elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import lect
import lect_nn_ops as nn
from lect import sizes
from lect_onnx.files.tensors import Array

# A tiny file must not make the importer fill the memory.
_LARGEST_RESULT = 1 << 20


def evaluate(tensor: lect.Tensor, symbols: Mapping[str, int] = {}) -> Array | None:
    """The tensor's elements, or None if they depend on a run or are costly to compute."""
    ops = _ancestors(tensor.value)
    if (
        ops is None
        or not sizes.symbols(*(n for op in ops for n in _sizes_in(op))) <= symbols.keys()
    ):
        return None

    def copy() -> lect.Value[Any]:
        values: dict[lect.Value[Any], lect.Value[Any]] = {}
        for op in ops:
            operands = [values[operand] for operand in op.operands]
            types, attributes = (
                [result.type for result in op.results],
                dict[str, Any](op.attributes),
            )
            if op.definition is nn.from_sizes:
                attributes["values"] = [sizes.evaluate(n, symbols) for n in _sizes_in(op)]
            new = lect.Builder.current().create(op.name, operands, types, attributes)
            values.update(zip(op.results, new.results, strict=True))
        return values[tensor.value]

    program = lect.trace(copy, ctx=tensor.ir_context)
    return lect.compile(program, target="reference")()  # type: ignore[no-any-return]


def sizes_behind(tensor: lect.Tensor) -> list[lect.Size]:
    """The free sizes that a tensor is computed from, if it is of those and constants alone."""
    found = [n for op in _ancestors(tensor.value) or () for n in _sizes_in(op)]
    return [size for size in found if isinstance(size, lect.Dim)]


def is_sizes(value: lect.Value[Any]) -> bool:
    """Whether its elements are sizes as they stand."""
    while value.op and value.op.definition is nn.reshape:
        value = value.op.operands[0]
    return bool(value.op and _sizes_in(value.op))


def _sizes_in(op: lect.Operation) -> Sequence[lect.Size]:
    values: Sequence[lect.Size] = op.attribute("values") if op.definition is nn.from_sizes else ()
    return values


def _ancestors(value: lect.Value[Any]) -> list[lect.Operation] | None:
    """The ops that a value follows from, each after those that it uses."""
    ordered: dict[lect.Operation, None] = {}
    pending = [value.op]
    while pending:
        op = pending[-1]
        if op is None or not _is_cheap(op):
            return None
        missing = [v.op for v in op.operands if v.op not in ordered]
        if missing:
            pending += missing
        else:
            ordered[op] = None
            pending.pop()
    return list(ordered)


def _is_cheap(op: lect.Operation) -> bool:
    if op.has(lect.ConstantLike):
        return True
    counts = [math.prod(result.type.shape) for result in op.results]
    small = all(isinstance(count, int) and count <= _LARGEST_RESULT for count in counts)
    return small and op.has(lect.Pure) and not op.regions
