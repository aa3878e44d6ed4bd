"""The kernel language of lect: say what one element is, and each target makes it fast.

Loop kernels are in `lect_kernel.loops`, and what a target needs in `lect_kernel.targets`.
"""

from typing import TYPE_CHECKING

import lect
from lect_kernel.target import KernelTarget as KernelTarget  # For plugins' entry modules.

if TYPE_CHECKING:
    from lect_kernel.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
