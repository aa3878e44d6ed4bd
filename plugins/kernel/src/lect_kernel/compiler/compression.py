"""Compressed weights, and the static values that would hold them at a greater size."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import lect
from lect import Value, sizes
from lect_kernel.compiler.functions import constant_of
from lect_kernel.language.records import alias_bytes

_LEAST_BYTES = 1 << 16
"""A smaller value, such as a bias, is not worth decoding at every call."""


class Sources(dict[Value[Any], frozenset[Value[Any]]]):
    """The constants that each static value is made from."""

    def add(self, results: Iterable[Value[Any]], operands: Iterable[Value[Any]]) -> None:
        made_from = frozenset().union(*[self._of(value) for value in operands])
        # The bound keeps a long chain of static ops linear.
        self.update(dict.fromkeys(results, made_from if len(made_from) <= 32 else frozenset()))

    def _of(self, value: Value[Any]) -> Iterable[Value[Any]]:
        is_alias = value.op is not None and value.op.definition is alias_bytes
        return self._of(value.op.operands[0]) if value.op and is_alias else self.get(value, [value])

    def packed_bytes(self, value: Value[Any]) -> int | None:
        """The size of the weights that `value` expands by half or more. None if it does not."""
        constants = [source for source in self.get(value, ()) if constant_of(source)]
        if not constants or stored_bytes(value) < _LEAST_BYTES:
            return None
        weights, packed = max(constants, key=stored_bytes), sum(map(stored_bytes, constants))
        element: lect.ElementType = weights.type.element_type
        is_compressed = element.kind == "V" or (element.kind != "b" and element.bits < 32)
        # Beyond a bit for each f32, it is a broadcast or a look-up, and no decoding.
        is_expanded = 1.5 * packed <= stored_bytes(value) <= 64 * stored_bytes(weights)
        return packed if is_compressed and is_expanded else None


def stored_bytes(value: Value[Any]) -> int:
    element, count = value.type.element_type, sizes.product(value.type.shape)
    bits: int = element.bits if constant_of(value) else 8 * element.dtype.itemsize
    return count * bits // 8 if isinstance(count, int) else 0
