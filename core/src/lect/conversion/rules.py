"""What `@Dialect.convert_type` and `@Dialect.convert` make of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lect.callbacks import check_parameters, raised
from lect.errors import DeclarationError, LectError, suggestion
from lect.ir.context import IrContext
from lect.ir.operation import Operation, Region
from lect.ir.types import Type
from lect.location import caller_location
from lect.ops.definition import OpDefinition


class Conversion:
    """A function, and the class of types or the op that it converts."""

    subject: Any

    def __init__(self, dialect: str, function: Callable[..., Any]) -> None:
        if not hasattr(inspect.unwrap(function), "__code__"):
            raise DeclarationError("a conversion must be a function", caller_location())
        self.function = function
        self.name = f"{dialect}.{function.__name__}"

    def __str__(self) -> str:
        return f"the conversion {self.name}"


class TypeConversion(Conversion):
    def __init__(self, dialect: str, function: Callable[..., Any], subject: type[Type]) -> None:
        super().__init__(dialect, function)
        check_parameters(function, str(self), ["type"])
        self.subject = subject

    def __call__(self, type: Type) -> Type | tuple[Type, ...]:
        try:
            found = self.function(type)
        except Exception as error:
            cause = error if isinstance(error, LectError) else raised("it", error)
            message = f"{self} failed on {type}: {cause.message}"
            raise LectError(message, notes=cause.notes) from error
        found = tuple(found) if isinstance(found, list) else found
        for part in found if isinstance(found, tuple) else (found,):
            if not isinstance(part, Type) or part.ir_context is not type.ir_context:
                raise LectError(
                    f"{self} gave {part!r:.60} for {type}, where a type of its context, or a "
                    "tuple of those, was expected"
                )
        return found


class OpConversion(Conversion):
    """Takes all of the op's operands, and those attributes and regions that it names."""

    def __init__(self, dialect: str, function: Callable[..., Any], subject: OpDefinition) -> None:
        super().__init__(dialect, function)
        self.subject = subject
        signature = subject.signature
        operands = [operand.name for operand in signature.operands]
        known = [*signature.attributes, *signature.regions, "op"]
        parameters = [*inspect.signature(function).parameters.values()]
        named = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        named += [p for p in parameters[len(operands) :] if p.kind is p.POSITIONAL_OR_KEYWORD]
        for name in (p.name for p in named if p.default is p.empty and p.name not in known):
            message = f"{self}: {subject.name} has no attribute {name!r}{suggestion(name, known)}"
            raise DeclarationError(message, caller_location())
        self._keywords = {p.name for p in named if p.name in known}
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            self._keywords.update(known[:-1])
        check_parameters(function, str(self), operands, sorted(self._keywords))

    def __call__(self, op: Operation, operands: Sequence[Any], regions: Sequence[Region]) -> Any:
        """Builds what takes the place of `op`, and gives the values for all results in one list."""
        definition = self.subject
        given: dict[str, Any] = {"op": op, **definition.keywords(op)}
        given.update(zip(definition.signature.regions, regions, strict=True))
        keywords = {name: given[name] for name in self._keywords}
        returned = self.function(*definition.arguments(op, operands), **keywords)
        if returned is None and op.results:
            raise LectError("it gave None; unlike a rewrite, a conversion cannot decline")
        return [] if returned is None else list(_flattened(returned))


def _flattened(returned: Any) -> Iterator[Any]:
    if isinstance(returned, Operation):
        yield from returned.results
    elif isinstance(returned, (tuple, list)):
        for item in returned:
            yield from _flattened(item)
    else:
        yield returned


def conversions_of(ctx: IrContext) -> Mapping[Any, Any]:
    """The conversion of each op and class of types that has one in a context."""
    found: dict[Any, Conversion] = {}
    for dialect in ctx.dialect_classes():
        for conversion in dialect.conversions:
            if (other := found.setdefault(conversion.subject, conversion)) is not conversion:
                raise LectError(f"{other} and {conversion} are both for {conversion.subject}")
    return found
