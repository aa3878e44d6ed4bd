"""Times whole calls, and the steps inside them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import lect

Samples = Mapping[lect.Step, Sequence[lect.StepCost]]

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 1000
_TURNS = 5
_SPINNING = 0.05  # Seconds after which the idle threads of any runtime have gone to sleep.


def _rounds(seconds: float, fewest: int = _FEWEST_ROUNDS) -> Iterator[int]:
    end = time.perf_counter() + seconds
    for done in range(_MOST_ROUNDS):
        if done >= fewest and time.perf_counter() > end:
            return
        yield done


def time_calls(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """The median seconds of each call. They take turns, so that other load hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in _rounds(seconds):
        for name, call in calls.items():
            if len(calls) > 1:
                time.sleep(_SPINNING)
            for _ in _rounds(seconds / len(calls) / _TURNS, fewest=1):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def time_steps(executable: lect.Executable, inputs: Mapping[str, Any], seconds: float) -> Samples:
    """What each step costs in each of several calls, fastest first."""
    profiles = [executable.profile(inputs) for _ in _rounds(seconds)]
    return {
        step: sorted((profile[step] for profile in profiles), key=lambda cost: cost.seconds)
        for step in profiles[0]
    }


def medians(samples: Samples) -> dict[lect.Step, lect.StepCost]:
    return {step: costs[len(costs) // 2] for step, costs in samples.items()}


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def figure(number: float) -> str:
    """About three digits, and never an exponent."""
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}"
