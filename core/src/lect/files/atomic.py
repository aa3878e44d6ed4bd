"""Writes a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Draft:
    """`path` is where to write. `destination` may be changed to another name in its folder."""

    path: Path
    destination: Path


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, sync: bool = True) -> Iterator[Draft]:
    """Gives a draft: the file or folder written at its `path` is renamed if the block succeeds.

    As with `open`, a symbolic link is followed, a file keeps its permissions, and a device or a
    pipe is written directly. Without `sync`, a power cut can leave the name without the bytes.
    """
    path = Path(path)
    if path.is_char_device() or path.is_fifo():
        yield Draft(path, path)
        return
    path = Path(os.path.realpath(path))
    draft = Draft(path.parent / f".lect-{os.urandom(8).hex()}.tmp", path)
    try:
        yield draft
        if draft.path.is_file():
            if sync:
                with draft.path.open("r+b") as file:
                    os.fsync(file.fileno())
            if draft.destination.is_file():
                shutil.copymode(draft.destination, draft.path)
        os.replace(draft.path, draft.destination)
    except BaseException:
        if draft.path.is_dir():
            shutil.rmtree(draft.path)
        else:
            draft.path.unlink(missing_ok=True)
        raise
