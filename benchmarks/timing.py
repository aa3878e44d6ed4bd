"""Times contestants in turns, so that whatever else the machine does hits them all alike."""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


def race(
    contestants: Mapping[str, Callable[[], Any]],
    seconds: float = 1.0,
    rounds: int = 9,
    pause: float = 0.0,
) -> dict[str, float]:
    """Seconds a call for each: the median over `rounds` turns that take about `seconds` in all.

    A turn starts with one call that is not timed, to fill the caches. `pause` lets the threads of
    the contestant before stop spinning.
    """
    turn = seconds / rounds / len(contestants)
    calls = {name: _calls_in(turn, function) for name, function in contestants.items()}
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(pause)
            function()
            times[name].append(_time(function, calls[name]) / calls[name])
    return {name: statistics.median(taken) for name, taken in times.items()}


def _time(function: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


def _calls_in(seconds: float, function: Callable[[], Any]) -> int:
    function()
    calls = 1
    while (taken := _time(function, calls)) < seconds / 8:
        calls *= 4
    return max(1, round(calls * seconds / taken))


@dataclass(frozen=True)
class Row:
    """One comparison. A benchmark is a module whose `rows()` yields these; less is better."""

    work: str
    peer: str
    ours: float
    theirs: float
    threads: int = 1
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def amount(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:.0f} {self.unit}"
        scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
        return f"{value * scale:.3g} {unit}"

    def __str__(self) -> str:
        return (
            f"{self.work}, {self.threads} thread(s): lect {self.amount(self.ours)}, "
            f"{self.peer} {self.amount(self.theirs)}, {self.ratio:.2f}x"
        )


def onnxruntime_session(model: str | bytes, threads: int, *, as_oracle: bool = False) -> Any:
    """ONNX Runtime on as many threads as lect gets. An oracle has its graph optimisations off."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if as_oracle:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino_request(model: Any, feed: Mapping[str, Any], threads: int) -> Any:
    """OpenVINO in f32, for the shapes of `feed`, which is how it runs fastest."""
    sys.modules["openvino_telemetry"] = None  # Its import then fails, and it sends nothing.
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: array.shape for name, array in feed.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    options |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    return core.compile_model(network, "CPU", options).create_infer_request()


def thread_counts() -> list[int]:
    """One thread, and all that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted({1, len(affinity(0)) if affinity else os.cpu_count() or 1})


def has_bf16() -> bool:
    """Whether this CPU multiplies bf16 faster than f32."""
    from lect_cpu.processor import Processor

    return "avx512bf16" in Processor.current().features
