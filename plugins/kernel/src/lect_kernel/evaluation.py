"""The reference for formulas: NumPy, over all the elements at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
from lect import ElementType, LectError, Size, sizes
from lect_kernel.language import ops
from lect_kernel.language.bounds import check_of, index_message
from lect_kernel.language.functions import FUNCTIONS, Array, convert, fills_dtype, identity_of
from lect_kernel.language.indices import bound_index, loop_index

_ELEMENTS_AT_ONCE = 1 << 22  # A reduction is taken in pieces, to bound its memory.
_ON_ARRAYS = {
    "+": np.add,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.remainder,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(frozen=True, eq=False)
class _BadIndex:
    """The values of one index of a checked load, of which some are out of range."""

    load: lect.Operation
    axis: int
    positions: Array
    extent: int

    def error(self, is_used: Any) -> LectError:
        positions, is_used = np.broadcast_arrays(self.positions, is_used)
        index = positions[is_used].flat[0]
        return LectError(index_message(check_of(self.load, self.axis), index, self.extent))


_Poison = dict[_BadIndex, Any]
"""Which elements of a value come from each bad index."""


def evaluate(
    *operands: Array, shape: Sequence[int], element: ElementType, formula: lect.HostRegion
) -> Array:
    """The NumPy kernel of `kernel.compute`."""
    if 0 in shape:
        return np.empty(shape, element.dtype)
    block = formula.region.block
    values = dict(zip(block.arguments, operands, strict=True))
    (result,) = _run(block, values, _symbols(formula, shape), tuple(shape))
    return _stored(np.broadcast_to(result, shape), element)


def evaluate_scan(
    *operands: Array,
    shape: Sequence[int],
    elements: Sequence[ElementType],
    axis: int,
    reverse: bool,
    formula: lect.HostRegion,
) -> list[Array]:
    """The NumPy kernel of `kernel.scan`, which takes a step at a time, on all lines at once."""
    if 0 in shape:
        return [np.empty(shape, element.dtype) for element in elements]
    block, lines = formula.region.block, (*shape[:axis], 1, *shape[axis + 1 :])
    values, symbols = dict(zip(block.arguments, operands, strict=True)), _symbols(formula, lines)
    del symbols[loop_index(axis)]
    carries = [op for op in block if op.definition is ops.carried]
    for op in carries:
        (values[op.result],) = _run(op.regions[0].block, values, symbols, lines)
    results = [np.empty(shape, element.carrier.dtype) for element in elements]
    for step in range(shape[axis])[:: -1 if reverse else 1]:
        given = _run(block, values, symbols | {loop_index(axis): np.int64(step)}, lines)
        values.update({op.result: given[op.attribute("result")] for op in carries})
        for result, value in zip(results, given, strict=True):
            result[*[slice(None)] * axis, step : step + 1] = value
    return list(map(_stored, results, elements))


def _symbols(formula: lect.HostRegion, shape: Sequence[int]) -> dict[Any, Any]:
    grid = {loop_index(axis): i for axis, i in enumerate(np.indices(shape, sparse=True))}
    return {**formula.symbols, **grid}


def _stored(result: Array, element: ElementType) -> Array:
    """Values of the carrier of `element`, as an array of that type."""
    if element.carrier is element:
        return result
    raw = np.asarray(element.encode(result))
    if fills_dtype(element):
        return raw.view(element.dtype)
    return np.asarray(element.decode(raw)).astype(element.dtype)


def carried(array: Array, element: ElementType) -> Array:
    """The values of an array of `element`, in its carrier."""
    if element.carrier is not element and fills_dtype(element):
        return np.asarray(element.decode(array.view(f"uint{element.bits}")))
    return array.astype(element.carrier.dtype, copy=False)


def _run(
    block: lect.Block,
    values: dict[lect.Value, Array],
    symbols: Mapping[Any, Any],
    domain: tuple[int, ...],
) -> list[Array]:
    poison: dict[lect.Value, _Poison] = {}
    for op in block:
        operands = [values[operand] for operand in op.operands]
        bad = [poison.get(operand, {}) for operand in op.operands]
        if op.has(lect.Terminator):
            for index, is_used in _merged(bad).items():
                raise index.error(is_used)
            return operands
        if op.definition is ops.carried:  # The scan has set its value.
            continue
        dtype = op.result.type.dtype
        if op.definition is ops.load:
            result, outside = _load(op, operands, symbols)
            bad.append(outside)
        elif op.definition is ops.select:
            sides = {i: (bad[1].get(i, False), bad[2].get(i, False)) for i in bad[1] | bad[2]}
            bad[1:] = [{index: np.where(operands[0], *marks) for index, marks in sides.items()}]
            result = np.where(*operands)
        elif op.definition is ops.reduce:
            result = _reduce(op, values, symbols, domain)
            outer = op.regions[0].captures()
            bad = [poison.get(value, {}) for value in outer]
        elif op.definition is ops.literal:
            result = op.attribute("value")
        elif op.definition is ops.index:
            result = index_values(op.attribute("size"), symbols)
        elif op.definition is ops.cast:
            result = convert(operands[0], dtype)
        elif op.definition is ops.bitcast:
            result = operands[0].view(dtype)
        else:
            result = FUNCTIONS[ops.FUNCTION_NAMES[op.definition]].meaning(*operands)
        values[op.result] = np.asarray(result, dtype)
        poison[op.result] = _merged(bad)
    raise AssertionError("a verified formula ends in a terminator")


def _merged(parts: Sequence[_Poison]) -> _Poison:
    merged: _Poison = {}
    for index, mark in (item for part in parts for item in part.items() if np.any(item[1])):
        merged[index] = mark | merged.get(index, False)
    return merged


def index_values(size: Size, symbols: Mapping[Any, Any]) -> Any:
    if missing := {*sizes.symbols(size), *sizes.indices(size)} - symbols.keys():
        raise LectError(f"nothing gives a value to the size {min(map(str, missing))}")
    return sizes.interpret(size, lambda symbol: symbols[symbol.index or symbol.name], _ON_ARRAYS)


def _load(op: lect.Operation, operands: list[Array], symbols: Mapping[Any, Any]) -> tuple[Any, Any]:
    array, computed = operands[0], iter(operands[1:])
    element = op.operands[0].type.element_type
    outside, positions = {}, []
    for axis, (size, extent) in enumerate(zip(op.attribute("indices"), array.shape, strict=True)):
        position = np.asarray(next(computed) if size is None else index_values(size, symbols))
        within = (position >= 0) & (position < extent)
        if op.attribute("checked"):
            outside[_BadIndex(op, axis, position, extent)] = ~within
        positions.append(np.where(within, position, 0))
    picked = array[tuple(positions)] if array.size else np.zeros((), array.dtype)
    return carried(np.asarray(picked), element), outside


def _reduce(
    op: lect.Operation,
    values: dict[lect.Value, Array],
    symbols: Mapping[Any, Any],
    domain: tuple[int, ...],
) -> Any:
    name, dtype = op.attribute("function"), op.result.type.dtype
    combine, identity = FUNCTIONS[name].meaning, identity_of(name, dtype)
    extent = np.asarray(index_values(op.attribute("extent"), symbols))
    if name == "add" and dtype.kind in "fc":  # The sum rounds once, at its end.
        identity = identity.astype(np.promote_types(dtype, np.float64))
    total, longest = np.asarray(identity), int(extent.max(initial=0))
    step = max(1, _ELEMENTS_AT_ONCE // math.prod(domain))
    for start in range(0, longest, step):
        # The new axis comes first, so that values from outside broadcast against it.
        k = np.arange(start, min(start + step, longest)).reshape(-1, *[1] * len(domain))
        inner = {**symbols, bound_index(op): np.maximum(np.minimum(k, extent - 1), 0)}
        (terms,) = _run(op.regions[0].block, values, inner, (len(k), *domain))
        terms = np.where(k < extent, terms, identity)
        while len(terms) > 1:  # Pairwise, which keeps the error of a long sum small.
            half = len(terms) // 2
            terms = np.concatenate(
                [combine(terms[:half], terms[half : 2 * half]), terms[2 * half :]]
            )
        total = np.asarray(combine(total, np.asarray(terms[0])))
    return total
