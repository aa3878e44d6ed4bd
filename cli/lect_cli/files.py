"""Reads arrays, and writes files whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias

import click
import numpy as np

from lect import LectError

Array: TypeAlias = np.ndarray[Any, Any]

_PICKLE = b"\x80"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write a file or folder, which becomes `path` if the block succeeds."""
    try:
        if path.is_char_device() or path.is_fifo():
            yield path
            return
        final = path.resolve()
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".lect-") as scratch:
            yield (draft := Path(scratch, final.name))
            if final.is_file():
                shutil.copymode(final, draft)
            os.replace(draft, final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LectError(f"cannot write {path}: {error.strerror}") from error


def write_text(text: str, path: Path | None) -> None:
    """Writes UTF-8 to a file, or to standard output for None and `-`."""
    if path is None or str(path) == "-":
        click.echo(text.encode(), nl=False)
        return
    with replacing(path) as draft:
        draft.write_bytes(text.encode())


def write_arrays(arrays: Mapping[str, Array], path: Path) -> None:
    # np.savez takes the names as keywords, and so cannot save an array that is named "file".
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_array(path: Path) -> Array:
    """Maps a .npy file, so that a header which claims more than the file holds costs nothing."""
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    pickled = LectError(f"{path} holds pickled data, which could run code; only numbers are read")
    if start.startswith(_PICKLE):
        raise pickled
    if start != np.lib.format.MAGIC_PREFIX:
        raise LectError(f"{path} is {'not a .npy file' if start else 'empty'}")
    try:
        with np.errstate(over="ignore"):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        if "Python objects" in str(error):
            raise pickled from None
        raise LectError(f"{path} is truncated or damaged: {error}") from None
