"""Reads an op's operands, attributes, regions and results from its function's annotations."""

from __future__ import annotations

import collections.abc
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar

from lect.errors import DeclarationError, LectError
from lect.ir.context import IrContext
from lect.ir.conversion import Converter, check_default, classes_in, converter_for
from lect.ir.operation import Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.location import Location, caller_frame, caller_location
from lect.tracing.tensor import Tensor

T = TypeVar("T")

REQUIRED = inspect.Parameter.empty
_SEQUENCES = (list, tuple, collections.abc.Sequence)


class Results(Enum):
    """What an op's function gives, as its return annotation says."""

    BODY = "Tensor: the op is what the function computes"
    RULE = "Type or None: the function gives the result types"
    GIVEN = "Value: the caller gives them as `results=`, and the function only checks"


@dataclass(frozen=True, slots=True)
class OperandParameter:
    name: str
    arity: Literal["one", "optional", "many"]
    type: type[Type]
    is_tensor: bool
    is_starred: bool = False


@dataclass(frozen=True, slots=True)
class AttributeParameter:
    name: str
    annotation: Any
    convert: Converter
    default: Any


class Signature:
    """Positional parameters are operands, and keyword-only ones are attributes or regions."""

    def __init__(self, function: Callable[..., Any], is_being_declared: bool = True) -> None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or isinstance(function, type):
            raise DeclarationError(f"an op must be a function, not {function!r}", caller_location())
        self.location = Location(code.co_filename, code.co_firstlineno)
        self.python = inspect.signature(function)
        self.operands: list[OperandParameter] = []
        self.attributes: dict[str, AttributeParameter] = {}
        self.regions: list[str] = []
        self.optional_region: str | None = None
        try:
            # Annotations kept as strings may name the author's locals.
            frame = caller_frame() if is_being_declared else None
            hints = typing.get_type_hints(function, localns=frame.f_locals if frame else None)
            for parameter in self.python.parameters.values():
                self._add(parameter, hints.get(parameter.name, REQUIRED))
            returned = hints.get("return", REQUIRED)
            self.results, self.many_results = _read_results(returned)
            self.result_count = _count_results(returned)
            self._result_hints = typing.get_args(returned) if self.many_results else (returned,)
            if self.results is Results.GIVEN and "results" in self.python.parameters:
                raise LectError("'results' names its result types, and cannot be a parameter")
        except (LectError, NameError, AttributeError, SyntaxError, TypeError) as error:
            raise DeclarationError(f"op {function.__name__}: {error}", self.location) from None
        if self.results is Results.BODY and self.regions:
            raise DeclarationError(
                f"op {function.__name__} has regions, so it must return its result types",
                self.location,
            )
        self.flexible = sum(operand.arity != "one" for operand in self.operands)
        self.takes_attributes = bool(self.attributes) or self.flexible > 1
        self.is_plain = self.results is not Results.GIVEN and not (
            self.attributes or self.regions or self.optional_region or self.flexible
        )

    def _add(self, parameter: inspect.Parameter, hint: Any) -> None:
        name = parameter.name
        if hint is REQUIRED:
            raise LectError(f"the parameter {name!r} needs an annotation")
        if parameter.kind is parameter.VAR_KEYWORD:
            raise LectError(f"**{name} is not allowed: name each attribute")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            self.operands.append(_read_operand(parameter, hint))
        elif hint is Region:
            self.regions.append(name)
        elif hint == Region | None:
            if self.optional_region or parameter.default is not None:
                raise LectError(f"one region may be optional, as `{name}: Region | None = None`")
            self.optional_region = name
        elif {Tensor, Value} & {*classes_in(hint), typing.get_origin(hint)}:
            raise LectError(f"{name!r} is an operand, so it goes before the `*`")
        else:
            convert = converter_for(hint, name)
            check_default(name, hint, parameter.default)
            self.attributes[name] = AttributeParameter(name, hint, convert, parameter.default)

    def segments(self, count: int, recorded: Sequence[int] | None) -> Sequence[int]:
        """How many of `count` operands each parameter takes."""
        fixed = len(self.operands) - self.flexible
        if self.flexible > 1 and recorded is None and count >= fixed:
            # Optional operands fill from the left, as in a call, so that an op can gain one and
            # still read the files that were saved before.
            given = iter([1] * (count - fixed))
            lengths = [1 if operand.arity == "one" else next(given, 0) for operand in self.operands]
            if any(n and o.arity == "many" for o, n in zip(self.operands, lengths, strict=True)):
                lengths = []
        elif self.flexible > 1:
            valid = isinstance(recorded, tuple) and all(type(n) is int for n in recorded)
            lengths = list(recorded or ()) if valid else []
        else:
            lengths = [1 if operand.arity == "one" else count - fixed for operand in self.operands]
        if len(lengths) != len(self.operands) or sum(lengths) != count:
            raise LectError(f"takes the operands ({self.describe_operands()}), but has {count}")
        for operand, length in zip(self.operands, lengths, strict=True):
            if length < (operand.arity == "one") or (length > 1 and operand.arity != "many"):
                raise LectError(f"takes the operands ({self.describe_operands()}), but has {count}")
        return lengths

    def named_regions(self, regions: Sequence[T]) -> dict[str, T]:
        """An op's regions by name. The optional one comes last, if the op has it."""
        names = self.regions
        if self.optional_region and len(regions) > len(names):
            names = [*names, self.optional_region]
        if len(regions) != len(names):
            raise LectError(f"takes {len(names)} regions, not {len(regions)}")
        return dict(zip(names, regions, strict=True))

    def check_results(self, types: Sequence[Type]) -> None:
        if self.result_count not in (None, len(types)):
            raise LectError(f"is declared with {self.result_count} results, but has {len(types)}")
        for at, given in enumerate(types):
            hint = self._result_hints[at if self.result_count else 0]
            wanted = (typing.get_args(hint) or [hint])[0]  # `Value[Pcm]` asks for a `Pcm`.
            if _is_type_class(wanted) and not isinstance(given, wanted):
                raise LectError(f"is declared to give a {wanted.__name__}, not {given}")

    def describe_operands(self) -> str:
        marks = {"one": "", "optional": "?", "many": "..."}
        return ", ".join(operand.name + marks[operand.arity] for operand in self.operands)

    def arguments(self, flat: Sequence[Any], segments: Sequence[int]) -> list[Any]:
        """The positional arguments of the op's function, from a flat list of operands."""
        arguments: list[Any] = []
        start = 0
        for operand, length in zip(self.operands, segments, strict=True):
            group = list(flat[start : start + length])
            start += length
            if operand.is_starred:
                arguments += group
            else:
                arguments.append(group if operand.arity == "many" else (group or [None])[0])
        return arguments

    def keywords(self, given: Mapping[str, Any], ctx: IrContext) -> dict[str, Any]:
        """Every declared attribute, in the form that its annotation asks for."""
        keywords = {}
        for name, parameter in self.attributes.items():
            value = given.get(name, parameter.default)
            try:
                keywords[name] = parameter.convert(None if value is REQUIRED else value, ctx)
            except (TypeError, ValueError) as error:
                if value is REQUIRED:
                    raise LectError(f"needs the attribute {name!r}") from None
                raise LectError(f"the attribute {name!r} {error}") from None
        return keywords


