"""Traits and interfaces: how generic code asks about ops and types that it does not know."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lect.ir.types import Type

if TYPE_CHECKING:
    from collections.abc import Sequence

    from lect.ir.operation import Block, Value
    from lect.sizes import Size


class Interface:
    """A trait or interface. A subclass without methods is a plain trait.

    List implementations in an op's `traits`, or attach them with `@Dialect.attach`. Ask with
    `op.has(Pure)` or `op.interface(ConstantLike)`.
    """

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    def verify(self) -> None:
        """Raises a `LectError` if the op breaks a rule that comes with this trait."""


class Pure(Interface):
    """Has no effect but its results, which depend on its operands and attributes alone."""


class Commutative(Interface):
    """Gives the same result with its two operands swapped."""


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


class IndirectCallLike(Interface):
    """Calls the function that is its first operand with the others."""

    @staticmethod
    def result_types(signature: Type, arguments: Sequence[Type]) -> tuple[Type, ...]:
        """What a function of that type gives. Its size symbols are bound by the arguments."""
        from lect.ir.scopes import call_results

        return call_results(signature, arguments)


class FunctionLike(Symbol):
    """A function, with a name for each input and output."""

    @property
    def block(self) -> Block:
        count = len(self.subject.regions[0].blocks)
        if count != 1:
            has = f"{count} blocks, and only one can run" if count else "no body"
            raise self.subject.error(f"@{self.name} has {has}")
        return self.subject.regions[0].block  # type: ignore[no-any-return]

    @property
    def signature(self) -> Any:
        """The function's type, with its `inputs` and `results`."""
        return self.subject.attribute("function_type")

    @property
    def input_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def output_names(self) -> list[str]:
        raise NotImplementedError

    def set_outputs(self, values: Sequence[Value], names: Sequence[str] | None = None) -> None:
        """Makes the function return `values`, and brings its type up to date."""
        raise NotImplementedError


class ElementType(Type):
    """A type that tensors can hold.

    An element takes `bits` bits. Hosts hold it in an array of `dtype`, and kernels compute on it
    in `carrier`. A type that is not its own carrier defines `decode` and `encode` with operators,
    `np.where`, `astype` and `view`, so that they work on arrays and on the scalars of a kernel.
    """

    @property
    def bits(self) -> int:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @property
    def carrier(self) -> ElementType:
        return self

    @property
    def kind(self) -> str:
        """NumPy's letter for what the values are: `b`, `i`, `u`, `f` or `c`."""
        return self.carrier.dtype.kind

    @property
    def is_ordered(self) -> bool:
        """If not, as for an integer without a sign, kernels refuse to order or divide values."""
        return True

    def decode(self, raw: Any) -> Any:
        """From the bits, in the smallest unsigned integer that holds them, to the carrier."""
        return raw.view(self.carrier.dtype)

    def encode(self, value: Any) -> Any:
        """From any value of the carrier to the bits of the element that stands for it."""
        return value.view(np.dtype(f"uint{self.carrier.bits}"))

    def saturate(self, value: Any) -> Any:
        """A value of the carrier brought into range, for a type whose `encode` would wrap it."""
        return value

    def check_values(self, array: np.ndarray[Any, Any]) -> None:
        """Raises a `LectError` if an array of `dtype` holds values that this type does not."""


class ShapedType(Type):
    """A type with a shape and an element type."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[Size, ...]: ...

        @property
        def element_type(self) -> ElementType: ...

    def with_shape(self, shape: Sequence[Size]) -> ShapedType:
        return self.ir_context.foundation.tensor_type(shape, self.element_type)
