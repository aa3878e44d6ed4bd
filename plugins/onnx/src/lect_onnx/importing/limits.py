"""How large the values of a model may be. docs/onnx.md states these limits."""

from __future__ import annotations

import math

from lect import LectError
from lect_onnx.importing.value import OnnxValue

_MOST_AXES = 64  # NumPy's own limit.
_ADDRESS_BITS = 48
_COMPUTED_BYTES = 2 << 30
_GROWTH = 64  # Weights of one bit may be widened to float64.


class Limits:
    """Refuses a value that no machine can hold, or that a small model inflates from constants."""

    def __init__(self) -> None:
        self._allowed = _COMPUTED_BYTES

    def admit(self, operand: OnnxValue) -> None:
        """Takes note of an input or a stored constant: the larger the model, the more it needs."""
        self._allowed += _GROWTH * _checked_bytes(operand)

    def check(self, operand: OnnxValue) -> None:
        size = _checked_bytes(operand)
        if operand.from_constants and size > self._allowed:
            raise LectError(
                f"it would make a constant of shape {list(operand.shape)}, which takes "
                f"{size / 2**30:,.1f} GiB; the limit for this model is "
                f"{self._allowed / 2**30:,.1f} GiB"
            )


def _checked_bytes(operand: OnnxValue) -> int:
    """The bytes of a value, where a size that varies counts as one."""
    if operand.ndim > _MOST_AXES:
        raise LectError(f"a tensor may have {_MOST_AXES} axes, not {operand.ndim}")
    fixed = [size for size in operand.shape if isinstance(size, int)]
    # An empty tensor still has strides, so its other sizes count.
    size = math.prod(filter(None, fixed)) * operand.element.dtype.itemsize
    if size >> _ADDRESS_BITS:
        raise LectError(
            f"the shape {list(operand.shape)} overflows: a tensor must take less than "
            f"2^{_ADDRESS_BITS} bytes"
        )
    return size if all(fixed) else 0
