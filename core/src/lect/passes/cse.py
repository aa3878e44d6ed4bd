"""Common subexpressions, for any dialect."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from lect.errors import LectError
from lect.ir.op_interfaces import (
    AssertionLike,
    Commutative,
    ConstantLike,
    IsolatedFromAbove,
    LowLevel,
    Pure,
    Terminator,
)
from lect.ir.operation import Block, Operation
from lect.ir.types import Attribute
from lect.passes.base import Pass
from lect.program import Program


class CommonSubexpressions(Pass):
    """Merges pure ops that compute the same, equal constants, and repeated conditions."""

    name = "cse"

    def run(self, program: Program, target: str | None) -> bool:
        return _Merger().regions(program.module, {})


class _Merger:
    def __init__(self) -> None:
        self._constants = _LargeConstants()
        self._equals: dict[Attribute, Hashable] = {}

    def regions(self, op: Operation, known: dict[int, Operation]) -> bool:
        if op.definition is None or op.has(IsolatedFromAbove):
            known = {}
        merged = [self._block(block, known) for region in op.regions for block in region.blocks]
        return any(merged)

    def _block(self, block: Block, known: dict[int, Operation]) -> bool:
        changed, outer = False, len(known)
        following = block.first
        while (op := following) is not None:
            following, traits = op.next, op.kind.interfaces
            if op.regions:
                changed |= LowLevel not in traits and self.regions(op, known)
                continue
            if Terminator in traits or (Pure not in traits and AssertionLike not in traits):
                continue
            # Only hashes are kept: a key for each op would keep the garbage collector busy.
            key = self._key(op)
            first = known.setdefault(hash(key), op)
            if first is not op and self._key(first) == key:
                first.location = first.location.absorbing([op.location])
                op.replace_with(first.results)
                changed = True
        while len(known) > outer:  # What this block defines is not visible after it.
            known.popitem()
        return changed

    def _key(self, op: Operation) -> Hashable:
        operands = op.operands
        if Commutative in op.kind.interfaces and len(operands) == 2:
            operands = operands[::-1] if id(operands[0]) > id(operands[1]) else operands
        # With the result types in the key, ops that each define their own sizes stay apart.
        types = [result.type for result in op.results]
        return op.kind, operands, self._attributes(op) if op.attributes else None, *types

    def _attributes(self, op: Operation) -> Hashable:
        for attribute in op.attributes.values():
            if not attribute.interned and (constant := op.interface(ConstantLike)):
                if attribute not in self._equals:
                    self._equals[attribute] = self._constants.first_equal(constant)
                return self._equals[attribute]
        return frozenset(op.attributes.items())


def _sample(array: np.ndarray[Any, Any]) -> bytes:
    return array.flat[:: array.size // 16 | 1].tobytes()


def _digest(array: np.ndarray[Any, Any]) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


class _LargeConstants:
    """Finds equal constants, and reads only as much of each as tells it from the others."""

    def __init__(self) -> None:
        self._tree: dict[Hashable, Any] = {}
        """A leaf is a constant. It becomes a branch, by the next test, when a second arrives."""

    def first_equal(self, constant: ConstantLike) -> Hashable:
        """An object that stands for `constant` and all that equal it."""
        branch, key = self._tree, constant.subject.result.type
        for test in (_sample, _digest):
            if key not in branch:
                break
            try:
                if isinstance(leaf := branch[key], ConstantLike):
                    branch[key] = {test(leaf.storage): leaf}
                branch, key = branch[key], test(constant.storage)
            except LectError:  # The program came from a text without its weights.
                return frozenset(constant.subject.attributes.items())
        first: ConstantLike = branch.setdefault(key, constant)
        return first
