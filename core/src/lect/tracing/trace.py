"""Turns a Python function into IR by calling it on traced tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lect import sizes
from lect.arrays.conversion import as_array, check_arithmetic
from lect.arrays.float_mode import in_default_float_mode
from lect.callbacks import check_parameters
from lect.errors import LectError, LectTypeError, UnknownElementsError
from lect.foundation import Foundation
from lect.ir.builder import Builder
from lect.ir.context import IrContext, context_or_default
from lect.ir.op_interfaces import AssertionLike
from lect.ir.operation import Block, Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.program import Program
from lect.sizes import Size
from lect.tracing.tables import with_lookup_tables
from lect.tracing.tensor import Tensor, wrap


@in_default_float_mode
def trace(function: Callable[..., Any], *examples: Any, ctx: IrContext | None = None) -> Program:
    """The program that `function` computes on arguments like `examples`.

    An example is an array, of which only the shape and dtype count, or a type. Inputs are named
    after the function's parameters. It may return one tensor, a tuple, or a dict of names.
    """
    of_types = (e.ir_context for e in examples if isinstance(e, Type))
    ctx = context_or_default(ctx or next(of_types, None))
    names = _parameter_names(function, len(examples))
    check_parameters(function, "what is traced on these examples", names)
    types = [_type_of(example, name, ctx) for name, example in zip(names, examples, strict=True)]

    def program_of(function: Callable[..., Any]) -> Program:
        program = Program.create(ctx, dict(zip(names, types, strict=True)))
        with program.builder():
            returned = function(*_traced(program.main.block))
            output_names = list(returned) if isinstance(returned, Mapping) else None
            program.set_outputs(_values(returned), output_names)
        return program

    return with_lookup_tables(function, program_of)


def trace_region(function: Callable[..., Any], *arguments: Type | Tensor | Value) -> Region:
    """A region for an op, which holds what `function` builds. It may use tensors from outside.

    `arguments` are the types of the region's arguments, or values of those types.
    """
    outer = Builder.current()
    types = [like.type if isinstance(like, (Tensor, Value)) else like for like in arguments]
    for type in types:
        if not isinstance(type, Type):
            raise LectError(f"a region's argument is given by a type or a value, not {type!r:.60}")

    def region_of(function: Callable[..., Any]) -> Region:
        block = Block(types)
        with Builder(outer.ir_context, block, location=outer.location) as builder:
            try:
                values = _values(function(*_traced(block)))
            except UnknownElementsError:
                for op in reversed(block):  # They would stay among the users of outer values.
                    op.erase()
                raise
            if block.terminator is None:
                outer.ir_context.foundation.terminate(builder, values)
        return Region([block])

    return with_lookup_tables(function, region_of)


def require(size: Size, message: str) -> None:
    """States that `size >= 0`. What cannot be decided now is checked when the program is called."""
    if not isinstance(size, (int, sizes.Dim)):
        raise LectTypeError(f"require takes a size that must not be negative, not {size!r:.60}")
    if sizes.nonnegative(size):
        return
    if sizes.nonnegative(-size - 1):
        raise LectError(message)
    builder = Builder.current()
    last = builder.before.previous if builder.before else builder.block.last
    stated = last and last.interface(AssertionLike)
    if not stated or stated.size != size:
        builder.ir_context.foundation.assertion(builder, size, message)


def require_equal(a: Size, b: Size, message: str) -> Size:
    """States that two sizes are equal, as `require` does, and gives the simpler of them."""
    require(a - b, message)
    require(b - a, message)
    return min(a, b, key=lambda size: (not isinstance(size, int), len(str(size))))


def _traced(block: Block) -> list[Any]:
    return [Tensor(v) if isinstance(v.type, ShapedType) else v for v in block.arguments]


def _values(returned: Any) -> list[Value]:
    if isinstance(returned, Mapping):
        returned = tuple(returned.values())
    if returned is None:
        return []
    items = returned if isinstance(returned, (tuple, list)) else [returned]
    return [wrap(item).value for item in items]


def _type_of(example: Any, name: str, ctx: IrContext[Foundation]) -> Type:
    if isinstance(example, Type):
        if example.ir_context is not ctx:
            raise LectError(f"the type of {name!r} belongs to another context")
        return example
    check_arithmetic(example, f"the input {name!r}")
    array = as_array(example, name)
    return ctx.foundation.tensor_type(array.shape, array.dtype)


def _parameter_names(function: Callable[..., Any], count: int) -> Sequence[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input{i}" for i in range(len(names), count))][:count]
