"""The determinant, which has only a NumPy kernel."""

from __future__ import annotations

import lect
from lect import ShapedType, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, require_rank


@NnDialect.op(traits=[lect.Pure])
def det(x: Tensor) -> ShapedType:
    """The determinant of each matrix in the last two axes."""
    common_element(x, kinds="f")
    require_rank(x, 2)
    lect.require_equal(x.shape[-2], x.shape[-1], f"needs square matrices, not {list(x.shape)}")
    return x.type.with_shape(x.shape[:-2])
