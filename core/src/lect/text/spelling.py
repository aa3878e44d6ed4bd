"""How strings, names, locations and dictionaries are written."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lect.ir.types import Attribute
from lect.ir.uniqued import BARE_NAME, Uniqued
from lect.location import ForeignLocation, FusedLocation, Location

OWN_RESOURCE = re.compile(r"lect_[0-9]+")


def quoted(text: str) -> str:
    """`text` in double quotes, with escapes."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return f'"{"".join(map(_escaped, text))}"'


def _escaped(character: str) -> str:
    if character.isprintable() and character not in '"\\':
        return character
    stands_for_a_byte = "\udc80" <= character <= "\udcff"
    raw = character.encode(errors="surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\{byte:02X}" for byte in raw)


def bare_or_quoted(name: str) -> str:
    """`name` as a bare word if it can be one, and otherwise as a string."""
    return name if BARE_NAME.fullmatch(name) else quoted(name)


def spell_dictionary(entries: Mapping[str, Attribute]) -> str:
    """`{a = 1, b}`, in the order of the names, as MLIR keeps them."""
    spelled = []
    for name in sorted(entries):
        key, value = bare_or_quoted(name), repr(entries[name])
        spelled.append(key if value == "unit" else f"{key} = {value}")
    return f"{{{', '.join(spelled)}}}"


def spell_location(location: Location) -> str:
    """What goes inside `loc(...)`."""
    if isinstance(location, ForeignLocation):
        return location.text
    if isinstance(location, FusedLocation):
        return f"fused[{', '.join(map(spell_location, location.parts))}]"
    place = f"{quoted(location.file)}:{location.line}:{location.column}" if location.file else ""
    if location.name:
        return f"{quoted(location.name)}({place})" if place else quoted(location.name)
    return place or "unknown"


class Spellings(dict[Uniqued, str]):
    """How each type and attribute is written within one text, where some have aliases.

    It notes the `dialects` that the text needs, and the `resources` that it refers to by name.
    """

    def __init__(self, foreign_resources: Collection[str] = ()) -> None:
        self.dialects: set[str] = set()
        self.resources: dict[str, np.ndarray[Any, Any] | None] = {}
        self._foreign_resources = foreign_resources
        self._names: dict[object, str] = {}

    def __missing__(self, item: Uniqued) -> str:
        self.dialects.add(item.dialect_class.name)
        text = self[item] = item.spelling()
        return text

    def resource_name(self, array: np.ndarray[Any, Any] | None, name: str) -> str:
        is_foreign = name and not OWN_RESOURCE.fullmatch(name)
        if is_foreign and (array is None or name in self._foreign_resources):
            return name
        # Tied weights are written once.
        key = name if array is None else (array.ctypes.data, array.dtype, array.nbytes)
        own = self._names.setdefault(key, f"lect_{len(self._names)}")
        self.resources.setdefault(own, array)
        return own
