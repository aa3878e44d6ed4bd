"""`collapse-casts` drops casts that lose nothing, and `compute-in-f32` adds some."""

from __future__ import annotations

from lect import ElementType, Operation, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops import elementwise, reductions, sums
from lect_nn_ops.ops.elementwise import cast
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.rewrites.operands import producer, rebuilt

_ACCUMULATING = (
    *(reductions.reduce_sum, reductions.reduce_prod, reductions.reduce_mean),
    *(sums.cumsum, sums.cumprod),
)
_TRANSCENDENTAL = tuple(
    getattr(elementwise, name)
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "sqrt", "erf"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
)


@NnDialect.rewrite(cast, phase=("canonicalize", "collapse-casts"))
def collapse_casts(op: Operation) -> Tensor | None:
    inner = producer(op.operands[0], cast)
    if inner is None:
        return None
    x = Tensor(inner.operands[0])
    first, middle, last = (v.type.element_type for v in (x, inner.result, op.result))
    # An integer that does not fit wraps, but on its way through a float it saturates.
    saturates = first.kind != "f" and middle.kind == "f" and last.kind != "f"
    if not _holds(middle, first) or (saturates and not _holds(last, first)):
        return None
    return x if last is first else cast(x, to=last)


def _holds(wide: ElementType, narrow: ElementType) -> bool:
    """Whether every value of `narrow` is one of `wide`. Only builtin types tell."""
    if wide is narrow:
        return True
    if not wide.dialect.name == narrow.dialect.name == "builtin" or "c" in (wide.kind, narrow.kind):
        return False
    if wide.kind == "f":  # From 16 bits on, the significand takes at least half of them.
        return wide.bits >= max(2 * narrow.bits, 32 if narrow.kind == "f" else 16)
    return narrow.kind == "b" or (narrow.kind in ("u", wide.kind) and wide.bits > narrow.bits)


@NnDialect.rewrite((*_ACCUMULATING, *_TRANSCENDENTAL), phase="compute-in-f32")
def compute_in_f32(op: Operation) -> Tensor | None:
    """Says in the program what kernels do anyway, for a reader or a target that would not."""
    element = op.result.type.element_type
    if element.kind != "f" or element.carrier is element:
        return None
    return rebuilt(op, [widened(Tensor(x)) for x in op.operands]).astype(element)
