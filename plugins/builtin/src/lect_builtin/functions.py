"""Modules and functions, as MLIR has them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import lect
from lect import LectError, Region, Value
from lect_builtin.containers import FunctionType
from lect_builtin.dialects import BuiltinDialect, FuncDialect
from lect_builtin.function_syntax import CallSyntax, FunctionSyntax, ModuleSyntax, ReturnSyntax

NAME = "lect.name"


@BuiltinDialect.op(
    traits=[lect.IsolatedFromAbove, lect.NoTerminator, lect.SymbolTable, ModuleSyntax]
)
def module(*, body: Region, sym_name: str | None = None) -> None:
    """Holds functions."""
    if len(body.blocks) != 1 or body.blocks[0].arguments:
        raise LectError("must hold one block, without arguments")


class _FuncModel(lect.FunctionLike):
    @property
    def input_names(self) -> list[str]:
        return self._names("arg_attrs", "input", len(self._type.inputs))

    @property
    def output_names(self) -> list[str]:
        return self._names("res_attrs", "output", len(self._type.results))

    @property
    def _type(self) -> FunctionType:
        return self.subject.attribute("function_type")  # type: ignore[no-any-return]

    def _names(self, attribute: str, stem: str, count: int) -> list[str]:
        entries = self.subject.attribute(attribute) or [{}] * count
        return _distinct([entry.get(NAME) for entry in entries], stem)

    def set_outputs(self, values: Sequence[Value], names: Sequence[str] | None = None) -> None:
        op, block = self.subject, self.block
        if names is not None and len(set(names)) != len(values):
            raise LectError(f"each output needs a name of its own, but they are {list(names)}")
        names = names or _distinct([next(iter(v.names), None) for v in values], "output")
        assert block.terminator is not None
        block.terminator.set_operands(values)
        inputs, results = [a.type for a in block.arguments], [value.type for value in values]
        op.set_attribute("function_type", FunctionType.get(op.ir_context, inputs, results))
        op.set_attribute("res_attrs", [{NAME: name} for name in names] or None)

    def set_parts(self, inputs: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]]) -> None:
        for attribute, parts in ("arg_attrs", inputs), ("res_attrs", outputs):
            if any(len(names) != 1 for names in parts):
                entries = zip(self.subject.attribute(attribute) or repeat({}), parts, strict=False)
                spread = [{**entry, NAME: name} for entry, names in entries for name in names]
                self.subject.set_attribute(attribute, spread or None)


def _distinct(names: Sequence[str | None], stem: str) -> list[str]:
    taken: dict[str, None] = {}
    for at, name in enumerate(names):
        if name is None or name in taken:
            name = f"{stem}{at}"
            while name in taken or name in names:
                name += "_"
        taken[name] = None
    return list(taken)


@FuncDialect.op(traits=[_FuncModel, lect.IsolatedFromAbove, FunctionSyntax])
def func(
    *,
    body: Region,
    sym_name: str,
    function_type: FunctionType,
    sym_visibility: str | None = None,
    arg_attrs: Sequence[dict[str, Any]] | None = None,
    res_attrs: Sequence[dict[str, Any]] | None = None,
) -> None:
    """A function. One without blocks is only declared."""
    if body.blocks and tuple(a.type for a in body.blocks[0].arguments) != function_type.inputs:
        raise LectError(f"its arguments do not match its type {function_type}")
    for entries, types in ((arg_attrs, function_type.inputs), (res_attrs, function_type.results)):
        if entries is not None and len(entries) != len(types):
            raise LectError(f"has attributes for {len(entries)} of {len(types)} values")
        if not all(isinstance(entry.get(NAME, ""), str) for entry in entries or ()):
            raise LectError(f"{NAME} must be a string")


@FuncDialect.op(traits=[lect.Terminator, ReturnSyntax])
def return_(*values: Value) -> None:
    """Ends a function."""


@return_.verifier
def _returns_what_is_declared(op: lect.Operation) -> None:
    parent = op.parent_op
    if parent is None or parent.definition is not func:
        raise LectError("must be directly inside a func.func")
    declared = parent.attribute("function_type")
    if (
        isinstance(declared, FunctionType)
        and tuple(v.type for v in op.operands) != declared.results
    ):
        raise LectError(f"does not return what the function's type {declared} says")


class _CallModel(lect.CallLike):
    @property
    def callee(self) -> str:
        return self.subject.attribute("callee")  # type: ignore[no-any-return]


@FuncDialect.op(traits=[_CallModel, CallSyntax])
def call(*arguments: Value, callee: str) -> list[Value]:
    """Calls a function of the module."""
    return []
