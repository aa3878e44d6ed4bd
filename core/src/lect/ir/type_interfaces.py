"""How generic code asks about types that it does not know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lect.ir.context import IrContext
from lect.ir.types import Type
from lect.sizes import Size


class ElementType(Type):
    """A type that tensors can hold.

    An element takes `bits` bits. Hosts hold it in an array of `dtype`, and kernels compute on it
    in `carrier`. A type that is not its own carrier defines `decode` and `encode` with operators,
    `np.where`, `astype` and `view`, so that they work on arrays and on the scalars of a kernel.
    """

    @classmethod
    def _coerce(cls, value: Any, ctx: IrContext) -> Any:
        """A dtype stands for its element type."""
        if cls is not ElementType or value is None or isinstance(value, cls):
            return value
        return ctx.foundation.element_type(np.dtype(value))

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
        """NumPy's letter for what the values are: `b`, `i`, `u`, `f` or `c`.

        `V` is a record of a structured dtype. Kernels move it as bytes, its carrier, but compute
        nothing on it.
        """
        return self.carrier.dtype.kind

    @property
    def is_ordered(self) -> bool:
        """If not, as for an integer without a sign, kernels refuse to order or divide values."""
        return True

    if TYPE_CHECKING:  # That of a record takes an index too.

        def decode(self, *arguments: Any, **keywords: Any) -> Any: ...

    else:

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


# For the annotation of an op's attribute, to which a caller may also pass a dtype.
if TYPE_CHECKING:
    ElementTypeLike: TypeAlias = Any
else:
    ElementTypeLike = ElementType


class ShapedType(Type):
    """A type with a shape and an element type."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[Size, ...]: ...

        @property
        def element_type(self) -> ElementType: ...

    def with_shape(self, shape: Sequence[Size]) -> ShapedType:
        resized: ShapedType = self.ir_context.foundation.tensor_type(shape, self.element_type)
        return resized