def _read_operand(parameter: inspect.Parameter, hint: Any) -> OperandParameter:
    arity: Literal["one", "optional", "many"] = "one"
    starred = parameter.kind is parameter.VAR_POSITIONAL
    arguments = typing.get_args(hint)
    if starred:
        arity = "many"
    elif typing.get_origin(hint) in _SEQUENCES and arguments:
        arity, hint = "many", arguments[0]
    elif typing.get_origin(hint) in (typing.Union, UnionType) and NoneType in arguments[:2]:
        given = [option for option in arguments if option is not NoneType]
        arity, hint = "optional", given[0] if len(given) == 1 else hint
    default = parameter.default
    if default is not REQUIRED and (arity == "one" or not isinstance(default, (NoneType, tuple))):
        raise LectError(
            f"the operand {parameter.name!r} cannot have this default; "
            f"an optional one is written `{parameter.name}: Tensor | None = None`"
        )
    if hint is Tensor:
        return OperandParameter(parameter.name, arity, ShapedType, True, starred)
    if hint is Value or typing.get_origin(hint) is Value:
        (constraint,) = typing.get_args(hint) or (Type,)
        constraint = Type if constraint is Any else constraint
        allowed = typing.get_args(constraint) or (constraint,)
        if not all(map(_is_type_class, allowed)):
            raise LectError(f"the operand {parameter.name!r} must be a Value of a class of types")
        return OperandParameter(parameter.name, arity, constraint, False, starred)
    example = hint.__name__ if _is_type_class(hint) else "SomeType"
    raise LectError(
        f"the operand {parameter.name!r} must be annotated Tensor, Value or Value[{example}]; "
        "an attribute or a region goes after a `*`"
    )


def _is_type_class(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Type)


def _read_results(hint: Any) -> tuple[Results, bool]:
    many = typing.get_origin(hint) in _SEQUENCES and bool(typing.get_args(hint))
    item = typing.get_args(hint)[0] if many else hint
    if item is Tensor:
        return Results.BODY, many
    if item is Value or typing.get_origin(item) is Value:
        return Results.GIVEN, many
    if item is NoneType or _is_type_class(item):
        return Results.RULE, many
    raise LectError("the return annotation must be Tensor, Type, Value, a tuple of them, or None")


def _count_results(hint: Any) -> int | None:
    """None where there may be any number."""
    origin, items = typing.get_origin(hint), typing.get_args(hint)
    if origin in _SEQUENCES:
        return len(items) if origin is tuple and Ellipsis not in items else None
    return 0 if hint is NoneType else 1
