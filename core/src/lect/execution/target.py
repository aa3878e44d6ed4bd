"""A target: something that programs are compiled for."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lect import services
from lect.errors import LectError

if TYPE_CHECKING:
    from pathlib import Path

    from lect.execution.executable import Executable
    from lect.execution.steps import Step
    from lect.ir.context import IrContext
    from lect.ir.operation import Operation
    from lect.program import Program

PRECISIONS = ("full", "bf16", "f16", "int8")


@dataclass(frozen=True)
class CompileOptions:
    """`extra` holds the keywords of `lect.compile` that only some targets know."""

    precision: str = "full"
    threads: int | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    check_bounds: bool = False

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise LectError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            raise LectError(f"threads must be a positive integer, not {self.threads!r}")


class Target(ABC):
    """The default target is the available one of highest priority."""

    name: str
    families: tuple[str, ...] = ()
    """The names under which it takes kernels and rewrites, most special first, after its own."""
    fallback: str | None = None
    """The target that runs the ops which this one does not take."""
    priority: int = 0
    extra_options: tuple[str, ...] = ()
    library_ending: str | None = None
    """That of the files which it builds ahead of time, if it has `build` and `load_executable`."""
    optimizes: bool = True
    """Whether programs go through the default passes first."""
    detaches_weights: bool = False
    """Whether `compile` calls `lect.files.detach_weights` on the constants that calls will read.

    If not, all weights that lie in a file are copied for it. A target that packs them saves that.
    """

    def is_available(self) -> bool:
        return True

    def takes(self, op: Operation) -> bool:
        """Asked if there is a `fallback`. By default, whether one of its kernels suits the op."""
        return op.ir_context.kernels(self.name).choose(op) is not None

    def lowering_passes(self) -> Sequence[type[Any]]:
        """The classes of the passes that `compile` runs, so that pipelines can name them too."""
        return ()

    def adopt(self, value: Any, name: str) -> Any:
        """A caller's tensor as one with a `shape` and a NumPy `dtype`, that executables take."""
        from lect.arrays.conversion import as_array  # Entry modules import this one: keep it light.

        return as_array(value, name)

    def upload(self, array: np.ndarray[Any, Any]) -> Any:
        """A copy of an array in the memory that this target computes on."""
        return np.array(self.adopt(array, "array"), order="C")

    def download(self, tensor: Any) -> np.ndarray[Any, Any]:
        """A copy of one of this target's tensors as an array."""
        return np.array(tensor, order="C")

    def compile_original(
        self, program: Program, options: CompileOptions, optimize: Callable[[], Program]
    ) -> Executable:
        """Compiles `optimize()`. A target with a cache looks up the caller's `program` first."""
        return self.compile(optimize(), options)

    def compile(self, program: Program, options: CompileOptions) -> Executable:
        """Compiles a verified program, which is the target's to change.

        By default each op is run by itself: by the target's kernel, or else as the reference would.
        """
        executable: Executable = services.interpret(program, self.name)
        return executable

    def steps(self, program: Program, options: CompileOptions) -> Sequence[Step]:
        """Those of `compile`'s executable. A target may find them without its device."""
        return self.compile(program, options).steps

    def build(self, programs: Sequence[Program], path: Path, options: CompileOptions) -> list[Path]:
        """Writes a library, and gives its files. A call runs the first program that takes it."""
        raise NotImplementedError

    def load_executable(self, path: Path, ctx: IrContext, threads: int | None) -> Executable:
        """Loads what `build` wrote."""
        raise NotImplementedError
