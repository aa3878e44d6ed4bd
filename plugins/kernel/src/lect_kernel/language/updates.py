"""Loop kernels that change a part of a tensor, in place where it is not needed again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import lect
from lect import Size, Tensor
from lect_kernel.language import ops
from lect_kernel.language.loops import trace_tasks


def update(body: Callable[..., None], x: Tensor, /, *, tasks: Sequence[Size], work: Size) -> Tensor:
    """As `launch` with one result, which holds the elements of x when `body` starts.

    It takes over the memory of x if nothing else needs that, and is otherwise a copy.
    """
    captured, count, region = trace_tasks(body, [x.type], tasks)
    [result] = ops.launch(
        *captured, x, tasks=count, work=work, tied=True, body=region, results=[x.type]
    )
    return result  # type: ignore[no-any-return]


class Concatenation(lect.Interface):
    """Joins its operands along `axis`. A session grows state in place through such an op."""

    @property
    def axis(self) -> int:
        raise NotImplementedError

    def write(self, buffer: Tensor, part: Tensor, start: Size) -> Tensor:
        """Builds `buffer` with `part` at `start` along the axis, as an `update`."""
        raise NotImplementedError

    def prefix(self, buffer: Tensor, shape: Sequence[Size]) -> Tensor:
        """Builds a view of the buffer's first elements along each axis."""
        raise NotImplementedError
