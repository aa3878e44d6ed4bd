"""Reads a pipeline from text, with MLIR's syntax for options: `cse,quantize{bits=4 group=32}`."""

from __future__ import annotations

import collections.abc
import inspect
import re
import typing
from collections.abc import Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal

from lect.errors import LectError, suggestion
from lect.ir.context import IrContext
from lect.passes.base import Pass, required_options
from lect.passes.standard import available_passes

_QUOTED = r""""[^"]*"|'[^']*'"""
_PASS = re.compile(rf"\s*([\w.-]+)\s*(?:\{{((?:{_QUOTED}|[^{{}}\"'])*)\}})?\s*(?:,|\Z)")
_OPTION = re.compile(rf"\s*([\w-]+)(?:=((?:{_QUOTED}|[^\s\"'])*))?(?:\s+|\Z)")
_ITEM = re.compile(rf"(?:{_QUOTED}|[^,])+")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def parse_pipeline(text: str, ctx: IrContext) -> list[Pass]:
    known, passes = available_passes(ctx), []
    for name, options in _scan(_PASS, text, "pipeline"):
        if name not in known:
            raise ctx.plugins.unknown("pass", name, known)
        passes.append(_configured(known[name], options or ""))
    return passes


def _scan(pattern: re.Pattern[str], text: str, what: str) -> Iterator[tuple[Any, ...]]:
    text, at = text.strip(), 0
    while at < len(text):
        found = pattern.match(text, at)
        if found is None:
            raise LectError(f"cannot read the {what} from here on: {text[at:].strip():.60}")
        yield found.groups()
        at = found.end()


def _configured(cls: type[Pass], text: str) -> Pass:
    fields = inspect.signature(cls).parameters
    hints = typing.get_type_hints(cls) if text else {}
    options: dict[str, Any] = {}
    for key, value in _scan(_OPTION, text, f"options of {cls.name}"):
        name = key.replace("-", "_")
        if name not in fields:
            hint = suggestion(name, fields) or f"; it has {', '.join(fields) or 'none'}"
            raise LectError(f"the pass {cls.name} has no option {key!r}{hint}")
        if name in options:
            raise LectError(f"the option {key!r} of {cls.name} is given twice")
        try:
            options[name] = _read(value, hints[name])
        except (ValueError, KeyError):
            wanted = hints[name].__name__ if type(hints[name]) is type else hints[name]
            raise LectError(
                f"the option {key!r} of {cls.name} must be {wanted}, not {value or ''!r}"
            ) from None
    for name in required_options(cls):
        if name not in options:
            raise LectError(f"the pass {cls.name} needs the option {name!r}")
    try:
        return cls(**options)
    except ValueError as error:
        raise LectError(f"the pass {cls.name} refuses its options: {error}") from error


def _read(text: str | None, hint: Any) -> Any:
    """The value of an option. `text` is None for a bare flag."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        for option in sorted(arguments, key=lambda option: option is not NoneType):
            try:
                return _read(text, option)
            except (ValueError, KeyError):
                continue
        raise ValueError(text)
    if hint is bool:
        return text is None or _BOOLEANS[text.lower()]
    if text is None:
        raise ValueError(text)
    if origin in (tuple, list, collections.abc.Sequence):
        items = [_read(item, arguments[0]) for item in _ITEM.findall(text)]
        return items if origin is list else tuple(items)
    if re.fullmatch(_QUOTED, text):
        text = text[1:-1]
    if hint is NoneType:
        return {"none": None}[text.lower()]
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[text]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return {member.name.lower(): member for member in hint}[text.lower()]
    return hint(text)
