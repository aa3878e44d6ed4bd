"""ONNX import and export for lect."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_onnx.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
