"""Fourier transforms. The last axis holds a real part and, if it has two, an imaginary one."""

from __future__ import annotations

import lect
from lect import LectError, ShapedType, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather, iota
from lect_nn_ops.shapes import common_element, normalize_axis, replaced


@NnDialect.op(traits=[lect.Pure])
def dft(
    x: Tensor, *, length: Size, axis: int = -2, inverse: bool = False, onesided: bool = False
) -> ShapedType:
    """The discrete Fourier transform of `length` points along `axis`, cut or padded with zeros.

    `onesided` gives the first half of the spectrum or, if `inverse`, takes it and gives reals.
    It has only a NumPy kernel.
    """
    element, axis = common_element(x, kinds="f"), normalize_axis(axis, x.ndim)
    if axis == x.ndim - 1:
        raise LectError("the last axis holds the real and imaginary parts; transform another")
    for room in (x.shape[-1] - 1, 2 - x.shape[-1]):
        lect.require(room, f"the last axis must have one part or two, not {x.shape[-1]}")
    lect.require(length - 1, "needs at least one point")
    points = length // 2 + 1 if onesided and not inverse else length
    shape = (*replaced(x.shape[:-1], axis, points), 1 if onesided and inverse else 2)
    return x.ir_context.foundation.tensor_type(shape, element)


@NnDialect.op
def stft(
    x: Tensor, window: Tensor | None = None, *, length: Size, step: Size, onesided: bool = True
) -> Tensor:
    """`dft` of each frame of x [batch, time, parts], giving [batch, frames, bins, 2]."""
    if x.ndim != 3:
        raise LectError(f"needs a signal of [batch, time, parts], not {x.type}")
    lect.require(step - 1, "the step must be positive")
    lect.require(x.shape[1] - length, "the signal is shorter than a frame")
    starts = iota(count=(x.shape[1] - length) // step + 1) * step
    frames = gather(x, starts[:, None] + iota(count=length), axis=1)
    if window is not None:
        common_element(x, window)
        lect.require_equal(window.size, length, "the window must be as long as a frame")
        frames = frames * window.reshape(length, 1)
    return dft(frames, length=length, onesided=onesided)
