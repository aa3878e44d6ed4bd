"""Takes callers' arrays in, and checks them against types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lect import sizes
from lect.errors import InputError, LectError, LectTypeError, suggestion
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.sizes import Dim

Array: TypeAlias = np.ndarray[Any, Any]

_MAX_RANK = 64
_NUMBERS = frozenset({bool, int, float, complex})
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_ARITHMETIC = [
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")),
    *(f"__{name}__" for name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge")),
    *("__array_ufunc__", "__array_function__"),
    *("sum", "prod", "mean", "var", "std", "max", "min", "dot"),
]


def as_array(value: Any, name: str) -> Array:
    """A NumPy view of anything with DLPack or the buffer protocol, in the machine's byte order.

    An array with masked elements is refused.
    """
    if type(value) is not np.ndarray:
        check_unmasked(value, f"the input {name!r}")
    try:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            value = _from_dlpack(value)
        array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"the input {name!r} cannot be read as an array: {error}") from None
    if array.dtype.kind in "OSU":
        raise InputError(f"the input {name!r} is not an array of numbers: {value!r:.60}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def check_unmasked(value: Any, what: str) -> None:
    """Refuses masked elements, also within lists: converting would read the data under the mask."""
    for array in _subclass_instances(value):
        if np.ma.is_masked(array):
            raise InputError(
                f"{what} has masked elements, and lect's tensors have no mask; "
                "use its filled(), and pass the mask as an array of its own"
            )


def check_arithmetic(value: Any, what: str) -> None:
    """Refuses an array on which traced code would not mean what it means in NumPy.

    `*` on an `np.matrix` is a matrix product, and a masked array masks the result of `1 / 0`.
    """
    for array in _subclass_instances(value):
        check_unmasked(array, what)
        kind = type(array)
        if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
            raise InputError(
                f"{what} is a {kind.__name__}, whose arithmetic is not that of a plain array and "
                "cannot be traced; convert it with np.asarray"
            )


def _subclass_instances(value: Any, depth: int = 0) -> list[Array]:
    if isinstance(value, np.ndarray):
        return [] if type(value) is np.ndarray else [value]
    if not isinstance(value, (list, tuple)) or depth > _MAX_RANK:
        return []
    if _NUMBERS.issuperset(map(type, value)):
        return []
    return [array for item in value for array in _subclass_instances(item, depth + 1)]


def _from_dlpack(value: Any) -> Array:
    # torch negates, conjugates and zeroes lazily, by a flag that DLPack cannot carry. A clone has
    # it applied. The result owns its data, which is how `bind` tells a copy from a view.
    for flag in ("is_neg", "is_conj", "_is_zerotensor"):
        if hasattr(value, flag) and getattr(value, flag)():
            return _import_dlpack(value.clone()).copy()
    return _import_dlpack(value)


def _import_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        from lect.arrays.dlpack import from_narrow_dlpack

        return from_narrow_dlpack(value)


def in_order(
    types: Mapping[str, Type], given: Sequence[Any] | Mapping[str, Any], role: str
) -> Sequence[Any]:
    expected = f"the {role}s are {', '.join(types) or 'none'}"
    if not isinstance(given, Mapping):
        if not hasattr(given, "__len__"):
            raise LectTypeError(f"the {role}s are a list or a dict, not {type(given).__name__}")
        if len(given) != len(types):
            raise InputError(f"expected {len(types)} {role}s, but got {len(given)}; {expected}")
        return given
    for name in given:
        if name not in types:
            hint = suggestion(str(name), types) or f"; {expected}"
            raise InputError(f"there is no {role} {name!r}{hint}")
    for name in types:
        if name not in given:
            raise InputError(f"the {role} {name!r} is missing")
    return [given[name] for name in types]


def match_shapes(
    types: Mapping[str, Type],
    arrays: Sequence[Any],
    symbols: dict[str, int] | None = None,
    role: str = "input",
) -> dict[str, int]:
    """Checks the dtype and shape of each array, and gives the values of the symbols in `types`."""
    symbols = {} if symbols is None else symbols
    shaped = [
        (name, type, array)
        for (name, type), array in zip(types.items(), arrays, strict=True)
        if isinstance(type, ShapedType)
    ]
    for name, type, array in shaped:
        if array.dtype != type.element_type.dtype:
            wanted = type.element_type.dtype
            raise InputError(f"the {role} {name!r} must have dtype {wanted}, not {array.dtype}")
        if len(array.shape) != len(type.shape):
            raise _wrong_shape(f"{role} {name!r}", type, array.shape, {})
        learn_symbols(type, array.shape, symbols)
    for name, type, array in shaped:
        if tuple(sizes.substitute(size, symbols) for size in type.shape) != tuple(array.shape):
            raise _wrong_shape(f"{role} {name!r}", type, array.shape, symbols)
    return symbols


def check_values(types: Mapping[str, Type], arrays: Sequence[Any]) -> None:
    """Refuses an array with a value that its dtype holds and its element type does not."""
    for (name, type), array in zip(types.items(), arrays, strict=True):
        if isinstance(type, ShapedType):
            try:
                type.element_type.check_values(array)
            except LectError as error:
                raise InputError(f"the input {name!r}: {error.message}") from None


def learn_symbols(type: ShapedType, shape: Sequence[int], symbols: dict[str, int]) -> None:
    for size, extent in zip(type.shape, shape, strict=False):
        if isinstance(size, Dim) and size.name is not None:
            symbols.setdefault(size.name, extent)


def _wrong_shape(
    what: str, type: ShapedType, shape: Sequence[int], symbols: Mapping[str, int]
) -> InputError:
    known = [f"{n} is {symbols[n]}" for n in sorted(sizes.symbols(*type.shape)) if n in symbols]
    where = f", where {' and '.join(known)}" if known else ""
    pairs = zip(type.shape, shape, strict=False)
    clashes = [
        n
        for n, extent in pairs
        if isinstance(n, Dim) and symbols.get(n.name or "", extent) != extent
    ]
    hint = "if a file has one name for two sizes, lect.load(path, shapes=...) can tell them apart"
    return InputError(
        f"the {what} must have shape {list(type.shape)}{where}, not {list(shape)}",
        notes=[hint] if clashes and what.startswith("input") else [],
    )
