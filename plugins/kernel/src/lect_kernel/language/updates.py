"""Loop kernels that change a part of a tensor, in place where it is not needed again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lect import Size, Tensor
from lect_kernel.language import ops
from lect_kernel.language.arithmetic import minimum
from lect_kernel.language.loops import trace_tasks, vectors
from lect_kernel.language.memory import Memory, memory
from lect_kernel.language.scalar import Scalar

_VECTORS_A_TASK = 4


def update(body: Callable[..., None], x: Tensor, /, *, tasks: Sequence[Size], work: Size) -> Tensor:
    """As `launch` with one result, which holds the elements of x when `body` starts.

    It takes over the memory of x if nothing else needs that, and is otherwise a copy.
    """
    captured, count, region = trace_tasks(body, [x.type], tasks)
    [result] = ops.launch(
        *captured, x, tasks=count, work=work, tied=True, body=region, results=[x.type]
    )
    return result  # type: ignore[no-any-return]


def write_slice(x: Tensor, part: Tensor, starts: Sequence[Size], vector_bytes: int) -> Tensor:
    """x with `part` written at `starts`. Nothing checks that it fits. Their rank is at least 1."""
    width = max(vector_bytes // x.element_type.carrier.dtype.itemsize, 1)
    (*rows, columns), span = part.shape, width * _VECTORS_A_TASK

    def task(result: Memory, *indices: Scalar) -> None:
        *row, block = indices
        for i, mask in vectors(minimum(columns - block * span, span), width):
            at = [*row, block * span + i]
            place = [start + index for start, index in zip(starts, at, strict=True)]
            result.write(place, memory(part).read(at, mask), mask)

    blocks = (columns + span - 1) // span
    return update(task, x, tasks=[*rows, blocks], work=part.size * 4 // width)
