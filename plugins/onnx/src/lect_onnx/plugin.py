"""The hooks of the onnx plugin."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


def _read(path: Path, ctx: lect.IrContext, shapes: Any = None) -> lect.Program:
    from lect_kernel.targets import cached_program

    options = [repr(dict(shapes) if isinstance(shapes, Mapping) else shapes)]
    return cached_program(path, ctx, options, lambda: _convert(path, ctx, shapes))


def _convert(source: Path | bytes, ctx: lect.IrContext, shapes: Any = None) -> lect.Program:
    from lect_onnx.files.reader import read_model
    from lect_onnx.importing.model import import_model

    return import_model(*read_model(source), ctx, shapes)


def _recognizes(content: bytes) -> bool:
    """Writers put field 1, the IR version, first. That is one byte, and no field's tag is 0."""
    return len(content) > 2 and content[0] == 0x08 and content[1] < 0x80 and content[2] != 0


def _write(program: lect.Program, path: Path) -> None:
    from lect_onnx.exporting.writer import write

    write(program, path)


@lect.hookimpl
def lect_formats() -> list[lect.Format]:
    return [lect.Format(".onnx", _read, _write, recognizes=_recognizes, read_bytes=_convert)]


@lect.hookspec
def lect_onnx_converters() -> Mapping[Any, Callable[..., Any]]:  # type: ignore[empty-body]
    """Functions that build ops for a node, by `(domain, op)` or `(domain, op, first opset)`."""


@lect.hookimpl(specname="lect_onnx_converters")
def _own_converters() -> Mapping[Any, Callable[..., Any]]:
    from lect_onnx.importing.registry import own_converters

    return own_converters()
