"""Embeds each line of a text file of any size with all-MiniLM-L6-v2, on a Dask cluster.

    python examples/embed_on_dask.py lines.txt vectors.npy [SCHEDULER]

Row k of the result is the vector of line k. Without a scheduler's address, two local workers are
started. It needs `pip install "dask[distributed]" huggingface-hub "tokenizers<1"`; workers need
lect too, but neither the model's file nor the text's.
"""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, Future, LocalCluster, Worker, WorkerPlugin, get_worker
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lect

MODEL = "Xenova/all-MiniLM-L6-v2"
LONGEST, WIDTH = 256, 384
LINES_A_BATCH = 16


class Embedder(WorkerPlugin):
    """Dask pickles this once for each worker, those that join later too, and calls `setup`."""

    name = "embedder"

    def __init__(self) -> None:
        self.program = lect.load(hf_hub_download(MODEL, "onnx/model.onnx"))
        self.vocabulary = Path(hf_hub_download(MODEL, "tokenizer.json")).read_text("utf-8")

    def setup(self, worker: Worker) -> None:
        # Dask's threads share the one executable, so it needs none of its own.
        self.model = lect.compile(self.program, threads=1)
        self.tokenizer = Tokenizer.from_str(self.vocabulary)
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(LONGEST)

    def __call__(self, lines: Sequence[str]) -> np.ndarray[Any, Any]:
        encoded = self.tokenizer.encode_batch(lines)
        ids = np.array([line.ids for line in encoded], np.int64)
        mask = np.array([line.attention_mask for line in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (self.model.run(feed)["last_hidden_state"] * mask[..., None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def embed_lines(lines: Sequence[str]) -> np.ndarray[Any, Any]:
    """One task. Lines of like length share a batch, so that little of it is padding."""
    embedder = get_worker().plugins[Embedder.name]
    vectors = np.empty((len(lines), WIDTH), np.float32)
    order = np.argsort([len(line) for line in lines])
    for batch in np.array_split(order, -(-len(lines) // LINES_A_BATCH)):
        vectors[batch] = embedder([lines[at] for at in batch])
    return vectors


def embed_file(client: Client, text: Path, output: Path, lines_a_task: int = 512) -> None:
    """Only a few tasks for each thread are under way, so the file is never in memory whole."""
    with text.open("rb") as file:
        count = sum(1 for _ in file)
        file.seek(0)
        vectors = np.lib.format.open_memmap(output, "w+", np.float32, (count, WIDTH))
        client.register_plugin(Embedder())
        most = 3 * max(sum(client.nthreads().values()), 1)
        pending: collections.deque[tuple[int, Future]] = collections.deque()
        for first in range(0, count, lines_a_task):
            lines = [raw.decode(errors="replace") for raw in itertools.islice(file, lines_a_task)]
            pending.append((first, client.submit(embed_lines, lines, pure=False)))
            while len(pending) > (most if first + lines_a_task < count else 0):
                start, task = pending.popleft()
                vectors[start : start + lines_a_task] = task.result()
    vectors.flush()


def local_cluster() -> LocalCluster:
    """Dask runs whatever it is sent, so this listens on the loopback interface alone."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health checks' server.
    )


def main(text: str, output: str, scheduler: str | None = None) -> None:
    if scheduler:
        with Client(scheduler) as client:
            embed_file(client, Path(text), Path(output))
    else:
        with local_cluster() as cluster, Client(cluster) as client:
            embed_file(client, Path(text), Path(output))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
