"""An exponential that is never subnormal, since Intel's processors are very slow on those."""

from __future__ import annotations

import math

import numpy as np

import lect
from lect import Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.ops import activations
from lect_nn_ops.ops.elementwise import elementwise

_MARGIN = 26  # In bits. It keeps the products of the smallest results with ordinary numbers normal.


def exp_or_zero(x: Scalar) -> Scalar:
    least = (np.finfo(x.element.carrier.dtype).minexp + _MARGIN) * math.log(2)
    return kx.where(x < least, 0, np.exp(kx.where(x < least, least, x)))


@lect.traced
def _each(x: Tensor) -> Tensor:
    return elementwise(exp_or_zero, x, dtype=x.element_type)


KERNELS = [lect.Kernel(activations.exp_or_zero, _each)]
