"""The kernel of the determinant."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect_nn_ops.ops.determinant import det


def _det(x: Any) -> Any:
    return np.linalg.det(x.astype(np.float64)).astype(x.dtype)


KERNELS = [lect.Kernel(det, _det)]
