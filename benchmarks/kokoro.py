"""The Kokoro speech model beside ONNX Runtime, with the plugin of examples/lect-audio."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
import tarfile
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, onnxruntime_session, thread_counts

import lect

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = "ðə kwˈɪk bɹˈWn fˈɑks ʤˈʌmps ˈOvəɹ ðə lˈAzi dˈɔɡ."  # noqa: RUF001

_PLUGIN = Path(__file__).parents[1] / "examples/lect-audio/src/lect_audio/__init__.py"


def audio_context() -> lect.IrContext:
    """A context with the example plugin, whether or not that is installed."""
    if "audio" in lect.IrContext().available_dialects:
        return lect.IrContext()
    spec = importlib.util.spec_from_file_location("lect_audio", _PLUGIN)
    module = sys.modules.setdefault("lect_audio", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return lect.IrContext(plugins=[module], autoload=True)


def download_voice() -> Any:
    """A style for each length of text. On a random one the model is chaotic."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["npm", "pack", "--silent", "kokoro-js@1.2.1"]
        archive = subprocess.check_output(command, cwd=folder, text=True).strip()
        with tarfile.open(Path(folder) / archive) as package:
            content = package.extractfile("package/voices/af_heart.bin").read()
    return np.frombuffer(content, "<f4").reshape(-1, 1, 256)


def feed_of(tokenizer: str | Path, voice: Any) -> dict[str, Any]:
    vocabulary = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    ids = [vocabulary[phoneme] for phoneme in f"${PHONEMES}$"]
    style, speed = voice[len(PHONEMES)], np.ones(1, np.float32)
    return {"input_ids": np.array([ids], np.int64), "style": style, "speed": speed}


def likeness(a: Any, b: Any) -> float:
    """The cosine between magnitude spectrograms. Rounding alone flips the model's phases."""

    def spectrogram(samples: Any) -> Any:
        frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), 1024)[::256]
        return abs(np.fft.rfft(frames * np.hanning(1024)))

    a, b = spectrogram(a), spectrogram(b)
    return float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def compare(path: str, feed: dict[str, Any], threads: int) -> Row:
    program = lect.load(path, ctx=audio_context())
    lect.apply_passes(program, ["restore-atan2"])
    executable = lect.compile(program, threads=threads)
    session = onnxruntime_session(path, threads)
    contestants = {
        "ours": lambda: executable.run(feed)["waveform"],
        "theirs": lambda: session.run(None, feed)[0],
    }
    ours, theirs = (run() for run in contestants.values())
    assert likeness(ours, theirs) > 0.99, "the results differ"
    # A call takes seconds, so the extra calls that `race` makes would gain nothing.
    turns = [[timeit.timeit(run, number=1) for run in contestants.values()] for _ in range(3)]
    work = f"Kokoro, {ours.size / 24000:.1f} s of speech"
    return Row(work, "ONNX Runtime", *map(float, np.median(turns, axis=0)), threads)


def rows() -> Iterator[Row]:
    from huggingface_hub import hf_hub_download

    feed = feed_of(hf_hub_download(REPOSITORY, "tokenizer.json"), download_voice())
    for threads in thread_counts():
        yield compare(hf_hub_download(REPOSITORY, "onnx/model.onnx"), feed, threads)


if __name__ == "__main__":
    for row in rows():
        print(row)
