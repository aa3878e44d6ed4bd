"""The kernel of the Fourier transform."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect_nn_ops.ops import signal


def _dft(x: Any, *, length: int, axis: int, inverse: bool, onesided: bool) -> Any:
    axis %= x.ndim
    wide = np.ascontiguousarray(x, np.promote_types(x.dtype, np.float32))
    is_real = x.shape[-1] == 1
    points = (wide if is_real else wide.view(np.promote_types(wide.dtype, np.complex64)))[..., 0]
    if inverse and onesided:
        return np.fft.irfft(points, length, axis)[..., None].astype(x.dtype)
    if inverse:
        result = np.fft.ifft(points, length, axis)
    elif onesided and is_real:
        result = np.fft.rfft(points, length, axis)
    else:
        result = np.fft.fft(points, length, axis)
        if onesided:
            result = result.take(range(length // 2 + 1), axis)
    return np.stack([result.real, result.imag], axis=-1).astype(x.dtype)


KERNELS = [lect.Kernel(signal.dft, _dft)]
