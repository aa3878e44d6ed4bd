"""The names of values and blocks while a text is read. Both may be used before they are defined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lect.ir.operation import Block, Value
from lect.ir.types import Type
from lect.text.scanner import Scanner


class Values:
    """The values that can be named within one op that is isolated from above."""

    def __init__(self, scanner: Scanner) -> None:
        self.visible: dict[str, Value[Any]] = {}
        self._scanner = scanner
        self._awaited: dict[str, tuple[Value[Any], int]] = {}
        self._arrived: dict[Value[Any], Value[Any]] = {}

    def use(self, name: str, position: int) -> Value[Any]:
        """The value called `name`, or a stand-in without a type if that is yet to come."""
        name = name.removesuffix("#0")
        if name in self.visible:
            return self.visible[name]
        if name not in self._awaited:
            stand_in: Value[Any] = Value(None, Block())
            self._awaited[name] = stand_in, self._scanner.text.find(name, position)
        return self._awaited[name][0]

    def check_types(self, values: Sequence[Value[Any]], types: Sequence[Type], at: int) -> None:
        if len(values) != len(types):
            raise self._scanner.error(f"has {len(values)} operands but {len(types)} types", at)
        for number, (value, type) in enumerate(zip(values, types, strict=True)):
            if value.type is None:
                value.type = type
            elif value.type is not type:
                raise self._scanner.error(f"operand {number} is {value.type}, not {type}", at)

    def define(self, name: str, value: Value[Any], position: int) -> None:
        if self.visible.setdefault(name, value) is not value:
            raise self._scanner.error(f"{name} is defined twice", position)
        if name in self._awaited:
            stand_in, _ = self._awaited.pop(name)
            if stand_in.type not in (None, value.type):
                message = f"{name} is {value.type}, but was used as {stand_in.type}"
                raise self._scanner.error(message, position)
            self._arrived[stand_in] = value

    def forget_after(self, count: int) -> None:
        """Leaves a region, which was entered when `count` names were visible."""
        while len(self.visible) > count:
            self.visible.popitem()

    def close(self) -> None:
        for name, (_, position) in self._awaited.items():
            raise self._scanner.error(f"{name} is not defined", position)
        for user in dict.fromkeys(user for value in self._arrived for user in value.users):
            user.set_operands([self._arrived.get(value, value) for value in user.operands])


class Labels:
    """The blocks of one region."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._blocks: dict[str, Block] = {}
        self._awaited: dict[str, int] = {}

    def use(self, label: str, position: int) -> Block:
        if label not in self._blocks:
            self._blocks[label], self._awaited[label] = Block(), position
        return self._blocks[label]

    def define(self, label: str, position: int) -> Block:
        block = self.use(label, position)
        if self._awaited.pop(label, None) is None:
            raise self._scanner.error(f"the block {label} is defined twice", position)
        return block

    def close(self) -> None:
        for label, position in self._awaited.items():
            raise self._scanner.error(f"the block {label} is not defined", position)
