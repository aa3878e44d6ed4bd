"""Traits and interfaces: how generic code asks about ops that it does not know."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from lect import sizes
from lect.errors import LectError
from lect.sizes import Size


class Interface:
    """A trait or interface. A subclass without methods is a plain trait.

    List implementations in an op's `traits`, or attach them with `@Dialect.attach`. Ask with
    `op.has(Pure)` or `op.interface(ConstantLike)`.
    """

    subject: Any
    """The op, type or attribute that is asked about."""

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    def verify(self) -> None:
        """Raises a `LectError` if the op breaks a rule that comes with this trait."""


class Pure(Interface):
    """Has no effect but its results, which depend on its operands and attributes alone."""


class Commutative(Interface):
    """Gives the same result with its two operands swapped."""


class Elementwise(Interface):
    """Has one result, each element of which comes from those at its place in broadcast operands."""


class Terminator(Interface):
    """Ends a block. Its operands are what the block gives back."""


class NoTerminator(Interface):
    """Has regions whose blocks need no terminator."""


class IsolatedFromAbove(Interface):
    """Has regions that use no value from outside."""


class SymbolTable(Interface):
    """Holds `Symbol` ops whose names differ."""


class LowLevel(Interface):
    """Spells out how a primitive is computed: `decompose` keeps an op whose body holds one."""


class Symbol(Interface):
    """Can be referred to by name."""

    @property
    def name(self) -> str:
        return self.subject.attribute("sym_name")  # type: ignore[no-any-return]

    @property
    def is_private(self) -> bool:
        """Whether only its own module can refer to it."""
        return bool(self.subject.attribute("sym_visibility") == "private")


class ConstantLike(Pure):
    """Gives one constant result."""

    @property
    def value(self) -> Any:
        """The constant; for a tensor, a read-only array."""
        raise NotImplementedError

    @property
    def storage(self) -> Any:
        """The constant as kernels read it: `value` itself, or its bytes if it is bit-packed."""
        return self.value


class AssertionLike(Interface):
    """States a condition on sizes, to be checked when they are known."""

    @property
    def size(self) -> Size:
        """The size that must not be negative."""
        raise NotImplementedError

    @property
    def message(self) -> str:
        raise NotImplementedError

    def check(self, symbols: Mapping[str, int]) -> None:
        """Raises the error if the condition fails for these values of its symbols."""
        if sizes.evaluate(self.size, symbols) < 0:
            raise self.failure(symbols)

    def failure(self, symbols: Mapping[str, int]) -> LectError:
        known = ", ".join(f"{n} = {symbols[n]}" for n in sorted(sizes.symbols(self.size)))
        return LectError(f"{self.message} ({known})", self.subject.location)


class RegionBranchLike(Interface):
    """Passes values into, between and out of its regions, as a branch or a loop does."""

    def edges(self) -> Iterable[tuple[Any, int, Any]]:
        """Each `(op, i, value)` where operand `i` of `op` may become `value`, and serves no more.

        `op` is this op or a terminator in it, and `value` a result or an argument of a region.
        """
        raise NotImplementedError


class CallLike(Interface):
    """Calls a function of the module, by name, with its operands."""

    @property
    def callee(self) -> str:
        raise NotImplementedError


class FunctionReference(Pure):
    """Gives a function of the module as a value."""

    @property
    def function(self) -> str:
        raise NotImplementedError
