"""SmolLM2-135M from GGUF files beside llama.cpp, and its ONNX export beside ONNX Runtime.

    python benchmarks/language_model.py [Q4_0 Q8_0 Q4_K_M onnx]

It needs `llama-cpp-python`, which pip builds for this processor.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import llama_cpp
import numpy as np
from suite import FOLDER, MODELS
from timing import Row, onnxruntime_session, race, thread_counts

import lect

NAME, FORMATS = "HuggingFaceTB/SmolLM2-135M-Instruct", ("Q4_0", "Q8_0", "Q4_K_M")
SHORT, LONG, CONTEXT = 128, 1500, 2048
TOKENS = np.random.default_rng(0).integers(1000, 30000, LONG)

LECT_RUN = """
import lect
session = lect.compile(lect.load(path), precision="int8").session()
for start in range(0, len(tokens), 128):
    session.run({"tokens": tokens[start : start + 128]})
"""
LLAMA_RUN = f"""
import llama_cpp
model = llama_cpp.Llama(path, n_ctx={CONTEXT}, n_batch=128, flash_attn=True, verbose=False)
model.eval(tokens.tolist())
"""
MEASURED = f"""
import sys, numpy
path, tokens = sys.argv[1], numpy.arange({LONG})
{{}}
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def gguf_file(format: str) -> str:
    """As llama.cpp's quantiser writes it, which keeps some matrices in wider formats."""
    if not (path := FOLDER / f"smollm2.{format}.gguf").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        if format == "F16":
            script = Path(__file__).parents[1] / "examples/to_gguf.py"
            subprocess.run([sys.executable, script, NAME, draft, "--format", format], check=True)
        else:
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{format}")
            paths = map(os.fsencode, [gguf_file("F16"), draft])
            assert not llama_cpp.llama_model_quantize(*paths, options), "llama.cpp cannot quantise"
        draft.replace(path)
    return str(path)


class LlamaCpp:
    """A model with the methods of a session."""

    def __init__(self, path: str, flash: bool) -> None:
        self.model = llama_cpp.Llama(path, n_ctx=CONTEXT, flash_attn=flash, verbose=False)
        self.reset = self.model.reset

    def use(self, threads: int) -> None:
        llama_cpp.llama_set_n_threads(self.model.ctx, threads, threads)

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.model.eval(inputs["tokens"].tolist())
        logits = llama_cpp.llama_get_logits_ith(self.model.ctx, -1)
        return {"logits": np.ctypeslib.as_array(logits, [self.model.n_vocab()])}


def prompt(session: lect.Session | LlamaCpp, length: int) -> np.ndarray:
    session.reset()
    return session.run({"tokens": TOKENS[:length]})["logits"].copy()


def speeds(format: str) -> Iterator[Row]:
    path, counts = gguf_file(format), thread_counts()
    peers = [LlamaCpp(path, flash) for flash in (False, True)]
    executables = {n: lect.compile(lect.load(path), precision="int8", threads=n) for n in counts}

    def compare(work: str, threads: int, calls: list, seconds: float) -> Row:
        for peer in peers:
            peer.use(threads)
        contestants = dict(zip(["ours", "plain", "flash"], calls, strict=True))
        times = race(contestants, seconds, rounds=3, pause=0.02 * (threads > 1))
        ours, theirs = times.pop("ours"), min(times.values())
        return Row(f"SmolLM2 in {format}, {work}", "llama.cpp", ours, theirs, threads)

    for threads, executable in executables.items():
        calls = [partial(prompt, each, SHORT) for each in (executable.session(), *peers)]
        yield compare(f"a prompt of {SHORT}", threads, calls, 0.1)
    for length in SHORT, LONG:
        first = executables[counts[-1]].session()
        ours, *theirs = (prompt(each, length) for each in (first, *peers))
        assert min(np.corrcoef(ours, theirs)[0]) > 0.98, f"{format}: the logits differ"
        for threads, executable in executables.items():
            for peer in peers:
                peer.model.n_tokens = length  # It forgets those of the race before.
            sessions = executable.session(first.state), *peers
            calls = [partial(each.run, {"tokens": TOKENS[:1]}) for each in sessions]
            yield compare(f"a token after {length:,}", threads, calls, 0.4)


def peak_memory(format: str) -> Iterator[Row]:
    def megabytes(code: str, **variables: str) -> float:
        command = [sys.executable, "-c", MEASURED.format(code), gguf_file(format)]
        return int(subprocess.check_output(command, env=os.environ | variables)) / 1024

    theirs, threads = megabytes(LLAMA_RUN), thread_counts()[-1]
    with tempfile.TemporaryDirectory() as cache:
        for state in "empty", "warm":
            ours = megabytes(LECT_RUN, LECT_CACHE_DIR=cache)
            work = f"SmolLM2 in {format}, peak memory for {LONG:,} tokens, {state} cache"
            yield Row(work, "llama.cpp", ours, theirs, threads, "MB")


def onnx_export(threads: int) -> Row:
    model = MODELS["smollm2"]
    feed = model.inputs({"batch": 1, "length": 1, "past": LONG, "total": LONG + 1})
    state = {name: name.replace("past_key_values", "present") for name in feed if "past" in name}
    cache = {name: feed[name] for name in state}
    executable = lect.compile(lect.load(model.path()), threads=threads, state=state)
    session, peer = executable.session(cache), onnxruntime_session(str(model.path()), threads)

    def steps() -> Iterator[dict[str, np.ndarray]]:
        for at in range(LONG, sys.maxsize):
            mask, position = np.ones((1, at + 1), np.int64), np.int64([[at]])
            yield {"input_ids": feed["input_ids"], "attention_mask": mask, "position_ids": position}

    def theirs(inputs: Iterator[dict[str, np.ndarray]]) -> np.ndarray:
        logits, *present = peer.run(["logits", *state.values()], next(inputs) | cache)
        cache.update(zip(state, present, strict=True))
        return logits

    def ours(inputs: Iterator[dict[str, np.ndarray]]) -> np.ndarray:
        return session.run(next(inputs))["logits"]

    contestants = {"ours": partial(ours, steps()), "theirs": partial(theirs, steps())}
    actual, expected = (step() for step in contestants.values())
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.ptp(expected))
    times = race(contestants, seconds=1, rounds=3, pause=0.25 * (threads > 1))
    work = f"SmolLM2 from ONNX in f32, a token after {LONG:,}"
    return Row(work, "ONNX Runtime", times["ours"], times["theirs"], threads)


def rows(names: list[str] | None = None) -> Iterator[Row]:
    for name in names or [*FORMATS, "onnx"]:
        yield from map(onnx_export, thread_counts()) if name == "onnx" else speeds(name)
        if name == FORMATS[0]:
            yield from peak_memory(name)


if __name__ == "__main__":
    for row in rows(sys.argv[1:]):
        print(row, flush=True)
