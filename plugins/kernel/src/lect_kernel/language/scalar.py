"""The traced scalar: one element, or one vector of them, that answers like a NumPy scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import lect
from lect import ElementType, LectError, Size, Value, sizes
from lect_kernel.language import ops
from lect_kernel.language.emitter import Emitter, common_lanes
from lect_kernel.language.functions import FUNCTIONS, check_order, convert
from lect_kernel.language.records import as_bytes

UFUNCS: dict[Any, Callable[..., Scalar]] = {}
ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What NumPy's ufuncs and functions do on scalars. `arithmetic` fills both."""


def _binary(ufunc: np.ufunc, swap: bool = False) -> Callable[[Any, Any], Scalar]:
    def method(self: Scalar, other: Any) -> Any:
        return self.__array_ufunc__(ufunc, "__call__", *((other, self) if swap else (self, other)))

    return method


def _both(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Scalar], ...]:
    return _binary(ufunc), _binary(ufunc, swap=True)


class Scalar:
    """A value inside a kernel. It answers operators, NumPy's ufuncs and `np.where`.

    Arithmetic on indices stays a `size`, to be simplified and proved in range, and an index mixes
    with other types as a Python int does. A `literal` is a known constant. Arithmetic happens in
    the carrier of `element`; only `astype` and the end of a formula round to the element type.
    """

    __slots__ = ("_value", "element", "emitter", "lanes", "literal", "size")

    def __init__(
        self,
        value: Value | None,
        element: ElementType | None = None,
        *,
        size: Size | None = None,
        literal: Any = None,
    ) -> None:
        self.emitter = emitter = Emitter.current()
        self._value, self.size, self.literal = value, size, literal
        if value is not None:
            carrier, self.lanes = ops.unpack(value.type)
        else:
            carrier = element or emitter.element(np.int64)
            self.lanes = 1 if size is None else emitter.lanes_of(size)
        self.element: ElementType = element or carrier

    @property
    def value(self) -> Value:
        emitter = self.emitter
        if emitter is not Emitter.current():
            raise LectError("a scalar of one kernel cannot be used in another")
        if self._value is not None:
            return self._value
        type = emitter.type(self.element, self.lanes)
        if self.size is not None:
            return emitter.pure(ops.index, (), type, size=self.size)
        key = ops.literal, type, self.literal.tobytes()
        if key not in emitter.known:
            attributes = {"value": np.asarray(self.literal)}
            emitter.known[key] = emitter.emit(ops.literal, (), [type], attributes).result
        return emitter.known[key]  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    def astype(self, dtype: Any) -> Scalar:
        element = self.emitter.element(dtype)
        if element.carrier is element:
            return self.carried_as(element)
        exact_bits = 24 if self.element.kind in "iu" else 32  # What an f32 takes as it is.
        if element.kind == "f" and self.element.kind != "c" and self.element.bits > exact_bits:
            return rounded(_round_to_odd(self), element)
        value = self.carried_as(element.carrier)
        return rounded(element.saturate(value) if self.element.kind == "f" else value, element)

    def carried_as(self, element: ElementType) -> Scalar:
        """The same number as an `element`, not rounded further than its carrier needs."""
        if element is self.element and self.size is None and self.emitter is Emitter.current():
            return self
        if self.element.kind == "V" and element is not self.element:
            raise LectError(f"{self.element} is not a number; decode it first")
        carrier = element.carrier
        known = np.int64(self.size) if isinstance(self.size, int) else self.literal
        if known is not None:
            with np.errstate(all="ignore"):
                return Scalar(None, element, literal=convert(np.asarray(known), carrier.dtype)[()])
        if self.element.carrier is carrier:
            return Scalar(self.value, element)
        type = self.emitter.type(carrier, self.lanes)
        return Scalar(self.emitter.pure(ops.cast, [self.value], type), element)

    def view(self, dtype: Any) -> Scalar:
        """The same bits as another type. A vector may change its number of lanes."""
        element, source = self.emitter.element(dtype), self
        if self.element.carrier is not self.element:
            source = self.element.encode(self.carried_as(self.element.carrier))
        if element.carrier is not element:
            return decoded(source.view(f"uint{element.bits}"), element).carried_as(element)
        lanes, left = divmod(source.lanes * source.element.bits, element.bits)
        if left or "b" in (element.kind, source.element.kind):
            raise LectError(f"cannot view {self.element} as {element}")
        if element is source.element:
            return source
        if source.literal is not None and lanes == 1:
            return Scalar(None, element, literal=source.literal.view(element.dtype))
        type = self.emitter.type(element, lanes)
        return Scalar(self.emitter.pure(ops.bitcast, [source.value], type))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords or ufunc not in UFUNCS:
            raise LectError(f"np.{ufunc.__name__} cannot be used in this way inside a kernel")
        return UFUNCS[ufunc](*inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function not in ARRAY_FUNCTIONS:
            raise LectError(f"np.{function.__name__} cannot be used on the scalars of a kernel")
        return ARRAY_FUNCTIONS[function](*arguments, **keywords)

    def __lect_index__(self, tensor: lect.Tensor, key: Any) -> Scalar:
        return element_of(tensor, key if isinstance(key, tuple) else (key,))

    def __bool__(self) -> NoReturn:
        raise LectError("a kernel's values are not known yet; to choose by them, use np.where")

    def __float__(self) -> NoReturn:
        raise LectError("a kernel's values are not known yet; use NumPy's functions, not math's")

    def __index__(self) -> NoReturn:
        raise LectError("a kernel's values are not known yet; to index an array, use lect.constant")

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise lect.UnknownElementsError(
            "a kernel's values are not known yet; to index an array, use lect.constant"
        )

    def __repr__(self) -> str:
        return f"<Scalar {self.element if self.size is None else self.size}>"

    __hash__ = object.__hash__

    __add__, __radd__ = _both(np.add)
    __sub__, __rsub__ = _both(np.subtract)
    __mul__, __rmul__ = _both(np.multiply)
    __truediv__, __rtruediv__ = _both(np.divide)
    __floordiv__, __rfloordiv__ = _both(np.floor_divide)
    __mod__, __rmod__ = _both(np.remainder)
    __pow__, __rpow__ = _both(np.power)
    __and__, __rand__ = _both(np.bitwise_and)
    __or__, __ror__ = _both(np.bitwise_or)
    __xor__, __rxor__ = _both(np.bitwise_xor)
    __lshift__, __rlshift__ = _both(np.left_shift)
    __rshift__, __rrshift__ = _both(np.right_shift)
    __lt__, __gt__ = _both(np.less)
    __le__, __ge__ = _both(np.less_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)  # type: ignore[assignment]

    def __neg__(self) -> Scalar:
        return self * -1 if self.size is not None else apply("neg", self)

    def __pos__(self) -> Scalar:
        return self

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __invert__(self) -> Scalar:
        return apply("not", self)


def index(size: Size) -> Scalar:
    return Scalar(None, size=size)


def size_of(value: Any) -> Size | None:
    """`value` as a size, if it is an index, a size or a Python int."""
    if isinstance(value, Scalar):
        if value.emitter.is_suspended and value.size is not None and sizes.indices(value.size):
            raise LectError("an index of one kernel cannot be used in another")
        return value.size
    return value if type(value) is int or isinstance(value, lect.Dim) else None


def scalar(value: Any, dtype: Any = None) -> Scalar:
    """A number, a size or a tensor of one element as a scalar, converted to `dtype` if given."""
    if isinstance(value, Scalar):
        return value if dtype is None else value.carried_as(value.emitter.element(dtype))
    emitter = Emitter.current()
    if isinstance(value, lect.Tensor):
        if value.size != 1:
            raise LectError(f"a kernel needs one element of {value.type}: index it")
        value = element_of(value, [0] * value.ndim)
    elif isinstance(value, lect.Dim) or (type(value) is int and dtype is None):
        value = index(value)
    else:
        weak = type(value) in (bool, int, float, complex) and dtype is not None
        if isinstance(value, np.ndarray):
            value = lect.as_array(value, "scalar")
        try:
            with np.errstate(over="ignore"):
                array = np.asarray(value, emitter.element(dtype).carrier.dtype if weak else None)
        except (OverflowError, TypeError, ValueError) as error:
            raise LectError(f"{value!r} is not a {dtype}: {error}") from None
        if array.ndim or array.dtype.kind in "OSU":
            raise LectError(f"a kernel computes on scalars, not on {value!r:.60}")
        element = emitter.element(dtype if weak else array.dtype)
        value = Scalar(None, element, literal=array.astype(element.carrier.dtype)[()])
    return value if dtype is None else value.carried_as(emitter.element(dtype))  # type: ignore[no-any-return]


def as_size(value: Any, below: Size | None = None) -> Size:
    """An integer as a size. One that is computed from data must not be negative."""
    size = size_of(value)
    if size is not None:
        return size
    emitter, number = Emitter.current(), scalar(value, np.int64)
    if number.literal is not None:
        return int(number.literal)
    key = ops.bind, number.value
    if key not in emitter.known:
        symbol = emitter.known[key] = emitter.symbol(below, number.lanes)
        emitter.emit(ops.bind, [number.value], (), {"symbol": str(symbol), "below": below})
    return emitter.known[key]  # type: ignore[no-any-return]


def promote(*operands: Any, to_float: bool = False) -> list[Scalar]:
    """The operands in one type, by NumPy's rules."""
    emitter, shared = Emitter.current(), getattr(operands[0], "element", None)
    is_uniform = all(type(o) is Scalar and o.size is None and o.element is shared for o in operands)
    if is_uniform and shared and not (to_float and shared.kind in "biu"):
        return [operand.carried_as(shared) for operand in operands]
    items = [o if type(o) in (bool, int, float, complex) else scalar(o) for o in operands]
    strong = {o.element for o in items if isinstance(o, Scalar) and o.size is None}
    weak = [0 if isinstance(o, Scalar) else o for o in items if getattr(o, "size", 0) is not None]
    dtype = np.result_type(*[element.carrier.dtype for element in strong], *weak)
    if to_float and dtype.kind in "biu":
        dtype = np.promote_types(dtype, np.float32)
    keeping = [e for e in strong if e.carrier.dtype == dtype]
    element = keeping[0] if len(keeping) == 1 else emitter.element(dtype)
    return [scalar(item, element) for item in items]


def apply(name: str, *operands: Any) -> Scalar:
    """One of `FUNCTIONS`, computed now if its operands are known."""
    function, emitter = FUNCTIONS[name], Emitter.current()
    scalars = promote(*operands, to_float="i" not in function.kinds)
    element = scalars[0].element
    if element.kind not in function.kinds:
        raise LectError(f"{name} is not defined on {element}")
    check_order(name, element)
    if function.is_predicate:
        element = emitter.element(np.bool_)
    if all(s.literal is not None for s in scalars):
        with np.errstate(all="ignore"):
            known = function.meaning(*[np.asarray(s.literal) for s in scalars])
        return Scalar(None, element, literal=np.asarray(known)[()])
    if element.kind == "b" and name in ("and", "or"):
        for fixed, other in (scalars, scalars[::-1]):
            if fixed.literal is not None:
                return other if fixed.literal == (name == "and") else fixed
    type = emitter.type(element, common_lanes([s.lanes for s in scalars]))
    return Scalar(emitter.pure(ops.FUNCTION_OPS[name], [s.value for s in scalars], type), element)


def where(condition: Any, picked: Any, otherwise: Any) -> Scalar:
    """`picked` where `condition` is not zero, else `otherwise`. The side not picked never leaks."""
    emitter = Emitter.current()
    test, (a, b) = scalar(condition, np.bool_), promote(picked, otherwise)
    if test.literal is not None:
        return a if test.literal else b
    type = emitter.type(a.element, common_lanes([test.lanes, a.lanes, b.lanes]))
    return Scalar(emitter.pure(ops.select, [test.value, a.value, b.value], type), a.element)


def rounded(value: Scalar, element: ElementType) -> Scalar:
    """A value of the carrier of `element`, brought to one that `element` has."""
    if element.carrier is element:
        return value
    return decoded(element.encode(value.carried_as(element.carrier)), element).carried_as(element)


def decoded(raw: Scalar, element: ElementType) -> Scalar:
    """`element.decode(raw)`. One that looks up in a NumPy table is tabulated for each code."""
    try:
        return scalar(element.decode(raw), element.carrier)
    except lect.UnknownElementsError:
        if element.bits > 8:
            raise
    table = element.decode(np.arange(1 << element.bits, dtype=np.uint8))
    values = [scalar(value, element.carrier) for value in table]
    for bit in range(element.bits):
        is_set = raw & 1 << bit != 0
        values = [where(is_set, b, a) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def _round_to_odd(wide: Scalar) -> Scalar:
    """An f32 from which a second rounding gives what rounding `wide` once would."""
    if wide.element.kind in "iu" and wide.element.bits > 53:  # First to what an f64 holds.
        wide = wide.carried_as(wide.element.carrier)
        odd = (wide | ((wide & 0x7FF) + 0x7FF)) >> 11 << 11
        wide = where(abs(wide.astype(np.float64)) < 2.0**53, wide, odd)
    wide = wide.astype(np.float64)
    near = wide.astype(np.float32)
    back, bits = near.astype(np.float64), near.view(np.uint32)
    odd = where(abs(back) > abs(wide), bits - 1, bits) | 1
    return where((back < wide) | (back > wide), odd, bits).view(np.float32)


def element_of(tensor: lect.Tensor, key: Sequence[Any], checked: bool = True) -> Scalar:
    """One element of a tensor from outside the kernel."""
    emitter = Emitter.current()
    if len(key) != tensor.ndim:
        raise LectError(f"an element of {tensor.type} has {tensor.ndim} indices, not {len(key)}")
    if tensor.element_type.kind == "V":
        byte = index(emitter.byte_of(tensor.element_type))
        return Scalar(
            element_of(as_bytes(tensor), [*key, byte], checked).value, tensor.element_type
        )
    if not emitter.checks_indices:
        source, offsets = emitter.capture(tensor), tuple([as_size(part) for part in key])
        result = emitter.type(tensor.element_type, emitter.lanes_of(*offsets))
        read = emitter.emit(ops.read, [source], [result], {"indices": offsets})
        emitter.locate(read)
        return Scalar(read.result, tensor.element_type)
    indices: list[Size | None] = []
    computed = []
    for part, extent in zip(key, tensor.shape, strict=True):
        if isinstance(part, np.integer):
            part = operator.index(part)
        if checked and type(part) is int and part < 0:
            part += extent
        indices.append(size_of(part))
        if indices[-1] is None:
            if not isinstance(part, (Scalar, lect.Tensor)) or scalar(part).element.kind not in "iu":
                raise LectError(f"an index in a formula must be an integer, not {part!r}")
            computed.append(scalar(part).value)
    element = tensor.element_type
    operands = [emitter.capture(tensor), *computed]
    value = emitter.pure(
        ops.load, operands, element.carrier, indices=tuple(indices), checked=checked
    )
    assert value.op is not None
    emitter.locate(value.op)
    return Scalar(value, element)


def is_within(position: Any, extent: Size) -> Scalar:
    """Whether `0 <= position < extent`."""
    size = size_of(position)
    if size is not None and sizes.nonnegative(size):
        return index(size) < extent
    if size is not None and sizes.nonnegative(extent - 1 - size):
        return index(size) >= 0
    return scalar(position, np.int64).view(np.uint64) < scalar(extent, np.int64).view(np.uint64)
