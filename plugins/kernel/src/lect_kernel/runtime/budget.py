"""Keeps a small program from making gigabytes of constants when it is compiled."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import lect
from lect_kernel.compiler.bufferize.accessors import Plan
from lect_kernel.compiler.storage import byte_count

_ALWAYS_ALLOWED = 2 << 30
_GROWTH = 64  # Weights of one bit may be widened to float64.


def check_setups(plan: Plan) -> None:
    """Refuses setups that would fill far more memory than the program's weights and inputs do."""
    setups = [segment for segment in plan.segments.values() if segment.is_setup]
    stored = [*plan.program.inputs.values(), *(v for setup in setups for v in setup.statics)]
    allowed = _ALWAYS_ALLOWED + _GROWTH * sum(_bytes(stored))
    needed = sum(_bytes(value for setup in setups for value in setup.outputs))
    needed += sum(max(_bytes(slot), default=0) for setup in setups for slot in setup.slots)
    if needed > allowed:
        launches = [launch for setup in setups for launch in setup.launches]
        largest = max(launches, key=lambda launch: sum(_bytes(launch.outputs)))
        raise largest.sources[0].error(
            f"what is computed from constants alone would take {needed / 2**30:,.1f} GiB; "
            f"the limit for this program is {allowed / 2**30:,.1f} GiB",
            lect.LectError,
        )


def _bytes(values: Iterable[lect.Value[Any]]) -> list[int]:
    sizes = (byte_count(value.type) for value in values if isinstance(value.type, lect.ShapedType))
    return [size for size in sizes if isinstance(size, int)]
