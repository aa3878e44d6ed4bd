"""GGUF for lect: its block formats as a dialect, and its language models as programs."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_gguf.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
