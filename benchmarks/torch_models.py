"""Models from transformers under `torch.compile`, beside eager mode and Inductor with freezing.

Inductor's compilations make this take minutes. Name models as arguments to run only those.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import Row, race, thread_counts

import lect_torch

MODELS = {
    "microsoft/resnet-50": "AutoModelForImageClassification",
    "distilbert/distilbert-base-uncased": "AutoModel",
    "distilbert/distilgpt2": "AutoModelForCausalLM",
}
INDUCTOR = "Inductor with freezing"

# Prints the seconds from `torch.compile` to the first result.
FIRST_CALL = """
import sys, time, torch, torch_models
model, feed = torch_models.load(sys.argv[1])
start = time.perf_counter()
with torch.no_grad():
    torch.compile(model, backend=sys.argv[2])(**feed)
print(time.perf_counter() - start)
"""


def load(name: str) -> tuple[Any, dict[str, torch.Tensor]]:
    """The model, and one image or one sequence of 128 tokens for it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, MODELS[name]).from_pretrained(name).eval()
    torch.manual_seed(0)
    if model.main_input_name == "pixel_values":
        return model, {"pixel_values": torch.randn(1, 3, 224, 224)}
    ids = torch.randint(1000, 20000, (1, 128))
    return model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


@torch.no_grad()
def speed(name: str, threads: int) -> list[Row]:
    torch.compiler.reset()
    torch.set_num_threads(threads)
    model, feed = load(name)
    report = lect_torch.Report()
    variants = {
        "lect": torch.compile(model, backend="lect", options={"report": report}),
        "torch eager": model,
        INDUCTOR: torch.compile(model),
    }
    calls = {peer: functools.partial(variant, **feed) for peer, variant in variants.items()}
    torch.testing.assert_close(calls["lect"]()[0], model(**feed)[0], atol=1e-3, rtol=0)
    assert not report.fallbacks, report
    with torch._inductor.config.patch(freezing=True):
        calls[INDUCTOR]()
        times = race(calls, seconds=3, rounds=7, pause=0.05 * (threads > 1))
    ours = times.pop("lect")
    return [Row(name, peer, ours, theirs, threads) for peer, theirs in times.items()]


def first_call_seconds(name: str, backend: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        # Inductor keeps its precompiled headers in the temporary folder, whatever its cache is.
        caches = dict.fromkeys(("LECT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), empty)
        env = {**os.environ, **caches, "TORCHINDUCTOR_FREEZING": str(int(backend == "inductor"))}
        command = [sys.executable, "-c", FIRST_CALL, name, backend]
        return float(subprocess.check_output(command, env=env, cwd=Path(__file__).parent))


def first_call(name: str) -> Row:
    ours, theirs = (first_call_seconds(name, backend) for backend in ("lect", "inductor"))
    return Row(f"{name}, first call, empty caches", INDUCTOR, ours, theirs, thread_counts()[-1])


def rows(names: Sequence[str] = tuple(MODELS)) -> Iterator[Row]:
    for name in names:
        for threads in thread_counts():
            yield from speed(name, threads)
    yield from map(first_call, names)


if __name__ == "__main__":
    for row in rows(sys.argv[1:] or tuple(MODELS)):
        print(row, flush=True)
