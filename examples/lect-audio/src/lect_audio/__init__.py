"""An audio dialect for lect."""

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


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [Audio]
