"""A dialect: a named group of types, attributes, ops, rewrites and conversions."""

from __future__ import annotations

import builtins
import inspect
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lect.conversion.rules import Conversion, OpConversion, TypeConversion
from lect.errors import DeclarationError
from lect.ir.op_interfaces import Interface
from lect.ir.storage import DialectBase
from lect.ir.types import Attribute, Type
from lect.ir.uniqued import Uniqued
from lect.location import caller_location
from lect.ops.definition import OpDefinition
from lect.rewriting.patterns import declared_pattern
from lect.rewriting.rules import OpRewrite, PatternRewrite, Rewrite, RewriteOptions

if TYPE_CHECKING:
    from lect.ops.decorator import OpDecorator

C = TypeVar("C", bound=builtins.type[Any])
F = TypeVar("F", bound=Callable[..., Any])

_NOT_OVERRIDDEN = {
    "__init__": "annotated fields are its parameters, with no need for @dataclass",
    **dict.fromkeys(["__eq__", "__hash__"], "equal parameters give the identical object"),
    **dict.fromkeys(["__str__", "__repr__"], "`spelling` and `parse` give it another text form"),
}


class Dialect(DialectBase):
    """Subclass this with a `name`, and declare its parts with the decorators below.

    A context holds one instance of each dialect that is registered with it.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1

    ops: ClassVar[dict[str, OpDefinition]]
    types: ClassVar[dict[str, builtins.type[Type]]]
    attributes: ClassVar[dict[str, builtins.type[Attribute]]]
    attachments: ClassVar[list[tuple[Any, builtins.type[Interface]]]]
    rewrites: ClassVar[list[Rewrite]]
    conversions: ClassVar[list[Conversion]]

    def __init_subclass__(cls) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(cls.__dict__.get("name", ""))):
            raise DeclarationError(
                f"the dialect {cls.__name__} needs a `name` of letters, digits and underscores",
                caller_location(),
            )
        if type(cls.version) is not int or cls.version < 1:
            message = f"the version of the dialect {cls.name} must be a positive integer"
            raise DeclarationError(message, caller_location())
        cls.ops, cls.types, cls.attributes, cls.attachments = {}, {}, {}, []
        cls.rewrites, cls.conversions = [], []

    @classmethod
    def _op(
        cls,
        function: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        traits: Sequence[builtins.type[Interface]] = (),
    ) -> Any:
        """Declares an op. Positional parameters are operands, and keyword-only ones attributes.

        A function that returns tensors is the op's meaning, and makes it `Pure`. One that returns
        types, or None, gives only its result types. One annotated to return `Value`s leaves those
        to the caller.
        """

        def declare(function: Callable[..., Any]) -> OpDefinition:
            mnemonic = name or getattr(function, "__name__", "").rstrip("_")
            definition = OpDefinition(cls, function, mnemonic, traits)
            cls._add(cls.ops, mnemonic, definition, "op")
            return definition

        return declare(function) if function else declare

    if TYPE_CHECKING:
        op: ClassVar[OpDecorator]
    else:
        op = _op

    @classmethod
    def type(cls, declared: C) -> C:
        """Declares a type, whose annotated fields are its parameters."""
        return cls._declare(declared, Type, cls.types)

    @classmethod
    def attribute(cls, declared: C) -> C:
        """Declares an attribute, whose annotated fields are its parameters."""
        return cls._declare(declared, Attribute, cls.attributes)

    @classmethod
    def attach(cls, target: OpDefinition | builtins.type[Uniqued] | str) -> Callable[[C], C]:
        """Gives the decorated implementation of an interface to an op or type of any dialect."""
        if not isinstance(target, (OpDefinition, str)) and not _is_subclass(target, Uniqued):
            message = f"an interface is attached to an op, a type or an attribute, not {target!r}"
            raise DeclarationError(message, caller_location())

        def declare(model: C) -> C:
            if not _is_subclass(model, Interface):
                message = "what is attached must be a subclass of lect.Interface"
                raise DeclarationError(message, caller_location())
            cls.attachments.append((target, model))
            return model

        return declare

    @classmethod
    def rewrite(
        cls,
        what: Any,
        /,
        *,
        when: Callable[..., Any] | None = None,
        phase: str | Sequence[str] = "canonicalize",
        benefit: int = 0,
        target: str | None = None,
        shared: bool = False,
    ) -> Callable[[Callable[..., Any]], Rewrite]:
        """Declares a rewrite: a function that builds a replacement, or gives None to decline.

        If `what` is a pattern, such as `lambda x, a: np.sin(a * x)`, the function and the
        condition `when` take its parameters by name. If it is an op, an op's name, a trait or a
        tuple of those, they take the `Operation`.

        `phase` is "convert", "canonicalize" or "optimize", which run when a program is compiled,
        or the name of a pass that runs only when asked for, or several of these. A higher `benefit`
        is tried first. With `shared`, a pattern also fits where other ops use its inner values.
        """
        phases = (phase,) if isinstance(phase, str) else tuple(phase)
        options = RewriteOptions(phases, benefit, target, when, shared)
        is_pattern = callable(what) and not isinstance(what, (OpDefinition, builtins.type))
        pattern = declared_pattern(what) if is_pattern else None

        def declare(function: Callable[..., Any]) -> Rewrite:
            if not hasattr(inspect.unwrap(function), "__code__"):
                raise DeclarationError("a rewrite must be a function", caller_location())
            if isinstance(function, Rewrite):  # Decorators may be stacked.
                function = function.function
            if pattern:
                cls.rewrites.append(PatternRewrite(cls.name, function, options, pattern))
            else:
                cls.rewrites.append(OpRewrite(cls.name, function, options, what))
            return cls.rewrites[-1]

        return declare

    @classmethod
    def convert_type(cls, converted: builtins.type[Type], /) -> Callable[[F], F]:
        """Declares what a class of types becomes in the phase `convert`.

        The function takes a type, and gives a type or a tuple of them. It keeps the type that it
        gives back as it is.
        """
        if not _is_subclass(converted, Type):
            message = f"convert_type takes a class of types, not {converted!r:.60}"
            raise DeclarationError(message, caller_location())
        return lambda f: cls._add_conversion(TypeConversion(cls.name, f, converted), f)

    @classmethod
    def convert(cls, op: OpDefinition[..., Any], /) -> Callable[[F], F]:
        """Declares what takes the place of an op in the phase `convert`.

        The function takes the op's operands, converted, and by name any of its attributes and
        regions, and `op`: the `Operation` with its original types. It gives the converted results.
        A value whose type became a tuple of types is a tuple.
        """
        if not isinstance(op, OpDefinition):
            message = f"convert takes an op, not {op!r:.60}; a class of types has convert_type"
            raise DeclarationError(message, caller_location())
        return lambda f: cls._add_conversion(OpConversion(cls.name, f, op), f)

    @classmethod
    def _add_conversion(cls, conversion: Conversion, function: F) -> F:
        for other in cls.conversions:
            if other.subject is conversion.subject:
                message = f"{conversion.subject} has {other} already"
                raise DeclarationError(message, caller_location())
        cls.conversions.append(conversion)
        return function

    @classmethod
    def _declare(cls, declared: C, base: builtins.type[Uniqued], table: dict[str, Any]) -> C:
        what = base.__name__.lower()
        if not _is_subclass(declared, base):
            raise DeclarationError(
                f"a {what} must be a subclass of lect.{base.__name__}", caller_location()
            )
        for method, instead in _NOT_OVERRIDDEN.items():
            if getattr(declared, method) is not getattr(base, method):
                message = f"{declared.__name__} cannot have its own {method}: {instead}"
                raise DeclarationError(message, caller_location())
        if "mnemonic" not in declared.__dict__:
            stem = re.sub(r"(?<=.)(Type|Attribute|Attr)$", "", declared.__name__)
            declared.mnemonic = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower()
        if not re.fullmatch(r"[A-Za-z_][\w.]*", str(declared.mnemonic), re.ASCII):
            message = f"{declared.mnemonic!r} cannot be the name of a {what}"
            raise DeclarationError(message, caller_location())
        cls._add(table, declared.mnemonic, declared, what)
        declared.dialect_class = cls
        return declared

    @classmethod
    def _add(cls, table: dict[str, Any], mnemonic: str, item: Any, what: str) -> None:
        if mnemonic in table:
            raise DeclarationError(
                f"the {what} {cls.name}.{mnemonic} is declared twice", caller_location()
            )
        table[mnemonic] = item


def _is_subclass(candidate: object, base: type) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, base)
