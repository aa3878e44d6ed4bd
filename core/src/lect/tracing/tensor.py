"""The traced tensor: a value of the IR that answers like a NumPy array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias, overload

import numpy as np

from lect import sizes
from lect.arrays.conversion import check_arithmetic, check_unmasked
from lect.errors import (
    LectAttributeError,
    LectError,
    LectTypeError,
    UnknownElementsError,
    also_catchable_as,
    suggestion,
)
from lect.foundation import Foundation
from lect.ir.builder import Builder
from lect.ir.context import IrContext
from lect.ir.operation import Value
from lect.ir.type_interfaces import ElementType, ShapedType
from lect.location import caller_location
from lect.sizes import Dim, Size

_BasicIndex: TypeAlias = Size | slice | EllipsisType | None

_PLAIN_OPERANDS = (bool, int, float, complex, np.ndarray, np.generic, list, tuple, range, Dim)
_IN_PLACE_METHODS = ("fill", "partition", "put", "resize", "setfield", "sort")


def _unary(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda self, *arguments, **keywords: self.apply(function, self, *arguments, **keywords)


def _defer(function: Callable[..., Any], other: Any) -> Any:
    """Lets the other operand try, unless it is of a built-in class, which knows no tensors."""
    if type(other).__module__ != "builtins":
        return NotImplemented
    message = f"{function.__name__} cannot take a tensor and a {type(other).__name__}"
    raise LectTypeError(message, caller_location())


def _binary(function: Callable[..., Any], swap: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, (Tensor, *_PLAIN_OPERANDS)):
            return (
                NotImplemented if function in (np.equal, np.not_equal) else _defer(function, other)
            )
        return self.apply(function, other, self) if swap else self.apply(function, self, other)

    return method


def _both(function: Callable[..., Any]) -> tuple[Callable[[Any, Any], Tensor], ...]:
    return _binary(function), _binary(function, swap=True)


class Tensor:
    """A tensor in a function that is being traced.

    Operators, NumPy's ufuncs and its common functions build ops, as the plugins'
    `lect_array_functions` say. An index with a `__lect_index__(tensor, key)` method, such as that
    of a kernel, reads the tensor in its own way.
    """

    __slots__ = ("value",)

    def __init__(self, value: Value[Any]) -> None:
        self.value = value

    @property
    def type(self) -> ShapedType:
        return self.value.type  # type: ignore[no-any-return]

    @property
    def ir_context(self) -> IrContext[Foundation]:
        return self.type.ir_context

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.type.shape)

    @property
    def element_type(self) -> ElementType:
        return self.type.element_type

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.element_type.dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def constant(self) -> np.ndarray[Any, Any] | None:
        """The elements, if this tensor is a constant."""
        return self.value.constant  # type: ignore[no-any-return]

    def named(self, name: str) -> Self:
        """Gives the tensor a name that survives passes, for `fetch` and for outputs."""
        if name not in self.value.names:
            self.value.names = (name, *self.value.names)
        return self

    def apply(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Calls what the plugins provide in place of a NumPy function."""
        return _call_array_function(Builder.current(), function, arguments, keywords)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if others := [item for item in inputs if not isinstance(item, (Tensor, *_PLAIN_OPERANDS))]:
            return _defer(ufunc, others[0])
        return self.apply(
            ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **keywords
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if not all(issubclass(t, (Tensor, np.ndarray)) for t in types):
            return NotImplemented
        return self.apply(function, *arguments, **keywords)

    @overload
    def __getitem__(self, key: _BasicIndex | tuple[_BasicIndex, ...]) -> Self: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...

    def __getitem__(self, key: Any) -> Any:
        for part in key if isinstance(key, tuple) else (key,):
            if hasattr(part, "__lect_index__"):
                return part.__lect_index__(self, key)
        return self.apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise LectError("a traced tensor cannot be written to; use np.where", caller_location())

    def __delitem__(self, key: Any) -> NoReturn:
        raise LectTypeError("elements cannot be deleted from a tensor", caller_location())

    def __len__(self) -> int:
        if not self.shape:
            raise LectTypeError("a tensor of rank 0 has no length", caller_location())
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def _unknown(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise LectError(
            "the elements of a traced tensor are not known yet; to choose by them, use np.where",
            caller_location(),
        )

    __bool__ = __int__ = __float__ = _unknown

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnknownElementsError(
            "the elements of a traced tensor are not known yet; to choose by them, use np.where, "
            "and to index an array by them, use lect.constant(array)[indices]",
            caller_location(),
        )

    def __format__(self, specification: str) -> str:
        if specification:
            raise LectTypeError("a tensor cannot be formatted as a number", caller_location())
        return repr(self)

    if not TYPE_CHECKING:  # A type checker would take these to mean that anything goes.

        def __index__(self):
            raise LectTypeError("a tensor cannot stand for a Python integer", caller_location())

        def __round__(self, digits=None):
            raise LectTypeError("round() takes no tensor; use its round()", caller_location())

        def __getattr__(self, name):
            if name.startswith("_"):  # Protocols probe for such names, and need no explanation.
                raise LectAttributeError(f"a tensor has no attribute {name!r}")
            if name in _IN_PLACE_METHODS:
                message = f"ndarray.{name} writes in place, and a traced tensor is never written"
            elif hasattr(np.ndarray, name):
                message = f"ndarray.{name} cannot be traced"
            else:
                message = f"a tensor has no attribute {name!r}{suggestion(name, dir(self))}"
            raise LectAttributeError(message, caller_location())

    def __repr__(self) -> str:
        return f"<Tensor {self.type}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Nothing writes to a tensor.

    def __hash__(self) -> int:
        return hash(self.value)

    __add__, __radd__ = _both(np.add)
    __sub__, __rsub__ = _both(np.subtract)
    __mul__, __rmul__ = _both(np.multiply)
    __truediv__, __rtruediv__ = _both(np.divide)
    __floordiv__, __rfloordiv__ = _both(np.floor_divide)
    __mod__, __rmod__ = _both(np.remainder)
    __divmod__, __rdivmod__ = _both(np.divmod)
    __pow__, __rpow__ = _both(np.power)
    __matmul__, __rmatmul__ = _both(np.matmul)
    __and__, __rand__ = _both(np.bitwise_and)
    __or__, __ror__ = _both(np.bitwise_or)
    __xor__, __rxor__ = _both(np.bitwise_xor)
    __lshift__, __rlshift__ = _both(np.left_shift)
    __rshift__, __rrshift__ = _both(np.right_shift)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    astype, clip, round = _unary(np.astype), _unary(np.clip), _unary(np.round)
    sum, prod, cumsum = _unary(np.sum), _unary(np.prod), _unary(np.cumsum)
    mean, var, std = _unary(np.mean), _unary(np.var), _unary(np.std)
    max, min, any, all = _unary(np.max), _unary(np.min), _unary(np.any), _unary(np.all)
    argmax, argmin = _unary(np.argmax), _unary(np.argmin)
    squeeze, swapaxes = _unary(np.squeeze), _unary(np.swapaxes)
    nonzero = _unary(np.nonzero)
    argsort, cumprod, dot = _unary(np.argsort), _unary(np.cumprod), _unary(np.dot)
    copy, repeat, take = _unary(np.copy), _unary(np.repeat), _unary(np.take)
    diagonal, trace = _unary(np.diagonal), _unary(np.trace)
    ravel = flatten = _unary(np.ravel)

    @property
    def T(self) -> Self:
        return self._apply_for_tensor(np.transpose)

    @property
    def mT(self) -> Self:
        return self._apply_for_tensor(np.matrix_transpose)

    def _apply_for_tensor(self, function: Callable[..., Any], *rest: Any, **keywords: Any) -> Self:
        result: Self = self.apply(function, self, *rest, **keywords)
        return result

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        keywords = {} if order == "C" else {"order": order}
        return self._apply_for_tensor(np.reshape, _one_tuple(shape), **keywords)

    def transpose(self, *axes: Any) -> Tensor:
        is_reversal = not axes or axes[0] is None
        return self._apply_for_tensor(np.transpose, None if is_reversal else _one_tuple(axes))


_NEED_NO_CHECK = frozenset({Tensor, np.ndarray, bool, int, float})


def _one_tuple(items: tuple[Any, ...]) -> Sequence[Any]:
    only = items[0] if len(items) == 1 else None
    if isinstance(only, np.ndarray):
        return only.ravel().tolist()
    return only if isinstance(only, (tuple, list, range)) else items


def _call_array_function(
    builder: Builder, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    implementation = builder.ir_context.array_functions.get(function)
    outer = builder.location
    location = caller_location() if outer is None else outer
    if implementation is None:
        raise LectError(f"no installed plugin can trace {function.__name__}", location)
    builder.location = location  # The ops belong to the user's line, not to the plugin's.
    try:
        for argument in (*arguments, *keywords.values()) if keywords else arguments:
            if type(argument) not in _NEED_NO_CHECK:
                check_arithmetic(argument, "an operand")
        return implementation(*arguments, **keywords)
    except LectError as error:
        error.location = error.location or location
        raise
    except (AttributeError, TypeError, ValueError, LookupError, ArithmeticError) as error:
        message = f"{function.__name__} cannot take these arguments: {error}"
        raise also_catchable_as(error)(message, location) from error
    finally:
        builder.location = outer


def constant(value: Any, element_type: Any = None) -> Tensor:
    """A constant of the function being traced, from an array, a number or sizes.

    `element_type` is a type or a dtype. A writable array is copied; a read-only one is shared,
    and must never change.
    """
    builder = Builder.current()
    foundation = builder.ir_context.foundation
    if element_type is not None and not isinstance(element_type, ElementType):
        element_type = foundation.element_type(element_type)
    check_unmasked(value, "the constant")
    if _holds_dims(value):
        sized = _call_array_function(builder, np.asarray, [value], {})
        return sized if element_type is None else sized.astype(element_type)  # type: ignore[no-any-return]
    if element_type and element_type.kind == "V":
        return Tensor(foundation.constant(builder, _records(value, element_type), element_type))
    is_integers = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "iu"
    if is_integers and element_type and element_type.kind in "iu":
        element_type.check_values(
            np.asarray(value)
        )  # Converting would wrap some values into range.
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value, element_type and element_type.dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise LectError(f"cannot make a constant of {value!r:.60}: {error}") from None
    return Tensor(foundation.constant(builder, array, element_type))


def _records(value: Any, element: ElementType) -> np.ndarray[Any, Any]:
    """Converting to a structured dtype would copy each number into every field."""
    array, width = np.asarray(value), element.dtype.itemsize
    if array.dtype == np.uint8 and array.ndim and array.shape[-1] % width == 0:
        return np.ascontiguousarray(array).view(element.dtype)
    if array.dtype != element.dtype:
        raise LectError(
            f"a constant of {element} is made of an array of {element.dtype}, or of uint8 with a "
            f"multiple of {width} bytes in each row, not of {array.dtype} {list(array.shape)}",
            caller_location(),
        )
    return array


def _holds_dims(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(map(_holds_dims, value))
    return isinstance(value, Dim)


def wrap(value: Any) -> Tensor:
    """`value` as a tensor of the function being traced."""
    if isinstance(value, Value):
        return Tensor(value)
    return value if isinstance(value, Tensor) else constant(value)


def operand_values(builder: Builder, operands: Sequence[Any]) -> list[Value[Any]]:
    """The values for an op's operands, with constants for those that are arrays or numbers.

    A Python number takes the element type of the last tensor that can hold its kind.
    """
    values: list[Any] = [o.value if type(o) is Tensor else o for o in operands]
    for value in values:
        if type(value) is not Value:
            break
    else:
        return values
    weak = (bool, int, float)
    with builder:
        values = [v if type(v) in weak else wrap(v).value for v in values]
        peers = [v.type for v in values if isinstance(v, Value)]
        elements = [t.element_type for t in peers[::-1] if isinstance(t, ShapedType)]
        for at, number in enumerate(values):
            if type(number) in weak:
                kinds, default = _WEAK_KINDS[type(number)]
                element = next((e for e in elements if e.kind in kinds), default)
                values[at] = constant(number, element).value
    return values


_WEAK_KINDS = {bool: ("b", np.bool_), int: ("iufc", np.int64), float: ("fc", np.float32)}
