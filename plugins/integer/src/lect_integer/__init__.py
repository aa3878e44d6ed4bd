"""The `integer` dialect of lect: integers of any width, and quantisation."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_integer.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
