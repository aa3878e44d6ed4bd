"""A batch norm of a convolution is a convolution with other weights."""

from __future__ import annotations

import numpy as np

from lect import Operation, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.convolution import conv
from lect_nn_ops.ops.normalization import batch_norm
from lect_nn_ops.rewrites.operands import private_producer, rebuilt

_LARGEST_FACTOR = 1e10  # Sums that are scaled by more, or by less than its inverse, may not fit.


@NnDialect.rewrite(batch_norm, phase="optimize")
def fold_batch_norm(op: Operation) -> Tensor | None:
    """Narrow floats are left alone: they would lose too much by rounding once more."""
    convolution, element = private_producer(op.operands[0], conv), op.result.type.element_type
    attributes = batch_norm.keywords(op)
    if convolution is None or attributes["layout"] != "NCHW" or element.carrier is not element:
        return None
    x, w, *given_bias = convolution.operands
    vectors = [value.constant for value in (*op.operands[1:], *given_bias)]
    if w.constant is None or any(vector is None for vector in vectors):
        return None
    scale, shift, mean, variance, *bias = (np.asarray(v, np.float64) for v in vectors)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attributes["eps"])
        offset = ((sum(bias) - mean) * factor + shift).astype(element.dtype)
    is_ordinary = (abs(factor) < _LARGEST_FACTOR) & (abs(factor) * _LARGEST_FACTOR > 1)
    if not np.all(is_ordinary & np.isfinite(offset)):
        return None
    largest = float(max(w.constant.max(initial=0), -w.constant.min(initial=0)))
    if not largest * float(abs(factor).max(initial=0)) < float(np.finfo(element.dtype).max) / 2:
        return None
    by_filter = factor.astype(element.dtype).reshape(-1, *[1] * (len(w.type.shape) - 1))
    return rebuilt(convolution, [x, Tensor(w) * by_filter, offset])
