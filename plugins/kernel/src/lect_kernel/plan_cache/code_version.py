"""A digest of all the code that can have a say in a context's programs and plans.

A digest of files cannot see a closure, a global or the environment. So a plugin promises with
`LECT_CACHEABLE = True` that it reads none that changes, and any other code turns the cache off.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import lect

# Seconds. A plugin's first file may be read a little before it imports lect, and clocks are coarse.
_MARGIN = 0.1


class Uncacheable(Exception):
    """Says why no key is sure to cover all that a result depends on."""


def code_version(ctx: lect.IrContext) -> str:
    if os.environ.get("LECT_PLAN_CACHE") == "0":
        raise Uncacheable("LECT_PLAN_CACHE is 0")
    dialects = ctx.dialect_classes()  # First, as it may leave plugins out.
    packages, parts = {"lect"}, [sys.version, str(sys.flags.optimize), *_distributions()]
    for plugin in ctx.plugins:
        if not plugin.error:
            if not plugin.entry_point:
                raise Uncacheable(f"the plugin {plugin} is not installed")
            if getattr(plugin.module, "LECT_CACHEABLE", False) is not True:
                raise Uncacheable(f"the plugin {plugin} does not set LECT_CACHEABLE")
            packages.add(_package(plugin.entry_point.module))
            parts += plugin.name, plugin.entry_point.value
    for dialect in dialects:
        parts += sorted(_declarations(dialect, packages))  # Their order is that of the imports.
    for package in sorted(packages):
        parts += _files(package, ctx.plugins.imported_at - _MARGIN)
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


def _distributions() -> list[str]:
    """The name and version of all that is installed: NumPy, onnx, and whatever a plugin imports."""
    names: set[str] = set()
    for folder in sys.path:
        with suppress(OSError):
            names.update(name for name in os.listdir(folder or ".") if name.endswith(".dist-info"))
    return sorted(names)


def _declarations(dialect: type[lect.Dialect], packages: Collection[str]) -> Iterator[str]:
    """Anyone can add to a dialect, so each of its parts must come from a plugin's files."""
    parts: list[Any] = [dialect, *dialect.types.values(), *dialect.attributes.values()]
    parts += [model for _, model in dialect.attachments]
    for op in dialect.ops.values():
        parts += op.function, *op.verifiers, *op.folders, *op.normalizers
    for rewrite in dialect.rewrites:
        parts += filter(None, (rewrite.function, rewrite.options.when))
    parts += [conversion.function for conversion in dialect.conversions]
    for part in parts:
        # `functools.wraps` copies `__module__`, but not the globals.
        module = getattr(part, "__globals__", {}).get("__name__") or getattr(part, "__module__", "")
        name = f"{module}.{getattr(part, '__qualname__', '')}"
        if _package(name) not in packages:
            raise Uncacheable(f"{name}, in the dialect {dialect.name}, is not a plugin's")
        yield name


def _files(package: str, imported_at: float) -> Iterator[str]:
    """Every edit moves a file's change time, which unlike its modification time cannot be set."""
    module = sys.modules.get(package)
    roots = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    try:
        for path in sorted(path for root in roots for path in _walk(root)):
            status = os.stat(path)
            if status.st_ctime > imported_at:  # What runs may be the code from before the edit.
                raise Uncacheable(f"{path} has changed since lect was imported")
            yield f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
            yield str(status.st_ctime_ns)
    except OSError as error:
        raise Uncacheable(f"the files of {package} cannot be listed: {error.strerror}") from None


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name != "__pycache__" and not entry.name.startswith("."):
                yield from _walk(entry.path) if entry.is_dir() else [entry.path]


def _package(module: str) -> str:
    return module.partition(".")[0]
