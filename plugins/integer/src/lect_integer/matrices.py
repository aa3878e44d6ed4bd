"""Finds a program's weight matrices: those of its matmuls, and its embedding tables."""

from __future__ import annotations

from typing import Any, NamedTuple

import lect
import lect_nn_ops as nn
from lect import Operation, Value

_MOVES = nn.reshape, nn.transpose, nn.broadcast_to, nn.slice_, nn.split, nn.concat, nn.tile, nn.cast


class Matrix(NamedTuple):
    """A constant of floats, and the axis along which `user` sums it or reads it whole."""

    value: Value[Any]
    axis: int
    user: Operation


def find_matrices(program: lect.Program, tables: bool) -> list[Matrix]:
    """Each matrix once. One that is both multiplied and looked up counts as multiplied."""
    ops = list(program.walk())
    found = [_of_matmul(op) for op in ops if op.definition is nn.matmul]
    found += [_of_look_up(op) for op in ops if tables and op.definition is nn.gather]
    matrices: dict[Value[Any], Matrix] = {}
    for matrix in filter(None, found):
        if matrix.value.type.element_type.kind == "f" and matrix.value.constant is not None:
            matrices.setdefault(matrix.value, matrix)
    return list(matrices.values())


def _of_matmul(op: Operation) -> Matrix | None:
    weights = op.operands[1]
    if len(weights.type.shape) != 2:
        return None
    if weights.op and weights.op.definition is nn.transpose:
        return Matrix(weights.op.operands[0], weights.op.attribute("axes")[0] % 2, op)
    return Matrix(weights, 0, op)


def _of_look_up(op: Operation) -> Matrix | None:
    table, indices = op.operands
    if len(table.type.shape) != 2 or op.attribute("axis", 0) % 2 or indices.constant is not None:
        return None
    return None if _only_scales(op.result) else Matrix(table, 1, op)


def _only_scales(rows: Value[Any]) -> bool:
    """Whether they are only factors of activations, as the rows of a rotary table are."""
    values = [rows]
    for value in values:
        for user in value.users:
            if user.definition in _MOVES:
                values += [result for result in user.results if result not in values]
            elif user.definition is not nn.multiply or any(
                factor is not value and factor.constant is not None for factor in user.operands
            ):
                return False
    return True
