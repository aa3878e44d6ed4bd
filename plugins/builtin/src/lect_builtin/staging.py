"""The two-step form of `lect.files.atomic_write`, which release 0.1.0 made public."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lect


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
    """Moves a file into place. New code uses `lect.files.atomic_write`."""
    with lect.files.atomic_write(path) as draft:
        shutil.move(scratch, draft.path)
