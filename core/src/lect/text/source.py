"""What a text holds beside its ops: aliases, and the closing `{-# ... #-}` section."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lect.ir.uniqued import Uniqued
from lect.text.scanner import Scanner
from lect.text.spelling import OWN_RESOURCE, bare_or_quoted, quoted

Array: TypeAlias = np.ndarray[Any, Any]
Metadata: TypeAlias = dict[tuple[str, str, str], str | bool]
"""Values by section, group and key."""

_RESOURCES = "dialect_resources"
_OPENING = re.compile(r"^[ \t]*+\{-#", re.MULTILINE)
_ALIGNMENT = (64).to_bytes(4, "little")  # MLIR puts this in front of a resource's bytes.


@dataclass(frozen=True)
class Source:
    """Where a program came from, and what it needs in order to print as it was written."""

    aliases: Mapping[str, Uniqued] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)
    shows_locations: bool = False
    files: tuple[Path, ...] = ()
    """What `lect.load` read: the file that it was given, and those of the weights."""


def read_metadata(scanner: Scanner) -> tuple[Metadata, int]:
    """The closing section and where it starts. Ops refer to it, so it is read before them."""
    metadata: Metadata = {}
    opening = _OPENING.search(scanner.text) if "{-#" in scanner.text else None
    if opening is None:
        return metadata, len(scanner.text)

    def entry(*path: str) -> None:
        key = scanner.name()
        scanner.expect(":")
        if len(path) < 2:
            scanner.items("{", lambda: entry(*path, key), "}")
        elif scanner.at(("true", "false")):
            metadata[path[0], path[1], key] = scanner.name() == "true"
        else:
            metadata[path[0], path[1], key] = scanner.string()

    scanner.seek(opening.start())
    start = scanner.position
    scanner.items("{-#", entry, "#-}")
    if scanner.position < len(scanner.text):
        raise scanner.expected("the text to end")
    scanner.seek(0)
    return metadata, start


def resource_in(metadata: Metadata, group: str, name: str) -> Array | None:
    """The bytes of a resource. Raises a `ValueError` if they are not hexadecimal."""
    text = metadata.get((_RESOURCES, group, name))
    if text is None:
        return None
    if not isinstance(text, str) or not text.startswith("0x"):
        raise ValueError(name)
    return np.frombuffer(bytes.fromhex(text[2 + 2 * len(_ALIGNMENT) :]), np.uint8)


def foreign_metadata(metadata: Metadata) -> Metadata:
    """Leaves out the resources that lect named, which it prints anew from their attributes."""
    return {path: value for path, value in metadata.items() if not OWN_RESOURCE.fullmatch(path[2])}


def spell_metadata(metadata: Metadata, group: str, resources: Mapping[str, Array]) -> str:
    entries = metadata | {
        (_RESOURCES, group, name): f"0x{(_ALIGNMENT + array.tobytes()).hex().upper()}"
        for name, array in resources.items()
    }
    tree: dict[str, Any] = {}
    for (section, owner, key), value in entries.items():
        tree.setdefault(section, {}).setdefault(owner, {})[key] = value
    return f"\n{{-#\n{_spell_entries(tree, '  ')}\n#-}}\n" if tree else ""


def _spell_entries(tree: Mapping[str, Any], indent: str) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{\n{_spell_entries(value, indent + '  ')}\n{indent}}}"
        return quoted(value) if isinstance(value, str) else str(value).lower()

    return ",\n".join(f"{indent}{bare_or_quoted(k)}: {spell(v)}" for k, v in tree.items())
