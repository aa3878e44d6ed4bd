"""Loading and saving programs, in the format that a file's ending names."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from lect.arrays.float_mode import in_default_float_mode
from lect.errors import LectError
from lect.ir.collection import rare_collections
from lect.ir.context import IrContext, context_or_default
from lect.pinning import Shapes, pin_program
from lect.program import Program
from lect.text.scanner import LFS_POINTER, NOT_PULLED

T = TypeVar("T")


@dataclass(frozen=True)
class Format:
    """How files that end in `ending`, such as `.mlir`, are read and written.

    The calls are `read(path, ctx)` and `write(program, path)`, with any options as keywords. Bytes
    in memory go to `read_bytes(content, ctx)` of the format whose `recognizes(content)` is true. A
    reader with a parameter `shapes` pins sizes itself; after any other, `load` does.
    """

    ending: str
    read: Callable[..., Program] | None = None
    write: Callable[..., None] | None = None
    _: KW_ONLY
    recognizes: Callable[[bytes], bool] | None = None
    read_bytes: Callable[..., Program] | None = None


def load_formats(ctx: IrContext) -> dict[str, Format]:
    """The registry behind `ctx.formats`, by ending."""
    return ctx.plugins.table("lect_formats")


@in_default_float_mode
@rare_collections()
def load(
    path: str | os.PathLike[str] | bytes,
    *,
    ctx: IrContext | None = None,
    shapes: Shapes | None = None,
    **options: Any,
) -> Program:
    """Reads a program from a file, or from the bytes of one.

    `shapes` gives inputs their shapes: an int pins a size, a string names a free one, and None
    leaves it. `options` go to the format: `.mlir` has `allow_unregistered`.
    """
    ctx = context_or_default(ctx)
    if isinstance(path, (bytes, bytearray, memoryview)):
        content = bytes(path)  # Weights point into it, so it must not change.
        return _read(_reader_of(content, ctx), "the bytes", (content, ctx), shapes, options)
    path = as_path(path, "load")
    readers = {ending: format.read for ending, format in ctx.formats.items() if format.read}
    try:
        with path.open("rb") as file:
            start = file.read(len(LFS_POINTER))
        if start == LFS_POINTER:
            raise LectError(f"{path} {NOT_PULLED}")
        if path.suffix.lower() not in readers:
            raise ctx.plugins.missing(f"cannot read {path}: the plugins read {_listed(*readers)}")
        program = _read(readers[path.suffix.lower()], path, (path, ctx), shapes, options)
    except OSError as error:
        raise LectError(f"cannot read {error.filename or path}: {error.strerror}") from error
    program.source = replace(program.source, files=(path, *program.source.files))
    return program


def _reader_of(content: bytes, ctx: IrContext) -> Callable[..., Program]:
    if content.startswith(LFS_POINTER):
        raise LectError(f"the content {NOT_PULLED}")
    formats: list[Format] = list(ctx.formats.values())
    endings = []
    for format in formats:
        if format.recognizes and format.read_bytes:
            if format.recognizes(content):
                return format.read_bytes
            endings.append(format.ending)
    raise ctx.plugins.missing(
        f"cannot read the bytes {content[:20]!r}: from memory, the plugins read {_listed(*endings)}"
    )


def _read(
    reader: Callable[..., Program],
    source: object,
    arguments: tuple[Any, ...],
    shapes: Shapes | None,
    options: dict[str, Any],
) -> Program:
    if shapes is None:
        return _call(reader, source, arguments, options)
    if "shapes" in inspect.signature(reader).parameters:
        return _call(reader, source, arguments, {**options, "shapes": shapes})
    program = _call(reader, source, arguments, options)
    pin_program(program, shapes)
    return program


@in_default_float_mode
def save(program: Program, path: str | os.PathLike[str], **options: Any) -> None:
    """Writes a program. `options` go to the format: `.mlir` has `generic`, which is the default."""
    if not isinstance(program, Program):
        raise LectError(
            f"save takes a Program and then a path, not {type(program).__name__}",
            notes=["lect.trace and lect.load give programs; an executable is saved with pickle"],
        )
    path, ctx = as_path(path, "save"), program.ir_context
    writers = {ending: format.write for ending, format in ctx.formats.items() if format.write}
    if path.suffix.lower() not in writers:
        raise ctx.plugins.missing(f"cannot write {path}: the plugins write {_listed(*writers)}")
    try:
        _call(writers[path.suffix.lower()], path, (program, path), options)
    except OSError as error:
        raise LectError(f"cannot write {path}: {error.strerror}") from error


def as_path(given: Any, function: str) -> Path:
    try:
        path = Path(given)
        if b"\0" not in os.fsencode(path):
            return path
    except (TypeError, UnicodeError):
        pass
    what = f"{given!r:.60}" if isinstance(given, str) else type(given).__name__
    notes = ["lect.parse reads a text that is in memory"] if function == "load" else []
    raise LectError(f"{function} takes the path of a file, not {what}", notes=notes)


def _call(
    function: Callable[..., T], source: object, arguments: tuple[Any, ...], options: dict[str, Any]
) -> T:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise LectError(f"the format of {source} {error}") from None
    return function(*arguments, **options)


def _listed(*endings: str) -> str:
    return f"only {', '.join(sorted(endings))} files" if endings else "no files"
