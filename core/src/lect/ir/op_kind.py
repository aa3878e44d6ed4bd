"""What all ops of one name share within a context."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Protocol

from lect.ir.op_interfaces import Interface
from lect.ir.storage import DialectBase


class OpDeclaration(Protocol):
    """What the IR reads of an `OpDefinition`."""

    name: str
    dialect: type[DialectBase]
    verifiers: list[Any]

    @property
    def traits(self) -> list[type[Interface]]: ...

    def verify(self, op: Any) -> None: ...


class OpKind:
    __slots__ = (
        "checked_interfaces",
        "definition",
        "instances",
        "interfaces",
        "ir_context",
        "name",
    )

    def __init__(self, ctx: Any, name: str, definition: OpDeclaration | None) -> None:
        self.ir_context = ctx
        self.name = name
        self.definition = definition
        self.interfaces: dict[type, type[Interface]] = {}
        """Each interface that the op has, and the class that implements it."""
        self.checked_interfaces: list[type[Interface]] = []
        self.instances: dict[Hashable, Any] = {}
        """What the op's function gave, by operand types and attributes."""
        for trait in definition.traits if definition else ():
            self.implement(trait)

    def implement(self, model: type[Interface]) -> None:
        for interface in model.__mro__:
            if interface not in (Interface, object):
                self.interfaces[interface] = model
        if model.verify is not Interface.verify:
            self.checked_interfaces.append(model)
