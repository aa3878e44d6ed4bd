"""Arrays for the inputs of a program, whose types may be a dialect's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lect import sizes
from lect.arrays.conversion import Array, as_array
from lect.conversion.driver import convert
from lect.errors import LectError
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.passes.manager import apply_passes
from lect.program import Program
from lect.testing.tensors import random_tensor

_DYNAMIC_EXTENT = 5


def converted_copy(program: Program) -> Program:
    """A copy with the inputs and outputs that an executable of the program has."""
    copy = program.clone()
    apply_passes(copy, "convert")
    return copy


def converted_types(type: Type) -> list[Type]:
    taking = Program.create(type.ir_context, {"input": type})
    convert(taking)
    return [value.type for value in taking.inputs.values()]


def example_arrays(
    example: Any, random: np.random.Generator, low: float | None = None, high: float | None = None
) -> list[Array]:
    """An array as it is, or random ones for the tensor types that a type converts to."""
    if not isinstance(example, Type):
        return [as_array(example, "example")]
    return [random_input(type, random, low, high) for type in converted_types(example)]


def grouped(function: Callable[..., Any], groups: Sequence[Sequence[Any]]) -> Callable[..., Any]:
    """`function`, which takes a tuple for each input that became several, on the flat arrays."""

    def call(*arrays: Any) -> Any:
        remaining = iter(arrays)
        taken = [tuple([next(remaining) for _ in group]) for group in groups]
        return function(*[group[0] if len(group) == 1 else group for group in taken])

    return call


def random_input(
    type: Type, random: np.random.Generator, low: float | None = None, high: float | None = None
) -> Array:
    """Random values for a tensor type. All of its named sizes get one small extent."""
    if not isinstance(type, ShapedType):
        raise LectError(f"cannot make random values of {type}, which is not a tensor type")
    extents = dict.fromkeys(sizes.symbols(*type.shape), _DYNAMIC_EXTENT)
    shape = [sizes.evaluate(size, extents) for size in type.shape]
    return random_tensor(shape, type.element_type.dtype, low, high, seed=random)
