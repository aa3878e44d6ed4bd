"""Core's hooks, which a plugin implements with `@lect.hookimpl`.

A plugin is a module named under the entry-point group `lect`. It may set `LECT_API` to the version
of these hooks that it was written for, and `LECT_REQUIRES` to the names of plugins that it needs.
It declares hooks of its own with `@lect.hookspec`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pluggy

API_VERSION = 1

hookspec = pluggy.HookspecMarker("lect")
hookimpl = pluggy.HookimplMarker("lect")


@hookspec
def lect_dialects() -> Iterable[type]:  # type: ignore[empty-body]
    """Subclasses of `Dialect`, with their types, ops and rewrites."""


@hookspec
def lect_kernels(target: str) -> Iterable[Any] | None:
    """`Kernel`s for the target, or the family of targets, of that name, for ops of any package."""


@hookspec
def lect_passes() -> Iterable[type]:  # type: ignore[empty-body]
    """Subclasses of `Pass`."""


@hookspec
def lect_targets() -> Iterable[Any]:  # type: ignore[empty-body]
    """`Target`s that programs can be compiled for."""


@hookspec
def lect_formats() -> Iterable[Any]:  # type: ignore[empty-body]
    """`Format`s: readers and writers of files, by their ending."""


@hookspec
def lect_foundation() -> type:  # type: ignore[empty-body]
    """The `Foundation`: the types and ops that core builds with. Exactly one plugin gives this."""


@hookspec
def lect_array_functions() -> Mapping[Any, Callable[..., Any]]:  # type: ignore[empty-body]
    """What NumPy's ufuncs and functions, and `operator.getitem`, do on traced tensors."""


@hookspec
def lect_conformance() -> Mapping[str, Callable[..., None]]:  # type: ignore[empty-body]
    """Checks that every target must pass, by name. Each takes a target's name and a context."""
