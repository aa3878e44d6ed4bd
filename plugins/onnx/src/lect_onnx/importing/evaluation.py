"""Computes a tensor that follows from constants alone, for a converter that needs its elements."""

from __future__ import annotations

import math
from typing import Any

import lect
from lect_onnx.files.tensors import Array

# A tiny file must not make the importer fill the memory.
_LARGEST_RESULT = 1 << 20


def evaluate(tensor: lect.Tensor) -> Array | None:
    """The tensor's elements, or None if they depend on a run or are costly to compute."""
    ops = _ancestors(tensor.value)
    if ops is None:
        return None

    def copy() -> lect.Value[Any]:
        values: dict[lect.Value[Any], lect.Value[Any]] = {}
        for op in ops:
            operands = [values[operand] for operand in op.operands]
            types = [result.type for result in op.results]
            new = lect.Builder.current().create(op.name, operands, types, op.attributes)
            values.update(zip(op.results, new.results, strict=True))
        return values[tensor.value]

    program = lect.trace(copy, ctx=tensor.ir_context)
    return lect.compile(program, target="reference")()  # type: ignore[no-any-return]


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
