"""How an author changes a gradient: by a rule for an op, or by stopping it."""

from __future__ import annotations

from typing import Any

import lect
from lect import Tensor


class AutodiffDialect(lect.Dialect):
    """What automatic differentiation adds to programs."""

    name = "autodiff"


class Differentiable(lect.Interface):
    """Has a rule for its gradient, which takes the place of the one that its body would give."""

    def vjp(self, cotangent: Any, *operands: Any, **attributes: Any) -> Any:
        """The cotangent of each operand, from that of the result and the op's own arguments.

        Several go in a tuple, both ways. None stands for zeros, and one that has the broadcast
        shape is summed. The results are `lect.Tensor(self.subject.result)`.
        """
        raise NotImplementedError


@AutodiffDialect.op(traits=[lect.Elementwise])
def stop_gradient(x: Tensor) -> Tensor:
    """x, which differentiation takes for a constant."""
    return x
