"""Trains a small torch model that holds two ops of lect, whose gradients lect derives.

It prints the loss beside that of the same model in plain torch. It needs torch and lect-torch.
"""

import numpy as np
import torch

import lect
import lect_kernel as kernel
from lect import Tensor
from lect_torch import custom_op


class Layers(lect.Dialect):
    name = "layers"


@Layers.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return x + np.sin(alpha * x) ** 2 / alpha


@Layers.op
def decay(a: Tensor, b: Tensor) -> Tensor:
    """h[t] = a[t] * h[t - 1] + b[t], for [time, batch, channels]."""
    return kernel.scan(a.shape, lambda h, *at: a[at] * h + b[at])


def decay_in_torch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    states = [b[0]]
    for t in range(1, len(a)):
        states.append(a[t] * states[-1] + b[t])
    return torch.stack(states)


WITH_LECT = custom_op(snake), custom_op(decay)
PLAIN = lambda x, alpha: x + torch.sin(alpha * x) ** 2 / alpha, decay_in_torch


def train(activation, recurrence, steps: int = 200) -> list[float]:
    """Learns to give the running mean of a signal's last four samples. Gives each step's loss."""
    torch.manual_seed(0)
    project, read = torch.nn.Linear(1, 32), torch.nn.Linear(16, 1)
    alpha = torch.nn.Parameter(torch.ones(16))
    optimizer = torch.optim.Adam([*project.parameters(), *read.parameters(), alpha], lr=0.02)
    losses = []
    for _ in range(steps):
        x = torch.randn(64, 8, 1)
        wanted = sum(torch.nn.functional.pad(x, (0, 0, 0, 0, k, -k)) for k in range(4)) / 4
        gate, value = project(x).chunk(2, dim=-1)
        loss = (read(recurrence(gate.sigmoid(), activation(value, alpha))) - wanted).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    for step, (ours, theirs) in enumerate(zip(train(*WITH_LECT), train(*PLAIN), strict=True)):
        if step % 20 == 0:
            print(f"step {step:3}: loss {ours:.5f}, and in plain torch {theirs:.5f}")
