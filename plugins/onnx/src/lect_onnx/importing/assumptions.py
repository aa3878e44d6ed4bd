"""What the importer takes for granted about free sizes, where ONNX leaves it to each call."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import lect
from lect import Dim, Size, sizes

BROKEN = "a rank depends on whether"
"""In the message of a guard that another import, for the sizes of that call, would not have."""


@dataclass
class Assumptions:
    """`inputs` are the inputs' shapes, and `example` has their symbols' values in one call."""

    inputs: Mapping[str, tuple[Size, ...]]
    example: Mapping[str, int] = field(default_factory=dict)
    likely: dict[str, Size] = field(default_factory=dict)
    """What symbols of the inputs are unless something is broadcast, as `expect_sizes` takes it."""
    broadcasts: dict[Size, frozenset[Size]] = field(default_factory=dict)
    """For a size that is made by broadcasting, those that went into it."""

    def expect_equal(self, a: Size, b: Size) -> None:
        """Keeps the symbol that comes first among the inputs."""
        order = [n.name for shape in self.inputs.values() for n in shape if isinstance(n, Dim)]
        a, b = (sizes.substitute(size, self.likely) for size in (a, b))
        if not sizes.symbols(a, b) <= set(order):
            return
        choices = {
            n.name: other
            for n, other in ((a, b), (b, a))
            if isinstance(n, Dim) and n.name and n.name not in sizes.symbols(other)
        }
        if choices:
            new = {(name := max(choices, key=order.index)): choices[name]}
            self.likely = {n: sizes.substitute(s, new) for n, s in self.likely.items()} | new

    def in_example(self, size: Size) -> int | None:
        value = sizes.substitute(size, self.example)
        return value if isinstance(value, int) else None

    def is_equal(self, size: Size, other: Size) -> bool:
        """Whether they are in the example; without one, they differ. A guard holds calls to it."""
        equal = self.in_example(size - other) == 0
        if isinstance(size - other, Dim):
            distance = sizes.maximum(size - other, other - size)
            message = f"{BROKEN} {size} is {other}; {self.advice(sizes.symbols(size, other))}"
            lect.require(-distance if equal else distance - 1, message)
        return equal

    def advice(self, symbols: Collection[str]) -> str:
        """What to pin, so that those symbols are known."""
        pins = {
            name: ", ".join("..." if sizes.symbols(n) & {*symbols} else "None" for n in shape)
            for name, shape in self.inputs.items()
            if sizes.symbols(*shape) & {*symbols}
        }
        if not pins:
            return "that depends on data, so it cannot change from call to call"
        shapes = ", ".join(f"{name!r}: [{axes}]" for name, axes in pins.items())
        return (
            f"pin it with lect.load(path, shapes={{{shapes}}}), or use lect_onnx.InferenceSession"
        )
