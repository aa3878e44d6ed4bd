"""Writes files whole or not at all."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import click
import numpy as np

from lect import LectError
from lect.files import atomic_write

Array: TypeAlias = np.ndarray[Any, Any]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write a file or folder, which becomes `path` if the block succeeds."""
    try:
        with atomic_write(path) as draft:
            yield draft.path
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


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Refuses an output that is one of the files that the command reads, by any name."""
    if str(output) != "-" and output.is_file():
        for path in inputs:
            if path.exists() and output.samefile(path):
                raise click.UsageError(f"the output {output} would overwrite the input {path}")


def array_writer(path: Path, names: Collection[str]) -> Callable[[Mapping[str, Array], Path], None]:
    """What writes arrays of these names in the format that the ending of `path` names."""
    ending = path.suffix.lower()
    if ending not in _ARRAY_WRITERS:
        raise click.UsageError(f"the output must be a .npz, .npy or .safetensors file, not {path}")
    if ending == ".npy" and len(names) != 1:
        raise click.UsageError(f"a .npy file holds one array, and there are {len(names)}; use .npz")
    return _ARRAY_WRITERS[ending]


def _write_npz(arrays: Mapping[str, Array], path: Path) -> None:
    # np.savez takes the names as keywords, and so cannot save an array that is named "file".
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _write_npy(arrays: Mapping[str, Array], path: Path) -> None:
    (array,) = arrays.values()
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def _write_safetensors(arrays: Mapping[str, Array], path: Path) -> None:
    from lect.host import TensorMap

    TensorMap(arrays).save(path)


_ARRAY_WRITERS = {
    "": _write_npz,
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".safetensors": _write_safetensors,
}
