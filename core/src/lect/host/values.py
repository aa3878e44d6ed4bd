"""A value that holds one thing of a known kind, and a shared handle on one."""

from __future__ import annotations

from typing import Any

import numpy as np

from lect.arrays.conversion import Array
from lect.errors import LectError
from lect.host.kinds import EMPTY, classify, is_of, name_of


class Value:
    """Holds one scalar, string, shape, vector, tensor, map, function or plugin's object, or none.

    A Python int is an int64, a float is a float64, and a NumPy scalar keeps its width. A list is a
    `Vector`, an array a `DenseHostTensor` on the same buffer, and a dict a `TensorMap`.
    """

    __slots__ = ("_held",)

    def __init__(self, payload: Any = None) -> None:
        self.set(payload)

    def set(self, payload: Any) -> None:
        """Replaces what is held, with a thing of any kind. None empties the value."""
        if isinstance(payload, (Value, ValueRef)):
            raise LectError("a value cannot hold another; use copy_to, or share it by a ValueRef")
        # Kind and payload change in one step, so that no thread sees one without the other.
        self._held = classify(payload)

    def get(self, kind: Any = None) -> Any:
        """What is held. With `kind`, a name, class or dtype, it must be exactly of that kind."""
        held, payload = self._held
        if held is EMPTY:
            raise LectError("the value is empty")
        if kind is not None and not is_of(held, payload, kind):
            raise LectError(f"the value holds {held.name}, not {name_of(kind)}")
        return payload

    def holds(self, kind: Any) -> bool:
        return is_of(*self._held, kind)

    @property
    def valid(self) -> bool:
        return self._held[0] is not EMPTY

    @property
    def type_info(self) -> str:
        """The name of the kind that is held."""
        return self._held[0].name

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        payload = self._held[1]
        if not (isinstance(payload, bool) or hasattr(payload, "__array__")):
            raise TypeError(f"the value holds {self.type_info}")
        return np.array(payload, dtype, copy=copy or None)

    def __repr__(self) -> str:
        return f"Value({self._held[1]!r})" if self.valid else "Value()"


class ValueRef:
    """A handle on one mutable `value`, which all copies of the handle share.

    It is made from a `Value`, from another handle, or from anything that a value can hold.
    """

    __slots__ = ("value",)

    def __init__(self, target: Any = None) -> None:
        if isinstance(target, ValueRef):
            target = target.value
        self.value: Value = target if isinstance(target, Value) else Value(target)

    def set(self, payload: Any) -> None:
        self.value.set(payload)

    def get(self, kind: Any = None) -> Any:
        return self.value.get(kind)

    def holds(self, kind: Any) -> bool:
        return self.value.holds(kind)

    @property
    def valid(self) -> bool:
        return self.value.valid

    @property
    def type_info(self) -> str:
        return self.value.type_info

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.value.__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"ValueRef({self.value!r})"


def copy_to(source: Value | ValueRef, destination: Value | ValueRef) -> None:
    """Makes `destination` hold a copy of what `source` does. After an error it is as it was.

    Tensors share their buffer, a map shares its tensors, and a function stays the same function.
    """
    if not isinstance(source, (Value, ValueRef)):
        raise LectError(f"the source must be a Value or a ValueRef, not {source!r:.60}")
    kind, payload = ValueRef(source).value._held
    if not isinstance(destination, (Value, ValueRef)):
        raise LectError(f"there is no destination to copy {kind.name} to: {destination!r:.60}")
    if kind is EMPTY:
        raise LectError("cannot copy an empty value")
    if kind.copy is None:
        raise LectError(f"cannot copy {kind.name}: its kind was registered without a way to")
    try:
        copy = kind.copy(payload)
    except Exception as error:
        raise LectError(f"cannot copy {kind.name}: {error}") from error
    if classify(copy)[0] is not kind:
        raise LectError(f"cannot copy {kind.name}: its copy is {copy!r:.60}")
    destination.set(copy)
