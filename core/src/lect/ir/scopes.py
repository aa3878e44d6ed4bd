"""What ops define and mention besides values: size symbols and functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lect.errors import LectError
from lect.ir.cloning import symbols_in, with_symbols
from lect.ir.op_interfaces import CallLike, ConstantLike, FunctionReference
from lect.ir.operation import Operation
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.sizes import Dim, Size, fresh


def defined_symbols(op: Operation) -> frozenset[str]:
    """The sizes of the results that come neither from the operands nor from a block's arguments.

    Later ops may mention these without using a result, so they keep `op` alive.
    """
    symbols = symbols_in(tuple([result.type for result in op.results]))
    if symbols:
        symbols -= symbols_in(tuple([operand.type for operand in op.operands]))
    inner: Operation | None = op
    while symbols and inner is not None and inner.parent is not None:
        symbols -= symbols_in(tuple([argument.type for argument in inner.parent.arguments]))
        inner = inner.parent_op
    return symbols


def mentioned_symbols(op: Operation) -> frozenset[str]:
    """The symbols in the types and attributes of `op` itself."""
    types = [value.type for value in (*op.operands, *op.results)]
    # A constant mentions none, and reading it may mean unpacking it.
    attributes = () if op.has(ConstantLike) else op.attributes.values()
    return symbols_in((*types, *[a.to_python() for a in attributes if a.interned]))


def bind_symbols(declared: Sequence[Type], actual: Sequence[Type]) -> dict[str, Size]:
    """What each symbol that is a whole extent in `declared` is in `actual`. The first wins."""
    bound: dict[str, Size] = {}
    for mine, theirs in zip(declared, actual, strict=False):
        if isinstance(mine, ShapedType) and isinstance(theirs, ShapedType):
            for size, extent in zip(mine.shape, theirs.shape, strict=False):
                if isinstance(size, Dim) and size.name is not None:
                    bound.setdefault(size.name, extent)
    return bound


def call_results(signature: Any, arguments: Sequence[Type]) -> tuple[Type, ...]:
    """The result types of a function type, in the sizes of the arguments that it is called with."""
    symbols = bind_symbols(signature.inputs, arguments)
    if with_symbols(signature.inputs, symbols) != tuple(arguments):
        raise LectError(f"its operands do not match the type {signature} of its callee")
    own = {name: fresh() for name in sorted(symbols_in(signature.results) - symbols.keys())}
    return with_symbols(signature.results, symbols | own)  # type: ignore[no-any-return]


def named_function(op: Operation) -> str | None:
    """The function of the module that `op` calls, or gives as a value."""
    if call := op.interface(CallLike):
        return call.callee
    reference = op.interface(FunctionReference)
    return reference.function if reference else None
