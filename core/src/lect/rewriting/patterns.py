"""Patterns: the expression that a function computes, recorded without types."""

from __future__ import annotations

import inspect
import operator
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from lect.errors import DeclarationError, LectAttributeError, LectError
from lect.location import caller_location
from lect.ops.definition import OpDefinition
from lect.tracing.tensor import Tensor


@dataclass(frozen=True, slots=True)
class PatternVariable:
    """A parameter of the pattern. It binds an operand or an attribute, wherever it stands."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class PatternConstant:
    """A constant operand with this value; with None, any constant."""

    value: Any


@dataclass(frozen=True, slots=True, eq=False)
class OpCall:
    """Result `index` of an op. `operands` are grouped as the op's function takes them."""

    definition: OpDefinition
    operands: tuple[Any, ...]
    attributes: Mapping[str, Any]
    index: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class ArrayCall:
    """A NumPy function of `operands`. Which ops it stands for depends on plugins and on types.

    In `arguments` and `keywords`, `PatternVariable(str(i))` holds the place of operand `i`.
    """

    function: Callable[..., Any]
    operands: tuple[PatternNode, ...]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


PatternNode: TypeAlias = PatternVariable | PatternConstant | OpCall | ArrayCall


class PatternTensor(Tensor):
    """What a pattern's function is called on: it records what is done to it."""

    __slots__ = ("node",)

    def __init__(self, node: PatternNode) -> None:
        self.node = node

    def __getattr__(self, name: str) -> NoReturn:
        if name != "value":
            raise LectAttributeError(f"a tensor of a pattern has no attribute {name!r}")
        raise LectError(
            "a pattern stands for tensors of every type and shape; look at those in the "
            "rewrite's function, and bind attributes by passing parameters of the pattern"
        )

    def apply(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        operands: list[PatternNode] = []

        def place(item: Any) -> Any:
            if isinstance(item, PatternTensor):
                operands.append(item.node)
                return PatternVariable(str(len(operands) - 1))
            return type(item)(map(place, item)) if type(item) in (list, tuple) else item

        arguments, keywords = place(arguments), {k: place(v) for k, v in keywords.items()}
        return PatternTensor(ArrayCall(function, tuple(operands), arguments, keywords))

    def __getitem__(self, key: Any) -> Any:
        return self.apply(operator.getitem, self, key)

    def __lect_op__(
        self, definition: OpDefinition, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        signature = definition.signature
        if signature.regions or keywords.get(signature.optional_region or "") is not None:
            raise LectError(f"{definition.name} has regions, which a pattern cannot describe")
        bound = signature.python.bind_partial(*arguments, **keywords)
        bound.apply_defaults()
        operands = tuple(_operand(given) for given in bound.args)
        named = {k: v for k, v in bound.kwargs.items() if k != signature.optional_region}
        attributes = {name: _attribute(name, given) for name, given in named.items()}
        if not signature.many_results:
            return PatternTensor(OpCall(definition, operands, attributes))
        declared = typing.get_type_hints(definition.function)["return"]
        if typing.get_origin(declared) is not tuple or Ellipsis in typing.get_args(declared):
            raise LectError(
                f"{definition.name} has any number of results, which a pattern cannot describe"
            )
        count = len(typing.get_args(declared))
        return tuple(
            PatternTensor(OpCall(definition, operands, attributes, at)) for at in range(count)
        )

    def __repr__(self) -> str:
        return "<a tensor of a pattern>"


def _operand(given: Any) -> Any:
    if isinstance(given, PatternTensor):
        return given.node
    if isinstance(given, (list, tuple)):
        return [_operand(item) for item in given]
    return None if given is None else PatternConstant(given)


def _attribute(name: str, given: Any) -> Any:
    if isinstance(given, (list, tuple)) and any(isinstance(item, PatternTensor) for item in given):
        raise LectError(f"a parameter of the pattern can stand only for the whole of {name!r}")
    if not isinstance(given, PatternTensor):
        return given
    if not isinstance(given.node, PatternVariable):
        raise LectError(f"the attribute {name!r} must be a constant or a parameter of the pattern")
    return given.node


class Pattern:
    """`root` is the expression. `depth` counts its levels of ops."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.names = [parameter.name for parameter in parameters]
        terms = {
            p.name: PatternTensor(PatternVariable(p.name))
            for p in parameters
            if p.kind is p.KEYWORD_ONLY
        }
        returned = function(
            *[PatternTensor(PatternVariable(n)) for n in self.names if n not in terms], **terms
        )
        if isinstance(returned, tuple) and returned and _is_one_call(returned):
            returned = returned[0]
        if not isinstance(returned, PatternTensor) or isinstance(returned.node, PatternVariable):
            raise LectError("the pattern must return the result of one op")
        self.root = returned.node
        self.depth = 0
        level: set[Any] = {self.root}
        unused = set(self.names)
        while level := {part for node in level for part in _parts(node)}:
            unused -= {part.name for part in level if isinstance(part, PatternVariable)}
            self.depth += 1
        if unused:
            raise LectError(f"the pattern does not use its parameter {min(unused)!r}")


def declared_pattern(function: Callable[..., Any]) -> Pattern:
    """The pattern that `@Dialect.rewrite` was given. Without brackets, it gets the rewrite."""
    usage = "a rewrite is declared as in @YourDialect.rewrite(lambda x: np.sin(x))"
    if isinstance(function, np.ufunc):
        message = f"np.{function.__name__} is neither an op nor a pattern"
        raise DeclarationError(message, caller_location(), [usage])
    try:
        return Pattern(function)
    except Exception as error:
        reason = error.message if isinstance(error, LectError) else f"the pattern raised {error!r}"
        raise DeclarationError(reason, caller_location(), [usage]) from None


def _is_one_call(terms: tuple[Any, ...]) -> bool:
    nodes = [getattr(term, "node", None) for term in terms]
    calls = [node for node in nodes if isinstance(node, OpCall)]
    return len(calls) == len(nodes) and all(call.operands is calls[0].operands for call in calls)


def _parts(node: Any) -> list[Any]:
    if isinstance(node, OpCall):
        groups = [group if isinstance(group, list) else [group] for group in node.operands]
        bound = [given for given in node.attributes.values() if isinstance(given, PatternVariable)]
        return [*(part for group in groups for part in group), *bound]
    return list(node.operands) if isinstance(node, ArrayCall) else []
