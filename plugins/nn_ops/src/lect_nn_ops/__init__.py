"""The `nn` dialect of lect: tensor operators and their kernels."""

from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_nn_ops.exports import *  # noqa: F403
else:
    __getattr__, __dir__ = lect.lazy_exports(__name__)
