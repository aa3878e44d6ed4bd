"""Reverse-mode automatic differentiation, as a transformation from IR to IR."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_autodiff.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
