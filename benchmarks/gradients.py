"""Forward and backward under torch's autograd: an op of lect, beside eager mode and Inductor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from recurrences import selective_scan
from timing import Row, race

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_torch import custom_op


class Layers(lect.Dialect):
    name = "layers"


@Layers.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return x + np.sin(alpha * x) ** 2 / alpha


@Layers.op
def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin


@Layers.op
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return nn.rms_norm(x, weight, eps=1e-5)


def rotary_in_torch(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


def selective_scan_in_torch(x, dt, a, b, c, skip):
    h, ys = torch.zeros_like(a), []
    for x_t, dt_t, b_t, c_t in zip(x.unsqueeze(2), dt.unsqueeze(2), b, c, strict=True):
        h = torch.exp(dt_t * a) * h + dt_t * x_t * b_t
        ys.append((h * c_t).sum(1))
    return torch.stack(ys) + skip * x


def uniform(*shape: int, low: float = -1, high: float = 1, trained: bool = True) -> torch.Tensor:
    return torch.empty(shape).uniform_(low, high).requires_grad_(trained)


def compare(work: str, op: Callable, plain: Callable, *inputs: torch.Tensor) -> Iterator[Row]:
    trained, cotangent = [x for x in inputs if x.requires_grad], torch.randn_like(inputs[0])

    def step(function: Callable) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(function(*inputs), trained, cotangent)

    variants = {"lect": custom_op(op), "torch eager": plain, "Inductor": torch.compile(plain)}
    torch.testing.assert_close(step(variants["lect"]), step(plain), rtol=1e-3, atol=1e-3)
    times = race({name: partial(step, function) for name, function in variants.items()}, 3)
    for peer in "torch eager", "Inductor":
        yield Row(work, peer, times["lect"], times[peer])


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield from compare(
        "snake, 4x128x2048",
        snake,
        lambda x, alpha: x + torch.sin(alpha * x) ** 2 / alpha,
        uniform(4, 128, 2048),
        uniform(128, 1, low=0.5),
    )
    tables = [uniform(512, 64, trained=False) for _ in range(2)]
    yield from compare(
        "rotary, 2x16x512x64", rotary, rotary_in_torch, uniform(2, 16, 512, 64), *tables
    )
    yield from compare(
        "RMS norm, 1024x1024",
        rms_norm,
        lambda x, weight: torch.rms_norm(x, weight.shape, weight, 1e-5),
        uniform(1024, 1024),
        uniform(1024),
    )
    steps, channels, states = 32, 768, 16  # Inductor unrolls the steps, and more take it minutes.
    yield from compare(
        f"selective scan, {steps} steps of {channels}x{states}",
        Layers.op(selective_scan),
        selective_scan_in_torch,
        uniform(steps, channels),
        uniform(steps, channels, low=0.001, high=0.1),
        uniform(channels, states, low=-16, high=-1),
        *[uniform(steps, states) for _ in range(2)],
        uniform(channels),
    )


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
