"""NumPy kernels for branches and loops."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import HostRegion, LectError, sizes
from lect_nn_ops.ops import control_flow


def if_(condition: Any, *, then: HostRegion, otherwise: HostRegion) -> tuple[Any, ...]:
    return then() if condition else otherwise()


def loop(count: Any, condition: Any, *state: Any, body: HostRegion) -> tuple[Any, ...]:
    iterations: list[tuple[Any, ...]] = []
    carried = len(state) + 1
    while condition and len(iterations) < count:
        results = body(np.array(len(iterations), np.int64), *state)
        condition, state = results[0], results[1:carried]
        iterations.append(results[carried:])
    if not iterations:
        terminator = body.region.block.terminator
        assert terminator is not None
        return *state, *(_no_rows(row.type, body) for row in terminator.operands[carried:])
    stacks = list(zip(*iterations, strict=True))
    if any(np.shape(row) != np.shape(rows[0]) for rows in stacks for row in rows):
        raise LectError("a value to stack changed its shape between iterations")
    return *state, *map(np.stack, stacks)


def _no_rows(row: Any, body: HostRegion) -> Any:
    shape = [sizes.substitute(size, body.symbols) for size in row.shape]
    return np.empty([0, *(n if isinstance(n, int) else 0 for n in shape)], row.element_type.dtype)


KERNELS = [lect.Kernel(control_flow.if_, if_), lect.Kernel(control_flow.loop, loop)]
