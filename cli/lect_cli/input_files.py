"""Reads the files of `--input`, and finds the inputs that their arrays are for."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import click
import numpy as np

from lect import InputError, LectError
from lect_cli.files import Array

Files = Sequence[str]

_PICKLE, _ZIP = b"\x80", b"PK"


def read_inputs(files: Files, names: Sequence[str]) -> dict[str, Array]:
    """A name and a path may both hold `=`, so the model's names tell where one ends."""
    found: dict[str, Array] = {}
    for item in files:
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in item and not Path(item).exists():
            unknown, known = item.partition("=")[0], ", ".join(names) or "none"
            raise InputError(f"there is no input {unknown!r}; the inputs are {known}")
        path = Path(item if name is None else item.removeprefix(f"{name}="))
        for key, array in _assigned(_read(path), name, path, names).items():
            if found.setdefault(key, array) is not array:
                raise click.UsageError(f"the input {key!r} is given twice")
    return found


def input_paths(files: Files) -> list[Path]:
    """Every path that the items may mean."""
    return [Path(item[cut.end() :]) for item in files for cut in re.finditer("^|=", item)]


def _assigned(
    arrays: Mapping[str, Array], name: str | None, path: Path, names: Sequence[str]
) -> Mapping[str, Array]:
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            raise InputError(f"{path} has no array {name!r}; it has {', '.join(arrays) or 'none'}")
        return {name: arrays.get(name, next(iter(arrays.values())))}
    if len(arrays) != 1 or arrays.keys() <= set(names):
        return arrays
    numbered = re.fullmatch(r"input_(\d{1,9})", path.stem)
    position = int(numbered[1]) if numbered else 0 if len(names) == 1 else len(names)
    if position >= len(names):
        raise click.UsageError(f"say which input {path} is for, as in --input NAME={path}")
    return {names[position]: next(iter(arrays.values()))}


def _read(path: Path) -> dict[str, Array]:
    """By name. That of a .npy file's array is empty."""
    with path.open("rb") as file:
        if file.read(len(_ZIP)) == _ZIP:
            return _read_npz(path)
    return _read_tensor_proto(path) if path.suffix.lower() == ".pb" else {"": _read_npy(path)}


def _read_npz(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise LectError(f"cannot read {path}: {error}") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise LectError(f"{path} is not a .npz file; save a torch tensor with numpy.save")
    return arrays


def _read_tensor_proto(path: Path) -> dict[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return {tensor.name: onnx.numpy_helper.to_array(tensor)}
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise LectError(f"{path} does not hold an ONNX tensor: {error}") from None


def _read_npy(path: Path) -> Array:
    """Maps a .npy file, so that a header which claims more than the file holds costs nothing."""
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    pickled = LectError(f"{path} holds pickled data, which could run code; only numbers are read")
    if start.startswith(_PICKLE):
        raise pickled
    if start != np.lib.format.MAGIC_PREFIX:
        raise LectError(f"{path} is {'not a .npy file, or a whole .npz' if start else 'empty'}")
    try:
        with np.errstate(over="ignore"):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        if "Python objects" in str(error):
            raise pickled from None
        raise LectError(f"{path} is truncated or damaged: {error}") from None
