"""An audio dialect for lect."""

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
