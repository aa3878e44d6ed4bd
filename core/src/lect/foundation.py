"""The few concrete types and ops that core builds with. One plugin provides them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lect.ir.builder import Builder
from lect.ir.context import IrContext
from lect.ir.operation import Operation, Value
from lect.ir.type_interfaces import ElementType, ShapedType
from lect.ir.types import Attribute, Type
from lect.sizes import Size
from lect.text.op_parser import Parser


class Foundation(ABC):
    literal_dialect: ClassVar[str]
    """The dialect whose types and attributes are literals, written without `!` or `#`."""
    op_keywords: ClassVar[Mapping[str, str]]
    """The ops that a text may name without their dialect."""

    def __init__(self, ctx: IrContext) -> None:
        self.ir_context = ctx

    @abstractmethod
    def element_type(self, dtype: Any) -> ElementType:
        """The element type for a NumPy dtype. An element type is given back as it is."""

    @abstractmethod
    def tensor_type(self, shape: Sequence[Size | str], element: Any) -> ShapedType:
        """A tensor type. A string in `shape` is a named size, and `element` may be a dtype."""

    @abstractmethod
    def attribute(self, value: Any) -> Attribute:
        """The attribute whose `to_python()` is `value`."""

    @abstractmethod
    def module(self) -> Operation:
        """An empty module."""

    @abstractmethod
    def function(self, name: str, inputs: Mapping[str, Type]) -> Operation:
        """A `FunctionLike` op that returns nothing yet."""

    @abstractmethod
    def constant(
        self, builder: Builder, array: np.ndarray[Any, Any], element: ElementType | None = None
    ) -> Value[Any]:
        """Builds a `ConstantLike` op."""

    @abstractmethod
    def assertion(self, builder: Builder, size: Size, message: str) -> None:
        """Builds an `AssertionLike` op."""

    @abstractmethod
    def terminate(self, builder: Builder, values: Sequence[Value]) -> None:
        """Ends a block that is not a function's, and has it give `values`."""

    @abstractmethod
    def parse_type(self, parser: Parser) -> Type:
        """Reads a type that does not start with `!`."""

    @abstractmethod
    def parse_attribute(self, parser: Parser) -> Attribute:
        """Reads an attribute that does not start with `#`."""

    @abstractmethod
    def foreign_type(self, text: str) -> Type:
        """A type that no plugin gives, which prints as `text`."""

    @abstractmethod
    def foreign_attribute(self, text: str) -> Attribute:
        """An attribute that no plugin gives, which prints as `text`."""
