"""Ranks sentences by how near they are in meaning to a query, with all-MiniLM-L6-v2.

    python examples/rank_sentences.py "a query" "one sentence" "another sentence"

It needs `pip install huggingface-hub "tokenizers<1"`, and downloads the model (90 MB) once.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lect

MODEL = "Xenova/all-MiniLM-L6-v2"
LONGEST = 256  # In tokens: what the model was tuned for.
SAMPLE = [
    "How do I make my program run faster?",
    "The bakery on the corner sells excellent rye bread.",
    "Profile the code first, then optimise its hottest loop.",
    "Heavy rain is expected over the weekend.",
    "A compiler turns source text into machine instructions.",
]


class Embedder:
    """One compilation serves every batch size and length."""

    def __init__(self) -> None:
        self.model = lect.compile(lect.load(hf_hub_download(MODEL, "onnx/model.onnx")))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(LONGEST)

    def __call__(self, sentences: Sequence[str]) -> np.ndarray[Any, Any]:
        """A vector of length 1 for each sentence: the mean over its tokens."""
        encoded = self.tokenizer.encode_batch(list(sentences))
        ids = np.array([sentence.ids for sentence in encoded], np.int64)
        mask = np.array([sentence.attention_mask for sentence in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (self.model.run(feed)["last_hidden_state"] * mask[..., None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(query: str, *sentences: str) -> None:
    vectors = Embedder()([query, *sentences])
    print(query)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit("give a query and at least one sentence")
    main(*(sys.argv[1:] or SAMPLE))
