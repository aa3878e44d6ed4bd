"""`lect.jit`: trace and compile a function for the arguments that it is called with."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from lect.arrays.conversion import check_arithmetic
from lect.compilation.captures import Captures
from lect.compilation.compiler import compile
from lect.compilation.snapshots import snapshot
from lect.errors import LectTypeError
from lect.ir.builder import active_builder
from lect.ir.context import IrContext, context_or_default
from lect.program import Program
from lect.tracing.call_types import TensorFunction
from lect.tracing.substitution import transparent_wrappers
from lect.tracing.tables import with_lookup_tables
from lect.tracing.trace import trace

P = ParamSpec("P")
R = TypeVar("R")

_STATIC = (bool, int, float, complex, str, type(None), type, np.dtype)
_MAX_COMPILATIONS = 128


@dataclass(slots=True)
class _Compilation:
    """A stamp on each use is cheaper than reordering a dict, and needs no lock."""

    run: Callable[..., Any]
    last_call: int


@overload
def jit(
    function: Callable[P, R],
    *,
    target: str | None = None,
    precision: str = "full",
    threads: int | None = None,
    ctx: IrContext | None = None,
    **extra: Any,
) -> TensorFunction[P, R]: ...


@overload
def jit(
    function: None = None,
    *,
    target: str | None = None,
    precision: str = "full",
    threads: int | None = None,
    ctx: IrContext | None = None,
    **extra: Any,
) -> Callable[[Callable[P, R]], TensorFunction[P, R]]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    precision: str = "full",
    threads: int | None = None,
    ctx: IrContext | None = None,
    **extra: Any,
) -> Any:
    """Compiles `function` once for each combination of shapes and dtypes that it is called with.

    Python numbers, strings and keyword-only arguments are constants of the compiled code, which is
    compiled again when one differs. Arrays that `function` captures keep the elements that they had
    when it was first traced. `extra` holds options of the target, as for `lect.compile`. The 128
    most recently used compilations are kept.
    """
    options: dict[str, Any] = {
        "target": target,
        "precision": precision,
        "threads": threads,
        **extra,
    }
    if function is None:
        return functools.partial(jit, ctx=ctx, **options)
    if not callable(function):
        raise LectTypeError(f"jit takes a function, not {type(function).__name__}")
    compiled: dict[Hashable, _Compilation] = {}
    captures, calls = Captures(function), 0

    def adopt(argument: Any, at: int) -> Any:
        check_arithmetic(argument, f"argument {at}")
        return context_or_default(ctx).find_target(target).adopt(argument, f"argument {at}")

    def specialise(arguments: list[Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        with suppress(ValueError):  # Some built-in functions do not tell their parameters.
            _bound(function, arguments, keywords, follow_wrapped=False)
        returned, restored = None, captures.restored(function)

        def program_of(version: Callable[..., Any]) -> Program:
            @functools.wraps(function)
            def traced(*tensors: Any) -> Any:
                nonlocal returned
                supply = iter(tensors)
                mixed = [a if _is_static(a) else next(supply) for a in arguments]
                returned = version(*mixed, **keywords)
                captures.save(restored)
                return returned

            return trace(traced, *examples, ctx=ctx)

        type_of = context_or_default(ctx).foundation.tensor_type
        tensors = [a for a in arguments if not _is_static(a)]
        examples = [a if type(a) is np.ndarray else type_of(a.shape, a.dtype) for a in tensors]
        executable = compile(with_lookup_tables(restored, program_of), **options)
        if isinstance(returned, Mapping):
            return lambda *arrays: executable.run(dict(zip(executable.inputs, arrays, strict=True)))
        if isinstance(returned, (tuple, list)) and len(returned) == 1:
            return lambda *arrays: (executable(*arrays),)
        return executable

    @functools.wraps(function)
    def call(*given: Any, **keywords: Any) -> Any:
        nonlocal calls
        if active_builder.get() is not None:
            return function(*given, **keywords)
        if keywords:
            bound = _bound(function, given, keywords)
            given, keywords = bound.args, bound.kwargs
        arguments = [
            a if type(a) is np.ndarray or _is_static(a) else adopt(a, at)
            for at, a in enumerate(given)
        ]
        tensors = []
        shapes: list[Hashable] = []
        for a in arguments:
            if type(a) is np.ndarray or not _is_static(a):
                tensors.append(a)
                shapes.append((a.shape, a.dtype, getattr(a, "device", None)))
            else:
                shapes.append(snapshot(a))
        key = (*shapes, snapshot(keywords) if keywords else None)
        found = compiled.get(key)
        if found is None:
            found = compiled[key] = _Compilation(specialise(arguments, keywords), calls + 1)
            _evict(compiled)
        found.last_call = calls = calls + 1
        return found.run(*tensors)

    transparent_wrappers.add(call)
    return call


def _evict(compiled: dict[Hashable, _Compilation]) -> None:
    """Works on a copy, since other threads may add and evict meanwhile."""
    by_age = sorted(compiled.copy().items(), key=lambda item: item[1].last_call)
    for key, _ in by_age[:-_MAX_COMPILATIONS]:
        compiled.pop(key, None)


def _bound(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    follow_wrapped: bool = True,
) -> inspect.BoundArguments:
    try:
        signature = inspect.signature(function, follow_wrapped=follow_wrapped)
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise LectTypeError(f"the function cannot take these arguments: {error}") from None


def _is_static(argument: Any) -> bool:
    if isinstance(argument, tuple):
        return all(map(_is_static, argument))
    return isinstance(argument, _STATIC) and not isinstance(argument, np.generic)
