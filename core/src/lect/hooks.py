"""Every hook that a plugin can implement, with `@lect.hookimpl`.

A plugin is a module named under the entry-point group `lect`. It may set `LECT_API` to the version
of these hooks that it was written for, and `LECT_REQUIRES` to the names of plugins that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from lect.dialect import Dialect
    from lect.execution.kernels import Kernel
    from lect.execution.target import Target
    from lect.formats import Format
    from lect.foundation import Foundation
    from lect.passes.base import Pass

API_VERSION = 1

hookspec = pluggy.HookspecMarker("lect")
hookimpl = pluggy.HookimplMarker("lect")


@hookspec
def lect_dialects() -> Iterable[type[Dialect]]:  # type: ignore[empty-body]
    """Dialect classes, with their types, ops and rewrites."""


@hookspec
def lect_kernels(target: str) -> Iterable[Kernel] | None:
    """Kernels for the target of that name, for ops of any package."""


@hookspec
def lect_passes() -> Iterable[type[Pass]]:  # type: ignore[empty-body]
    """Pass classes."""


@hookspec
def lect_targets() -> Iterable[Target]:  # type: ignore[empty-body]
    """Targets that programs can be compiled for."""


@hookspec
def lect_formats() -> Iterable[Format]:  # type: ignore[empty-body]
    """Readers and writers of files, by their ending."""


@hookspec
def lect_foundation() -> type[Foundation]:  # type: ignore[empty-body]
    """The types and ops that core builds with. Exactly one plugin gives this."""


@hookspec
def lect_array_functions() -> Mapping[Any, Callable[..., Any]]:  # type: ignore[empty-body]
    """What NumPy's ufuncs and functions, and `operator.getitem`, do on traced tensors."""
