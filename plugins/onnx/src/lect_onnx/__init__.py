"""ONNX import and export for lect."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import lect
from lect_onnx.errors import UnsupportedError

if TYPE_CHECKING:
    import onnx

__all__ = ["UnsupportedError", "from_model"]


def from_model(
    model: onnx.ModelProto,
    *,
    folder: str | os.PathLike[str] | None = None,
    ctx: lect.IrContext | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
) -> lect.Program:
    """The program for a model in memory. `folder` is where its external data lies, if any.

    `shapes` pins the inputs' sizes, as for `lect.load`.
    """
    from lect_onnx.files.external import ExternalData
    from lect_onnx.importing.model import import_model

    data = ExternalData(None if folder is None else Path(folder))
    return import_model(model, data, ctx or lect.IrContext.instance(), shapes)
