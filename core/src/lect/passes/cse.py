"""Common subexpressions, for any dialect."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lect.ir.interfaces import AssertionLike, Commutative, IsolatedFromAbove, LowLevel, Pure
from lect.ir.operation import Block, Operation
from lect.ir.program import Program
from lect.ir.types import Attribute
from lect.passes.base import Pass


class CommonSubexpressions(Pass):
    """Merges pure ops that compute the same, equal constants, and repeated conditions."""

    name = "cse"

    def run(self, program: Program, target: str | None) -> bool:
        return _Merger().regions(program.module, {})


class _Merger:
    def __init__(self) -> None:
        self._resources = _Resources()

    def regions(self, op: Operation, known: dict[Hashable, Operation]) -> bool:
        if op.definition is None or op.has(IsolatedFromAbove):
            known = {}
        merged = [self._block(block, known) for region in op.regions for block in region.blocks]
        return any(merged)

    def _block(self, block: Block, known: dict[Hashable, Operation]) -> bool:
        changed, outer = False, len(known)
        following = block.first
        while (op := following) is not None:
            following, kind = op.next, op.kind
            traits = kind.interfaces
            if op.regions:
                changed |= LowLevel not in traits and self.regions(op, known)
                continue
            if Pure not in traits and AssertionLike not in traits:
                continue
            operands: Any = op.operands
            if Commutative in traits and len(operands) == 2 and id(operands[0]) > id(operands[1]):
                operands = operands[::-1]
            # With the result types in the key, ops that each define their own sizes stay apart.
            types = [result.type for result in op.results]
            first = known.setdefault((kind, operands, self._attributes(op), *types), op)
            if first is not op:
                op.replace_with(first.results)
                changed = True
        while len(known) > outer:  # What this block defines is not visible after it.
            known.popitem()
        return changed

    def _attributes(self, op: Operation) -> Hashable:
        if not op.attributes:
            return None
        attributes = op.attributes.items()
        for _, attribute in attributes:
            if not attribute.interned:
                first = self._resources.first_equal
                return frozenset([(n, a if a.interned else first(a, op)) for n, a in attributes])
        return frozenset(attributes)


def _sample(array: np.ndarray[Any, Any]) -> bytes:
    return array.flat[:: array.size // 16 | 1].tobytes()


def _digest(array: np.ndarray[Any, Any]) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


class _Resources:
    """Finds equal large attributes, reading only as much of each as tells it from the others."""

    _TESTS: tuple[Callable[[Any], bytes], ...] = (_sample, _digest)

    def __init__(self) -> None:
        self._first: dict[Attribute, Attribute] = {}
        self._tree: dict[Any, Any] = {}
        """A leaf is an attribute. It becomes a branch by the next test when a second arrives."""

    def first_equal(self, attribute: Attribute, op: Operation) -> Attribute:
        if attribute not in self._first:
            self._first[attribute] = self._insert(attribute, op)
        return self._first[attribute]

    def _insert(self, attribute: Attribute, op: Operation) -> Attribute:
        branch = self._tree
        key: Any = (type(attribute), *[result.type for result in op.results])
        if key not in branch:
            branch[key] = attribute
            return attribute
        array = attribute.to_python()
        if not isinstance(array, np.ndarray):
            return attribute
        for test in self._TESTS:
            if isinstance(leaf := branch[key], Attribute):
                other = leaf.to_python()
                branch[key] = {(other.dtype, other.shape, test(other)): leaf}
            branch, key = branch[key], (array.dtype, array.shape, test(array))
            if key not in branch:
                branch[key] = attribute
                return attribute
        return branch[key]  # type: ignore[no-any-return]
