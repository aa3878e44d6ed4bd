"""The hooks of the onnx plugin."""

from __future__ import annotations

from pathlib import Path

import lect

LECT_API = 1
LECT_REQUIRES = ["nn_ops"]


def _read(path: Path, ctx: lect.IrContext) -> lect.Program:
    from lect_onnx.files.reader import read_model
    from lect_onnx.importing.model import import_model

    return import_model(*read_model(path), ctx)


def _write(program: lect.Program, path: Path) -> None:
    from lect_onnx.exporting.writer import write

    write(program, path)


@lect.hookimpl
def lect_formats() -> list[lect.Format]:
    return [lect.Format(".onnx", read=_read, write=_write)]
