"""Keeps the arrays that a `jit` function captures as they were when it was first traced.

They are constants of the code for the first shape, so the trace for a later shape must see the same
elements. It runs on a copy of the function, whose closure, globals and objects hold the old arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lect.tracing.substitution import Array, Path, Substitution, package_of


class Captures:
    """The arrays that one function reaches by the names in its code, and in the code it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._package = package_of(function)
        self._saved: dict[Path, Array] = {}
        self._names: set[str] = set()

    def save(self, function: Callable[..., Any]) -> None:
        """Remembers the arrays as a trace left them, since it may have filled some itself."""

        def remember(path: Path, array: Array) -> Array:
            if isinstance(array, np.memmap):
                return array
            if path not in self._saved or not _same_bits(self._saved[path], array):
                self._saved[path] = array.copy() if _may_change(array) else array
            return array

        Substitution.settled(function, remember, self._names, self._package)

    def restored(self, function: Callable[..., Any]) -> Any:
        """`function` itself, or a copy of it with the saved arrays where they have changed."""

        def restore(path: Path, array: Array) -> Array:
            saved = self._saved.get(path, array)
            is_other = (saved.shape, saved.dtype) != (array.shape, array.dtype)
            is_other |= isinstance(array, np.memmap)
            return array if is_other or _same_bits(saved, array) else saved

        if not self._saved:
            return function
        return Substitution(restore, self._names, self._package).visit(function, ())


def _may_change(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (array.flags.writeable or _may_change(array.base))


def _same_bits(a: Array, b: Array) -> bool:
    return a is b or ((a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes())
