"""lect as a backend of `torch.compile`. torch finds it by the name "lect", with no import."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_torch.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
