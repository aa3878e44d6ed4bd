"""Writes a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """A new, empty file, which is removed afterwards unless it was published."""
    path = folder / f".lect-{secrets.token_hex(8)}.tmp"
    try:
        path.touch(exist_ok=False)
        yield path
    finally:
        path.unlink(missing_ok=True)


def publish(scratch: Path, path: Path) -> None:
    with scratch.open("r+b") as file:
        os.fsync(file.fileno())  # Otherwise a power cut can leave the name without the bytes.
    if path.is_file():
        shutil.copymode(path, scratch)
    os.replace(scratch, path)
