"""The CUDA target of lect: CUDA C compiled by NVRTC, cuBLAS, CUDA graphs and device tensors."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_cuda.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
