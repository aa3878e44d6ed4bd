"""What a target can do at best on this machine, measured with two programs compiled for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import lect
import lect_kernel as kernel

_CHAINS, _LINKS = 12, 24  # Enough independent chains to hide the latency of every FMA unit.
_ROW, _CACHE_LINE = 1024, 64
_FOOTPRINTS = [1 << power for power in range(14, 29, 2)]
_TRIALS = 20


class Rate(NamedTuple):
    """How fast a kernel ran, by the limit that it came nearest to."""

    unit: str
    value: float
    share: float


@dataclass(frozen=True)
class Peak:
    """Float32 operations a second, and bytes read a second for each amount of data."""

    flops: float
    bandwidths: dict[int, float]

    @classmethod
    def measure(cls, target: str, threads: int | None, most_bytes: int) -> Peak:
        """Bandwidths are measured up to the first amount that holds `most_bytes`."""
        tensor = lect.IrContext.instance().foundation.tensor_type
        computing, reading = (
            lect.compile(lect.trace(fn, tensor(["rows", _ROW], dtype)), target, threads=threads)
            for fn, dtype in ((_multiply_adds, "float32"), (_largest_of_rows, "int32"))
        )
        x = np.full((256 * computing.threads, _ROW), 0.5, np.float32)
        flops = x.size * _CHAINS * (2 * _LINKS + 2) / _best_seconds(computing, x)
        bandwidths = {}
        for size in _FOOTPRINTS:
            bandwidths[size] = size / _best_seconds(reading, _aligned_rows(size))
            if size >= most_bytes:
                break
        return cls(flops, bandwidths)

    def bandwidth(self, footprint: float) -> float:
        """The less data a kernel works on, the nearer the cache that can hold it."""
        amounts, rates = np.log2(list(self.bandwidths)), list(self.bandwidths.values())
        return float(np.interp(np.log2(max(footprint, 1)), amounts, rates))

    def rate(self, cost: lect.StepCost) -> Rate | None:
        if not cost.seconds:
            return None
        flops, bandwidth = cost.flops / cost.seconds, cost.bytes / cost.seconds
        return max(
            Rate("GB/s", bandwidth / 1e9, bandwidth / self.bandwidth(cost.bytes / cost.runs)),
            Rate("GFLOP/s", flops / 1e9, flops / self.flops),
            key=lambda rate: rate.share,
        )


def _multiply_adds(x: lect.Tensor) -> lect.Tensor:
    def element(row: Any, column: Any) -> Any:
        value = x[row, column]
        chains = [value + (start + 1) for start in range(_CHAINS)]
        for _ in range(_LINKS):
            chains = [kernel.fma(chain, value, value) for chain in chains]
        return sum(chains, value)

    return kernel.compute(x.shape, element)


def _largest_of_rows(x: lect.Tensor) -> lect.Tensor:
    """Of integers, whose maximum takes one cycle: only the loads hold it back."""
    return kernel.compute(x.shape[:1], lambda row: kernel.max(_ROW, lambda k: x[row, k]))


def _aligned_rows(size: int) -> np.ndarray[Any, Any]:
    """A load that straddles two cache lines takes twice as long."""
    raw = np.ones(size + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][:size].view(np.int32).reshape(-1, _ROW)


def _best_seconds(executable: lect.Executable, x: np.ndarray[Any, Any]) -> float:
    return min(sum(c.seconds for c in executable.profile([x]).values()) for _ in range(_TRIALS))
