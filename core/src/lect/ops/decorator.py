"""How type checkers see `@Dialect.op`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from lect.ir.op_interfaces import Interface
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.ops.definition import OpDefinition
from lect.tracing.tensor import Tensor

P = ParamSpec("P")
S = TypeVar("S", bound=Tensor | Sequence[Tensor])


class OpDecorator(Protocol):
    """An op keeps its function's parameters. Where that gives shaped types, a call gives tensors.

    A function that returns `Value`s makes an op with the further keyword `results`, which typing
    cannot express, so calls of that one are not checked.
    """

    @overload
    def __call__(self, function: Callable[P, S], /) -> OpDefinition[P, S]: ...
    @overload
    def __call__(self, function: Callable[P, ShapedType], /) -> OpDefinition[P, Tensor]: ...
    @overload
    def __call__(
        self, function: Callable[P, tuple[ShapedType, ShapedType]], /
    ) -> OpDefinition[P, tuple[Tensor, Tensor]]: ...
    @overload
    def __call__(
        self, function: Callable[P, tuple[ShapedType, ...]], /
    ) -> OpDefinition[P, tuple[Tensor, ...]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Type | tuple[Type, ...] | None], /
    ) -> OpDefinition[P, Any]: ...
    @overload
    def __call__(self, function: Callable[..., Any], /) -> OpDefinition: ...
    @overload
    def __call__(
        self, *, name: str | None = None, traits: Sequence[type[Interface]] = ()
    ) -> OpDecorator: ...
