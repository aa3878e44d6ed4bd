"""`check_grad`: an op's gradient against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lect.compilation.compiler import compile
from lect.errors import LectError
from lect.execution.reference import ReferenceTarget
from lect.ir.context import IrContext
from lect.passes.manager import apply_passes
from lect.testing.comparison import assert_close
from lect.testing.ops import examples_of, on_examples
from lect.testing.targets import available_targets, compile_for_check
from lect.testing.tensors import widen
from lect.tracing.trace import trace

_STEP = 1e-6
_MOST_ELEMENTS = 32  # Of each operand, that are moved alone. All are moved in one more step.


def check_grad(
    op: Callable[..., Any],
    *operands: Any,
    target: str | None = None,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    seed: int = 0,
    ctx: IrContext | None = None,
    **attributes: Any,
) -> None:
    """Checks the gradient by each float operand, on each target, against central differences.

    It takes what `check_op` does, and computes in f64. The examples must not lie on a kink.
    """
    __tracebackhide__ = True
    arrays = [np.asarray(item) for operand in operands for item in examples_of(operand)]
    arrays = [x if x.dtype.kind in "biu" else np.array(widen(x)) for x in arrays]
    call = on_examples(functools.partial(op, **attributes), operands)

    def loss(*tensors: Any) -> Any:
        """Each element of each result gets another cotangent."""
        returned = call(*tensors)
        results = returned if isinstance(returned, tuple | list) else [returned]
        floats = [y.astype(np.float64) for y in results if y.element_type.kind == "f"]
        if not floats:
            raise LectError("it gives no floats, so it has no gradient")
        return sum(np.arctan(y + 1 / (k + 2)).sum() for k, y in enumerate(floats))

    program = trace(loss, *arrays, ctx=ctx)
    value, random = compile(program, ReferenceTarget.name), np.random.default_rng(seed)
    apply_passes(program, "grad")
    targets = [target] if target else available_targets(program.ir_context)
    gradients = {name: compile_for_check(program, name).execute(arrays)[1:] for name in targets}
    floats = [at for at, array in enumerate(arrays) if array.dtype.kind == "f"]
    for number, at in enumerate(floats):
        x = arrays[at]
        moves = np.zeros((min(x.size, _MOST_ELEMENTS) + 1, x.size))
        moves[np.arange(len(moves) - 1), random.permutation(x.size)[: len(moves) - 1]] = 1
        moves[-1] = random.uniform(-1, 1, x.size)
        ends = [
            [
                value(*arrays[:at], x + step * move.reshape(x.shape), *arrays[at + 1 :])
                for move in moves
            ]
            for step in (_STEP, -_STEP)
        ]
        expected = np.subtract(ends[0], ends[1]) / (2 * _STEP)
        for name, found in gradients.items():
            what = f"{getattr(op, 'name', 'the op')} on {name}, the gradient by operand {at}"
            assert_close(moves @ found[number].ravel(), expected, rtol=rtol, atol=atol, name=what)
