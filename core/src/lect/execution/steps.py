"""What an executable tells of itself: the steps that it runs, and what they cost."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lect.ir.operation import Operation, Value


@dataclass(frozen=True, eq=False)
class Step:
    """One launch of a compiled kernel, one op of control flow, or one that NumPy runs.

    `ops` are those of `Executable.program` that it computes, wholly or in part. Its `operands` are
    inputs of that program, `results` of other steps, or else weights and arguments of regions.
    """

    ops: tuple[Operation, ...]
    operands: tuple[Value[Any], ...]
    results: tuple[Value[Any], ...]
    kernel: str | None = None
    """A name that steps with the same code share. None if the step is not a kernel."""
    listings: Callable[[], Mapping[str, str]] = dict
    """Gives the generated code, by the name of each language that it passes through."""
    target: str | None = None
    """The target that runs it."""
    is_host: bool = False
    """Whether NumPy runs it."""


@dataclass
class StepCost:
    """The totals of a step over one call, in which a loop may run it many times.

    `flops` counts the arithmetic that the ops' definitions spell out, whatever way a kernel takes
    to the same result. `bytes` counts what the step reads and writes, each element once.
    """

    runs: int = 0
    seconds: float = 0.0
    flops: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class ExpandedWeights:
    """Compressed weights that an executable holds at a greater size, for the kernel of `op`."""

    op: Operation
    packed_bytes: int
    bytes: int
