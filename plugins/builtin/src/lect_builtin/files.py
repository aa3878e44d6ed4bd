"""`.mlir` files: a text, and beside it a safetensors file with its large constants."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import lect
from lect import LectError, Location
from lect_builtin.elements import Array
from lect_builtin.weights import map_weights, write_weights

FORMAT_VERSION = 1
HEADER = "lect.file"
"""The attribute of a saved module that has the versions, and the name and digest of the weights."""

_HEADER = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|//[^\n]*+|(?P<key>(?<![\w.$])lect\.file\s*=)')

# After any comments: an alias, a result, an op in the generic form, a module or a function.
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s++|//[^\n]*+)*+"
    rb'(?:[#!][\w.$-]++\s*+=|%[\w.$-]|"[\w.$]++"\s*+\(|(?:(?:builtin\.)?module|func\.func)[\s{@])'
)


def write(program: lect.Program, path: Path, generic: bool = True) -> None:
    """Saves a program. The text takes its place last, so that it never lacks its weights."""
    survey = lect.Printer(program, generic=generic, locations=True)
    body = survey.text(weights=False)
    arrays = {name: array for name, array in survey.resources.items() if array is not None}
    if len(arrays) != len(survey.resources):
        raise LectError(f"cannot write {path}: the program came from a text without its weights")
    try:  # The parser limits nesting and the length of sizes, which the builder does not.
        lect.parse(body, program.ir_context, True, resources=arrays)
    except LectError as error:
        raise LectError(f"cannot write {path}, since it would not load: {error.message}") from None
    header: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "dialects": {dialect.name: dialect.version for dialect in survey.dialects},
    }
    if path.is_symlink() and not path.is_char_device():  # The weights go beside the real file.
        path = Path(os.path.realpath(path))
    earlier = _earlier_weights(path, program.ir_context)
    if arrays:
        header["weights"], header["sha256"] = write_weights(arrays, path)
    labelled = program.clone()
    labelled.module.set_attribute(HEADER, header)
    text = labelled.to_text(generic=generic, locations=True, weights=False)
    with lect.files.atomic_write(path) as draft:
        draft.path.write_bytes(text.encode(errors="surrogateescape"))
    if earlier and earlier.name != header.get("weights"):
        _remove_if_unused(earlier)


def read(path: Path, ctx: lect.IrContext, allow_unregistered: bool = False) -> lect.Program:
    return _parse(path.read_bytes(), path, ctx, allow_unregistered)


def recognizes(content: bytes) -> bool:
    return _START.match(content) is not None


def read_bytes(
    content: bytes, ctx: lect.IrContext, allow_unregistered: bool = False
) -> lect.Program:
    return _parse(content, None, ctx, allow_unregistered)


def _parse(
    raw: bytes, path: Path | None, ctx: lect.IrContext, allow_unregistered: bool
) -> lect.Program:
    name = "<bytes>" if path is None else str(path)
    place = Location(name)
    if not raw.strip():
        raise LectError("the file is empty", place)
    header = _read_header(raw, name, ctx)
    if header is None:
        return lect.parse(raw, ctx, allow_unregistered, name)
    _check_versions(header, ctx, place, allow_unregistered)
    weights: dict[str, Array] = {}
    files: tuple[Path, ...] = ()
    if "weights" in header:
        if path is None:
            raise LectError("its weights are in a file beside it, so load it by its path", place)
        files = (_weights_path(header, path),)
        weights = map_weights(files[0], str(header.get("sha256")), place)
    program = lect.parse(raw, ctx, allow_unregistered, name, resources=weights)
    program.module.set_attribute(HEADER, None)
    program.source = replace(program.source, shows_locations=False, files=files)
    return program


def _read_header(raw: bytes, name: str, ctx: lect.IrContext) -> Mapping[str, Any] | None:
    """Finds the header without reading the ops, which a later format may write differently."""
    parser = lect.Parser(raw, ctx, name, allow_unregistered=True)
    if HEADER in parser.text:
        for found in _HEADER.finditer(parser.text):
            if found["key"]:
                parser.seek(found.end())
                header = parser.attribute().to_python()
                if not isinstance(header, dict):
                    raise parser.error(f"{HEADER} must be a dictionary", found.start())
                return header
    return None


def _check_versions(
    header: Mapping[str, Any], ctx: lect.IrContext, place: Location, allow_unregistered: bool
) -> None:
    version, dialects = header.get("format"), header.get("dialects", {})
    if type(version) is int and version > FORMAT_VERSION:
        raise LectError(
            f"the file has format version {version}, but this lect reads up to version "
            f"{FORMAT_VERSION}; install a newer one",
            place,
        )
    well_formed = isinstance(dialects, dict) and all(type(v) is int for v in dialects.values())
    if type(version) is not int or version < 1 or not well_formed:
        raise LectError(f"{HEADER} does not give the format version and each dialect's", place)
    for name, needed in dialects.items():
        try:
            installed = ctx.get_or_register_dialect(name).version
        except LectError as error:
            if allow_unregistered:
                continue
            message = f"the program needs the dialect {name!r}, which is not installed"
            raise LectError(message, place, [error.message, *error.notes]) from error.__cause__
        if needed > installed:
            raise LectError(
                f"the program needs version {needed} of the dialect {name!r}, "
                f"but version {installed} is installed",
                place,
            )


def _weights_path(header: Mapping[str, Any], path: Path) -> Path:
    name = header["weights"]
    if not isinstance(name, str) or not re.fullmatch(r"[^/\\\0]+\.safetensors", name):
        message = f"the weights must be a .safetensors file in the same folder, not {name!r}"
        raise LectError(message, Location(str(path)))
    # In a Hugging Face cache, the weights are a link beside the text's link.
    beside = path.with_name(name)
    return beside if beside.exists() or not path.is_symlink() else path.resolve().with_name(name)


def _earlier_weights(path: Path, ctx: lect.IrContext) -> Path | None:
    """The weights that an earlier save to `path` wrote."""
    with contextlib.suppress(OSError, LectError):
        header = _read_header(path.read_bytes(), str(path), ctx) if path.is_file() else None
        if header and "weights" in header:
            weights = _weights_path(header, path)
            return weights if weights.name.rsplit(".", 2)[0] == path.stem else None
    return None


def _remove_if_unused(weights: Path) -> None:
    """A copy of the earlier text may still name them."""
    digest = weights.suffixes[-2].encode()
    with contextlib.suppress(OSError):
        if not any(digest in text.read_bytes() for text in weights.parent.glob("*.mlir*")):
            weights.unlink()
