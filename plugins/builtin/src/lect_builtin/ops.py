"""The ops of the `lect` dialect: constants, conditions on sizes, and tuples."""

from __future__ import annotations

from typing import Any

import lect
from lect import LectError, Size, Value
from lect_builtin.containers import TensorType, VectorType
from lect_builtin.dialects import LectDialect
from lect_builtin.elements import Array, ElementsAttr, stored_elements


class _Constant(lect.ConstantLike):
    @property
    def value(self) -> Any:
        return self.subject.attribute("value")

    @property
    def storage(self) -> Any:
        return self.subject.attributes["value"].stored

    def verify(self) -> None:
        value = self.subject.attributes.get("value")
        if not isinstance(value, ElementsAttr) or value.type is not self.subject.result.type:
            raise LectError("needs elements of its result's type as the attribute 'value'")


@LectDialect.op(traits=[_Constant])
def constant() -> Value:  # type: ignore[empty-body]
    """A constant tensor, held in the attribute `value`. Make one with `lect.constant`."""


def packed_constant(data: Array, type: TensorType) -> lect.Tensor:
    """A constant of the function being traced, from bytes as `pack` gives them.

    Read-only bytes are shared, so weights of a few bits can stay in the file that they came from.
    """
    value = stored_elements(data, type)
    return lect.Tensor(lect.Builder.current().create(constant, (), [type], {"value": value}).result)


class _Assertion(lect.AssertionLike):
    @property
    def size(self) -> Size:
        return self.subject.attribute("size")  # type: ignore[no-any-return]

    @property
    def message(self) -> str:
        return self.subject.attribute("message")  # type: ignore[no-any-return]


@LectDialect.op(traits=[_Assertion])
def require(*, size: Size, message: str) -> None:
    """Fails with `message` if `size` is negative. Make one with `lect.require`."""


@LectDialect.op(traits=[lect.Terminator])
def yield_(*values: Value) -> None:
    """Ends a block, and gives its results to the op that holds it."""


@LectDialect.op(traits=[lect.Pure])
def combine(*values: Value) -> VectorType:
    """A tuple of values."""
    return VectorType.get(lect.Builder.current().ir_context, [value.type for value in values])


@LectDialect.op(traits=[lect.Pure])
def slice_(values: Value[VectorType], *, index: int) -> lect.Type:
    """One value of a tuple."""
    if not 0 <= index < len(values.type):
        raise LectError(f"{values.type} has no item {index}")
    return values.type[index]


@LectDialect.op(traits=[lect.Pure])
def split(values: Value[VectorType]) -> tuple[lect.Type, ...]:
    """All the values of a tuple."""
    return values.type.types


TUPLE_KERNELS = [
    lect.Kernel(combine, lambda *values: values),
    lect.Kernel(slice_, lambda values, index: values[index]),
    lect.Kernel(split, lambda values: values),
]
