"""Builtin types, attributes, modules and functions for lect."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_builtin.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
