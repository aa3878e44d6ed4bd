"""Kernels: how a target computes an op, when the op's own body is not the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lect.callbacks import check_parameters
from lect.errors import DeclarationError, LectError
from lect.ir.operation import Operation
from lect.location import caller_location
from lect.ops.definition import SEGMENTS, OpDefinition
from lect.ops.instance import Instance, instantiate


class _Marked:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self.__module__ = function.__module__
        self.__qualname__ = function.__qualname__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)


class traced(_Marked):
    """Marks a kernel's function as one that is traced, like an op's body, and not run on arrays."""


class prepared(_Marked):
    """Marks a kernel's function as one that gets the `Operation`, and gives the one for arrays."""


@dataclass(frozen=True)
class Kernel:
    """An implementation of `op`, a definition or its name, for the hook `lect_kernels`.

    `fn` takes the op's own arguments. A plain function gets and gives NumPy arrays, with regions
    as functions; one marked `@lect.traced` builds other ops. `when` gets the `Operation` and says
    whether the kernel suits it. Of those that do, the highest priority wins.
    """

    op: OpDefinition | str
    fn: Callable[..., Any]
    when: Callable[[Operation], bool] | None = None
    priority: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.op, (OpDefinition, str)) or not callable(self.fn):
            message = f"a Kernel takes an op or its name, and then a function; got {self.op!r:.60}"
            raise DeclarationError(message, caller_location())
        if self.when is not None:
            check_parameters(self.when, f"the condition of a kernel for {self.op_name}", ["op"])

    @property
    def op_name(self) -> str:
        return self.op if isinstance(self.op, str) else self.op.name

    @property
    def is_traced(self) -> bool:
        return isinstance(self.fn, traced)

    def trace(self, op: Operation) -> Instance:
        """The body that a traced kernel gives `op`."""
        assert op.definition is not None
        signature = op.definition.signature
        instance = instantiate(
            op.ir_context,
            self.fn,
            signature,
            [operand.type for operand in op.operands],
            signature.segments(len(op.operands), op.attribute(SEGMENTS)),
            op.definition.keywords(op),
        )
        try:
            instance.check_results(op)
        except LectError as error:
            raise op.error(f"the kernel {self}: {error.message}") from None
        return instance

    def __str__(self) -> str:
        return f"{self.fn.__module__}.{getattr(self.fn, '__qualname__', self.fn)}"


class KernelTable:
    """The kernels of one target."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        self._by_op: dict[str, list[Kernel]] = {}
        for kernel in sorted(dict.fromkeys(kernels), key=lambda k: (-k.priority, str(k))):
            self._by_op.setdefault(kernel.op_name, []).append(kernel)

    def __contains__(self, op_name: str) -> bool:
        """Whether any kernel is for that op, whatever its `when` would say."""
        return op_name in self._by_op

    def select(self, op: Operation) -> Kernel | None:
        best = None
        for kernel in self._by_op.get(op.name, ()):
            if best and kernel.priority < best.priority:
                break
            if kernel.when is None or kernel.when(op):
                if best:
                    raise op.error(
                        f"the kernels {best} and {kernel} both suit it, at the same priority",
                        LectError,
                    )
                best = kernel
        return Kernel(best.op, best.fn(op)) if best and isinstance(best.fn, prepared) else best
