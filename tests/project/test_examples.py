"""The scripts in examples/, run as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True)


@pytest.mark.slow
def test_sentences_are_ranked_by_meaning(download):
    for file in ("onnx/model.onnx", "tokenizer.json"):
        download("Xenova/all-MiniLM-L6-v2", file)
    sentences = ["Shares fell on Monday.", "A puppy chases a ball.", "A cat sleeps on the sofa."]
    lines = printed("rank_sentences.py", "A dog is playing fetch.", *sentences).splitlines()
    assert lines[1].endswith("A puppy chases a ball.")
    assert float(lines[1].split()[0]) > 0.4 > float(lines[2].split()[0])
