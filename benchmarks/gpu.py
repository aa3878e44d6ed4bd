"""The CUDA target beside PyTorch eager and `torch.compile`. Needs a GPU, and torch built for it.

    python benchmarks/gpu.py [FIGURES.json]

The aims: memory-bound work at 0.85x of a copy of as many bytes, and the encoder at 1.5x of eager.
All work on the same device tensors, in float32 without TF32, and allocate their results.
This file cannot be named `cuda.py`, which would hide NVIDIA's package of that name.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import Row, race

import lect
import lect_nn_ops as nn
from lect.testing import assert_relative_error, random_tensor

F = torch.nn.functional
DEVICE = "cuda"
CALLS = 20  # Between two waits, so that the GPU's queue stays full.
ELEMENTS = 1 << 26  # Far more than any GPU's cache holds.
LAYERS, WIDTH, HEADS = 6, 384, 12
SENTENCES = [(1, 128), (32, 128)]


def on_gpu(shape: Sequence[int], dtype: str = "float32", seed: int = 0) -> torch.Tensor:
    return torch.from_numpy(random_tensor(shape, dtype, seed=seed)).to(DEVICE)


def compare(
    work: str, ours: Callable[..., Any], theirs: Callable[..., Any], *inputs: Any, copy: bool = True
) -> Iterator[Row]:
    functions = {
        "lect": lect.jit(ours, target="cuda"),
        "PyTorch eager": theirs,
        "torch.compile": torch.compile(theirs, dynamic=False),
    }
    expected = theirs(*inputs)
    actual = torch.from_dlpack(functions["lect"](*inputs))
    assert_relative_error(actual.cpu().numpy(), expected.cpu().numpy(), 1e-4)
    if copy:  # It reads half as many bytes as the work moves, and writes the other half.
        moved = sum(tensor.nbytes for tensor in (*inputs, expected))
        source = torch.empty(moved // 2, dtype=torch.uint8, device=DEVICE)
        functions["a copy"] = lambda *_: source.clone()

    def burst(function: Callable[..., Any]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(CALLS):
                function(*inputs)
            torch.cuda.synchronize()

        return run

    times = race({name: burst(function) for name, function in functions.items()})
    own = times.pop("lect")
    for peer, seconds in times.items():
        yield Row(work, peer, own / CALLS, seconds / CALLS)


def select() -> Iterator[Row]:
    inputs = on_gpu([ELEMENTS], "bool"), on_gpu([ELEMENTS]), on_gpu([ELEMENTS], seed=1)
    yield from compare("select", nn.select, lambda c, a, b: torch.where(c, a, b), *inputs)


def channel_shuffle(groups: int, members: int, dtype: str) -> Iterator[Row]:
    yield from compare(
        f"channel shuffle of {groups} x {members} {dtype}",
        lambda x: nn.channel_shuffle(x, groups=groups, axis=-1),
        lambda x: x.view(-1, groups, members).mT.reshape(x.shape),
        on_gpu([ELEMENTS // (groups * members), groups * members], dtype),
    )


def normalizations(width: int) -> Iterator[Row]:
    x, scale, bias = on_gpu([ELEMENTS // width, width]), on_gpu([width]), on_gpu([width], seed=1)
    yield from compare(
        f"scale, bias and softmax over {width}",
        lambda x, bias: nn.softmax(x * 0.125 + bias),
        lambda x, bias: torch.softmax(x * 0.125 + bias, -1),
        *(x, bias),
    )
    yield from compare(
        f"residual and layer norm over {width}",
        lambda x, y, scale, bias: nn.layer_norm(x + y, scale, bias),
        lambda x, y, scale, bias: F.layer_norm(x + y, [width], scale, bias),
        *(x, on_gpu(x.shape, seed=2), scale, bias),
    )


def encoder(batch: int, length: int) -> Iterator[Row]:
    """One definition serves both, given each library's own layers and weights."""
    shapes = [*[(WIDTH, WIDTH)] * 4, (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)] * LAYERS
    random = np.random.default_rng(0)
    weights = [
        (random_tensor(shape, seed=random) / shape[1] ** 0.5, random_tensor(shape[0], seed=random))
        for shape in shapes
    ]

    def model(weights: Any, linear: Any, attention: Any, gelu: Any, norm: Any) -> Any:
        def run(x: Any) -> Any:
            for at in range(0, len(weights), 6):
                *projections, merge, up, down = weights[at : at + 6]
                heads = [linear(x, *p).reshape(batch, length, HEADS, -1) for p in projections]
                attended = attention(*[head.swapaxes(1, 2) for head in heads]).swapaxes(1, 2)
                x = norm(x + linear(attended.reshape(x.shape), *merge))
                x = norm(x + linear(gelu(linear(x, *up)), *down))
            return x

        return run

    ours = model(
        weights,
        lambda x, w, b: x @ w.T + b,
        lambda *heads: nn.attention(*heads, scale=(WIDTH // HEADS) ** -0.5),
        nn.gelu,
        nn.layer_norm,
    )
    theirs = model(
        [[torch.from_numpy(array).to(DEVICE) for array in pair] for pair in weights],
        F.linear,
        F.scaled_dot_product_attention,
        F.gelu,
        lambda x: F.layer_norm(x, [WIDTH]),
    )
    x = on_gpu([batch, length, WIDTH])
    yield from compare(f"MiniLM-sized encoder, {batch} x {length}", ours, theirs, x, copy=False)


def rows() -> Iterator[Row]:
    yield from select()
    for dtype in "uint8", "float32":
        yield from channel_shuffle(2, 58, dtype)
        yield from channel_shuffle(8, 48, dtype)
    for width in 384, 4096:
        yield from normalizations(width)
    for batch, length in SENTENCES:
        yield from encoder(batch, length)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this needs a GPU, and a build of torch for CUDA")
    device, measured = torch.cuda.get_device_name(), []
    print(device)
    for row in rows():
        print(row, flush=True)
        measured.append(dataclasses.asdict(row))
    for path in sys.argv[1:]:
        figures = {"device": device, "torch": torch.__version__, "rows": measured}
        Path(path).write_text(json.dumps(figures, indent=1) + "\n")
