"""What a target gives the compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect
from lect import Value
from lect_kernel.compiler.bufferize.accessors import KernelCode, KernelLaunch, Segment
from lect_kernel.compiler.bufferize.bodies import Body
from lect_kernel.compiler.lower.context import Machine
from lect_kernel.compiler.schedule.scheduling import Grid
from lect_kernel.compiler.schedule.stage import Stage

Runner: TypeAlias = Callable[[Sequence[Any], Mapping[str, int]], Sequence[Any]]
"""Runs a segment on its inputs and the values of the symbols, and gives new outputs."""

SubplanRunner: TypeAlias = Callable[[Sequence[Any], Sequence[bool], dict[str, int]], Sequence[Any]]
"""Runs segments and control flow as one. It is told which of its inputs it may overwrite, and
adds the sizes that it learns to the symbols. Its outputs share memory with no other input."""


class Backend(ABC):
    """The part of a target that is the device's own."""

    name: str
    machine: Machine
    routines: Collection[str] = ()
    """The names that a `kernel.call` may give."""
    host_step_refusal: str | None = None
    """What to say of an op that has only a NumPy kernel, where such are not to be run."""

    @abstractmethod
    def schedule(self, stages: Sequence[Stage], memories: dict[Value, Any]) -> Grid:
        """Emits one task of stages that share their rows, or of a single stage.

        `memories` holds a `Stored` for each input, and for each result that leaves the kernel.
        """

    def prepare(self, code: KernelCode) -> None:  # noqa: B027 (it is optional)
        """Hears of a kernel that `load` will get, while the passes still work on others."""

    @abstractmethod
    def load(self, segments: Sequence[Segment], data: Mapping[Value, Any]) -> list[Runner]:
        """Compiles the segments' kernels. `data` has a segment's `statics` by its first run."""

    def link(
        self,
        subplan: Body,
        symbols: Collection[str],
        runners: Mapping[Segment, Runner],
        data: Mapping[Value, Any],
    ) -> SubplanRunner | None:
        """Joins loaded segments with their control flow; `symbols` are known when they start.

        Where this gives None, Python runs the control flow.
        """
        return None

    def listings(self, launch: KernelLaunch) -> dict[str, str]:
        """The kernel in each language that it passes through, for people to read."""
        return {"Kernel IR": lect.Program(launch.code.function).to_text()}

    def profile(
        self, runner: Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        """Calls one of this backend's runners. Gives its outputs, and each launch's seconds."""
        raise lect.LectError(f"the target {self.name!r} cannot time its kernels")

    def to_device(self, array: np.ndarray[Any, Any]) -> Any:
        return np.asarray(array, order="C")

    def to_host(self, tensor: Any) -> np.ndarray[Any, Any]:
        return np.asarray(tensor)

    def copy(self, tensor: Any) -> Any:
        return np.array(tensor, order="C")

    def resized(self, tensor: Any, axis: int, extent: int, kept: int) -> Any:
        """A new tensor with `extent` elements along an axis. Only the first `kept` are defined."""
        array, first = self.to_host(tensor), (*[slice(None)] * axis, slice(kept))
        result = np.empty((*array.shape[:axis], extent, *array.shape[axis + 1 :]), array.dtype)
        result[first] = array[first]
        return self.to_device(result)

    def stack(self, tensors: Sequence[Any]) -> Any:
        """One or more tensors of one shape, along a new first axis."""
        return self.to_device(np.stack([self.to_host(tensor) for tensor in tensors]))
