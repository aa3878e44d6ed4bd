"""Loading and saving programs, in the format that a file's ending names."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lect.context import IrContext
from lect.errors import LectError
from lect.ir.program import Program

_LFS_POINTER = b"version https://git-lfs."


@dataclass(frozen=True)
class Format:
    """How files that end in `ending`, such as `.mlir`, are read and written."""

    ending: str
    read: Callable[[Path, IrContext], Program] | None = None
    write: Callable[[Program, Path], None] | None = None


def load(path: str | os.PathLike[str], *, ctx: IrContext | None = None) -> Program:
    path, ctx = Path(path), ctx or IrContext.instance()
    readers = {ending: format.read for ending, format in ctx.formats.items() if format.read}
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
        if start == _LFS_POINTER:
            raise LectError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")
        if path.suffix.lower() not in readers:
            raise ctx.plugins.missing(f"cannot read {path}: the plugins read {_listed(*readers)}")
        return readers[path.suffix.lower()](path, ctx)
    except OSError as error:
        raise LectError(f"cannot read {error.filename or path}: {error.strerror}") from error


def save(program: Program, path: str | os.PathLike[str]) -> None:
    path, ctx = Path(path), program.ir_context
    writers = {ending: format.write for ending, format in ctx.formats.items() if format.write}
    if path.suffix.lower() not in writers:
        raise ctx.plugins.missing(f"cannot write {path}: the plugins write {_listed(*writers)}")
    try:
        writers[path.suffix.lower()](program, path)
    except OSError as error:
        raise LectError(f"cannot write {path}: {error.strerror}") from error


def _listed(*endings: str) -> str:
    return f"only {', '.join(sorted(endings))} files" if endings else "no files"
