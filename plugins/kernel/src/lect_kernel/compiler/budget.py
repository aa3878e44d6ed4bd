"""Keeps a small program from making gigabytes of constants when it is compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import lect
from lect_kernel.compiler.graph import Buffer
from lect_kernel.compiler.plan import Plan

_ALWAYS_ALLOWED = 2 << 30
_GROWTH = 64  # Weights of one bit may be widened to float64.


def check_setups(plans: Sequence[Plan]) -> None:
    """Refuses setups that would fill far more memory than the program's weights and inputs do."""
    setups = [plan.setup for plan in plans]
    launches = [launch for setup in setups for launch in setup.launches]
    stored = {b for launch in launches for b in launch.inputs if b.producer is None}
    allowed = _ALWAYS_ALLOWED + _GROWTH * sum(_bytes([*stored, *plans[0].inputs]))
    needed = sum(_bytes(buffer for setup in setups for buffer in setup.outputs))
    needed += sum(max(_bytes(slot), default=0) for setup in setups for slot in setup.slots)
    if needed > allowed:
        largest = max(launches, key=lambda launch: sum(_bytes(launch.outputs)))
        raise largest.sources[-1].error(
            f"what is computed from constants alone would take {needed / 2**30:,.1f} GiB; "
            f"the limit for this program is {allowed / 2**30:,.1f} GiB",
            lect.LectError,
        )


def _bytes(buffers: Iterable[Buffer]) -> list[int]:
    sizes = (buffer.bytes for buffer in buffers if isinstance(buffer.type, lect.ShapedType))
    return [size for size in sizes if isinstance(size, int)]
