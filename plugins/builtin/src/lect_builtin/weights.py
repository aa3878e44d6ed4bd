"""The safetensors file that holds the large constants of a saved program."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import lect
from lect import LectError, Location
from lect_builtin.elements import Array


def write_weights(arrays: Mapping[str, Array], text: Path) -> tuple[str, str]:
    """Writes the file that goes with `text`, and gives its name and its digest."""
    import safetensors.numpy

    storable = {name: _storable(array) for name, array in arrays.items()}
    with lect.files.atomic_write(text.with_suffix(".unnamed.safetensors")) as draft:
        draft.path.touch()
        mode = draft.path.stat().st_mode  # safetensors replaces the file with a private one.
        try:
            safetensors.numpy.save_file(storable, draft.path)
        except safetensors.SafetensorError as error:
            raise LectError(f"cannot write the weights of {text}: {error}") from None
        draft.path.chmod(mode)
        with draft.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        name = f"{text.stem}.{digest[:16]}.safetensors"
        draft.destination = text.with_name(name)
    return name, digest


def _storable(array: Array) -> Array:
    """The same bytes in a dtype that every release of safetensors has."""
    if array.dtype.kind == "c":
        return array[..., np.newaxis].view(array.real.dtype)
    if array.dtype.names:
        return array[..., np.newaxis].view(np.uint8)
    if array.dtype.isbuiltin == 1 or array.dtype.name == "bfloat16":
        return array
    return array.view(f"u{array.itemsize}")


def map_weights(path: Path, digest: str, text: Location) -> dict[str, Array]:
    """The bytes of each tensor, mapped into memory. The file must have the digest given."""
    try:
        mapped = lect.files.map_file(path)
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs."):
                message = f"the weights in {path.name} are a Git LFS pointer; run `git lfs pull`"
                raise LectError(message, text)
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                message = f"the weights in {path.name} are damaged, or do not belong to this text"
                raise LectError(message, text)
        # The library copies every tensor that it reads, so the offsets are taken from the header.
        start = 8 + int.from_bytes(mapped[:8], "little")
        entries = json.loads(bytes(mapped[8:start]))
        data = np.frombuffer(mapped, np.uint8)[start:]
        entries.pop("__metadata__", None)
        return {name: data[slice(*entry["data_offsets"])] for name, entry in entries.items()}
    except OSError as error:
        raise LectError(f"cannot read its weights, {path}: {error.strerror}", text) from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise LectError(f"its weights, {path}, are not a safetensors file", text) from None
