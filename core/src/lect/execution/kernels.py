"""Kernels: how a target computes an op, when the op's own body is not the way."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lect.callbacks import check_parameters
from lect.errors import DeclarationError, LectError
from lect.ir.operation import Operation
from lect.location import caller_location
from lect.ops.definition import SEGMENTS, OpDefinition
from lect.ops.instance import Instance, instantiate

_CONTEXT = "context"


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
    whether the kernel suits it. Of those that do, the highest priority wins, and then the most
    special family. A traced `fn` or a `when` with a keyword-only parameter `context` also gets the
    lowering context, and is passed over where there is none.
    """

    op: OpDefinition | str
    fn: Callable[..., Any]
    when: Callable[..., bool] | None = None
    priority: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.op, (OpDefinition, str)) or not callable(self.fn):
            message = f"a Kernel takes an op or its name, and then a function; got {self.op!r:.60}"
            raise DeclarationError(message, caller_location())
        if self.when is not None:
            what = f"the condition of a kernel for {self.op_name}"
            check_parameters(self.when, what, ["op"], [_CONTEXT] * self._when_takes_context)

    @property
    def op_name(self) -> str:
        return self.op if isinstance(self.op, str) else self.op.name

    @property
    def is_traced(self) -> bool:
        return isinstance(self.fn, traced)

    @functools.cached_property
    def _when_takes_context(self) -> bool:
        return self.when is not None and _takes_context(self.when)

    @functools.cached_property
    def _fn_names_context(self) -> bool:
        return self.is_traced and _takes_context(self.fn)

    def _fn_takes_context(self, op: Operation) -> bool:
        """An attribute of that name comes first."""
        declared = op.definition.signature.attributes if op.definition else ()
        return self._fn_names_context and _CONTEXT not in declared

    @functools.cached_property
    def _operand_limit(self) -> int | None:
        return None if isinstance(self.fn, prepared) else _positional_limit(self.fn)

    def _takes_operands(self, op: Operation) -> bool:
        """An op may gain optional operands. A kernel without them suits the ops that have none."""
        if op.definition is None or not op.definition.signature.flexible:
            return True
        operands, limit = op.definition.signature.operands, self._operand_limit
        if limit is None or any(o.arity == "one" or o.is_starred for o in operands[limit:]):
            return True  # The call will say what is missing.
        return all(map(_is_absent, op.definition.arguments(op, op.operands)[limit:]))

    @functools.cached_property
    def _keyword_names(self) -> frozenset[str] | None:
        parameters = None if isinstance(self.fn, prepared) else _parameters(self.fn)
        if parameters is None or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return None
        return frozenset(parameters)

    def _takes_attributes(self, op: Operation) -> bool:
        """An op may gain options too. A kernel without them suits the ops that leave them off."""
        if op.definition is None or (names := self._keyword_names) is None:
            return True
        signature = op.definition.signature
        if len(op.regions) > len(signature.regions) and signature.optional_region not in names:
            return False
        declared = signature.attributes
        lacking = [name for name in declared.keys() - names if _is_off(declared[name].default)]
        return all(_is_off(op.attribute(name)) for name in lacking)

    def call(self, *operands: Any, **keywords: Any) -> Any:
        """Calls `fn`, without the absent operands and options that it has no parameters for."""
        limit = self._operand_limit
        if limit is not None and all(map(_is_absent, operands[limit:])):
            operands = operands[:limit]
        if (names := self._keyword_names) is not None:
            keywords = {k: v for k, v in keywords.items() if k in names or not _is_off(v)}
        return self.fn(*operands, **keywords)

    def suits(self, op: Operation, context: object = None) -> bool:
        if not (self._takes_operands(op) and self._takes_attributes(op)):
            return False
        if context is None and (self._when_takes_context or self._fn_takes_context(op)):
            return False
        keywords = {_CONTEXT: context} if self._when_takes_context else {}
        return self.when is None or bool(self.when(op, **keywords))

    def prepared_for(self, op: Operation) -> Kernel:
        """Itself, or what a function that is marked `@lect.prepared` gives for `op`."""
        return Kernel(self.op, self.fn(op)) if isinstance(self.fn, prepared) else self

    def trace(self, op: Operation, context: object = None) -> Instance:
        """The body that a traced kernel gives `op`."""
        assert op.definition is not None
        signature = op.definition.signature
        instance = instantiate(
            op.ir_context,
            functools.partial(self.call, context=context)
            if self._fn_takes_context(op)
            else self.call,
            signature,
            [operand.type for operand in op.operands],
            signature.segments(len(op.operands), op.attribute(SEGMENTS)),
            op.definition.keywords(op),
            op.regions,
        )
        try:
            instance.check_results(op)
        except LectError as error:
            raise op.error(f"the kernel {self}: {error.message}") from None
        return instance

    def __str__(self) -> str:
        return f"{self.fn.__module__}.{getattr(self.fn, '__qualname__', self.fn)}"


def _is_absent(operand: object) -> bool:
    return operand is None or (isinstance(operand, list) and not operand)


def _is_off(option: object) -> bool:
    return option is None or option is False


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Some built-in functions do not tell their parameters.
        return None


def _positional_limit(function: Callable[..., Any]) -> int | None:
    """How many positional arguments a function takes at most, if there is a limit."""
    if (parameters := _parameters(function)) is None:
        return None
    kinds = [parameter.kind for parameter in parameters.values()]
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    return None if inspect.Parameter.VAR_POSITIONAL in kinds else count


def _takes_context(function: Callable[..., Any]) -> bool:
    parameter = (_parameters(function) or {}).get(_CONTEXT)
    # One with a default is the author's own, such as one that `functools.partial` has filled in.
    return (
        parameter is not None
        and parameter.kind is parameter.KEYWORD_ONLY
        and parameter.default is parameter.empty
    )


class KernelTable:
    """The kernels of one target, given for each of its families, most special first."""

    def __init__(self, kernels: Iterable[Kernel], *inherited: Iterable[Kernel]) -> None:
        self._ranks: dict[Kernel, tuple[int, int]] = {}
        for distance, family in enumerate([kernels, *inherited]):
            for kernel in family:
                self._ranks.setdefault(kernel, (-kernel.priority, distance))
        self._by_op: dict[str, list[Kernel]] = {}
        for kernel in sorted(self._ranks, key=lambda k: (self._ranks[k], str(k))):
            self._by_op.setdefault(kernel.op_name, []).append(kernel)

    def __contains__(self, op_name: str) -> bool:
        """Whether any kernel is for that op, whatever its `when` would say."""
        return op_name in self._by_op

    def candidates(self, op_name: str) -> list[Kernel]:
        """The kernels for an op, the preferred ones first."""
        return self._by_op.get(op_name, [])

    def choose(self, op: Operation, context: object = None) -> Kernel | None:
        """The best of the candidates that suit `op`."""
        best = None
        for kernel in self.candidates(op.name):
            if best and self._ranks[kernel] != self._ranks[best]:
                break
            if kernel.suits(op, context):
                if best:
                    raise op.error(
                        f"the kernels {best} and {kernel} both suit it, at the same priority",
                        LectError,
                    )
                best = kernel
        return best

    def select(self, op: Operation) -> Kernel | None:
        """The chosen kernel, prepared for `op`."""
        best = self.choose(op)
        return best and best.prepared_for(op)
