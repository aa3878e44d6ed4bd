"""A lowered block: formulas, loop kernels and host ops, and the buffers between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import lect
from lect import LectError, Size, sizes
from lect_kernel.compiler.formula import Formula


@dataclass(eq=False)
class Buffer:
    """A value. Whether it ever exists in memory is for fusion to say, unless it `is_needed`."""

    type: Any
    producer: Node | None = None
    constant: lect.ConstantLike | None = None
    data: Any = None
    """The bytes of a constant, or of a static buffer once it has been computed."""
    is_static: bool = False
    """Whether it depends on constants alone."""
    is_needed: bool = False

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.type.shape  # type: ignore[no-any-return]

    @property
    def element(self) -> lect.ElementType:
        return self.type.element_type  # type: ignore[no-any-return]

    @property
    def count(self) -> Size:
        return sizes.product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.count * self.element.dtype.itemsize


@dataclass(eq=False)
class Node:
    """A formula, a host op with its kernel, or else a loop kernel. `source` is the user's op."""

    op: lect.Operation
    source: lect.Operation
    inputs: list[Buffer]
    outputs: list[Buffer] = field(default_factory=list)
    formula: Formula | None = None
    host_kernel: lect.Kernel | None = None
    regions: list[Graph | None] = field(default_factory=list)

    @property
    def is_launch(self) -> bool:
        return self.formula is None and self.host_kernel is None


@dataclass(frozen=True)
class Guard:
    """A size that must not be negative, for what follows to be safe."""

    size: Size
    message: str
    source: lect.Operation

    def check(self, symbols: Mapping[str, int]) -> None:
        if sizes.evaluate(self.size, symbols) < 0:
            known = ", ".join(f"{n} = {symbols[n]}" for n in sorted(sizes.symbols(self.size)))
            is_own = self.source.has(lect.AssertionLike)
            message = self.message if is_own else f"{self.source.name}: {self.message}"
            raise LectError(f"{message} ({known})", self.source.location)


@dataclass
class Graph:
    """`captured` are the buffers of the graph outside that the last of `inputs` stand for."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Node | Guard]
    captured: list[Buffer]
