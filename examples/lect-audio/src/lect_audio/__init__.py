"""An audio dialect for lect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Tensor

LECT_API = 1
LECT_REQUIRES = ["nn_ops"]


class Audio(lect.Dialect):
    name = "audio"


@Audio.type
class Pcm(lect.Type):
    """A stream of samples. `Pcm.get(ctx, 24)` prints as `!audio.pcm<24>`."""

    bits: int


@Audio.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    """Periodic activation, made of other ops."""
    return x + np.sin(alpha * x) ** 2 / alpha


@Audio.op
def frame_energy(x: Tensor, *, width: int) -> Tensor:
    """Energy of each frame, as a formula for one element."""
    frames = x.shape[0] // width
    return kernel.compute((frames,), lambda i: kernel.sum(width, lambda k: x[i * width + k] ** 2))


@Audio.op
def biquad(
    x: Tensor, delays: Tensor, *, b: Sequence[float], a: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Filters [samples, channels] by the transfer function b / a, in transposed direct form II.

    `delays`, of [2, channels], is what earlier samples left. It also gives those for later ones.
    """
    if len(b) != 3 or len(a) != 3 or a[0] == 0:
        raise lect.LectError("b and a must have three coefficients each, and a[0] must not be 0")
    b0, b1, b2, _, a1, a2 = (value / a[0] for value in (*b, *a))

    def step(carried: Any, t: kernel.Scalar, c: kernel.Scalar) -> Any:
        _, near, far = carried
        y = b0 * x[t, c] + near
        return y, b1 * x[t, c] + far - a1 * y, b2 * x[t, c] - a2 * y

    y, near, far = kernel.scan(x.shape, step, initial=(0, delays[0], delays[1]), dtype=x.dtype)

    def left(k: kernel.Scalar, c: kernel.Scalar) -> Any:
        last = kernel.scalar(x.shape[0] - 1)
        return np.where(last < 0, delays[k, c], np.where(k == 0, near[last, c], far[last, c]))

    return y, kernel.compute((2, x.shape[1]), left)


def stream_filter(b: Sequence[float], a: Sequence[float], channels: int) -> lect.Executable:
    """A biquad for blocks "x" of any length. Each of its sessions filters one stream."""

    def block(x: Tensor, delays: Tensor) -> dict[str, Tensor]:
        return dict(zip(("y", "next_delays"), biquad(x, delays, b=b, a=a), strict=True))

    tensor_type = lect.IrContext.instance().foundation.tensor_type
    types = [tensor_type([length, channels], np.float32) for length in ("samples", 2)]
    return lect.compile(lect.trace(block, *types), state={"delays": "next_delays"})


@Audio.rewrite(lambda x, a: x + np.sin(a * x) ** 2 / a)
def find_snake(x: Tensor, a: Tensor) -> Tensor | None:
    return snake(x, a)


@Audio.rewrite(lambda x, a, r: x + r * np.sin(a * x) ** 2)
def find_folded_snake(x: Tensor, a: np.ndarray, r: np.ndarray) -> Tensor | None:
    """Exporters fold `1 / a` into a constant of its own, as in the Kokoro speech model."""
    is_reciprocal = a.all() and np.array_equal(r, 1 / a)
    return snake(x, a) if is_reciprocal else None


def exported_atan2(y: Tensor, x: Tensor) -> Any:
    """How PyTorch spells `atan2` in ONNX, which lacks it. Where y is 0 and x < 0, it gives -pi."""
    angle = np.arctan(y / x)
    return np.where(x < 0, np.where(y > 0, angle + np.pi, angle - np.pi), angle)


@Audio.rewrite(exported_atan2, phase="restore-atan2")
def restore_atan2(y: Tensor, x: Tensor) -> Any:
    """Gives +pi there, as the model saw in training. That is a change, so it must be asked for."""
    return np.arctan2(y, x)


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [Audio]
