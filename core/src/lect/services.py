"""The few calls that go from a lower layer of core to a higher one.

The lower layer declares a `Service` and calls it; the higher one provides the function. Those
declared here are provided by `lect.assembly`, which `import lect` runs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Service(Generic[P, R]):
    def provide(self, function: F) -> F:
        self._function: Callable[P, R] = function
        return function

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self._function(*arguments, **keywords)


hook_item_class: Service[[str], type] = Service()
"""The class of the items in the list that the hook of this name gives."""

# Each takes a context, and gives the registry that the context then keeps.
target_registry: Service[[Any], Any] = Service()
pass_registry: Service[[Any], dict[str, Any]] = Service()
format_registry: Service[[Any], dict[str, Any]] = Service()

compute_eagerly: Service[[Any, Sequence[Any], Sequence[int], Mapping[str, Any]], Any] = Service()
"""Runs an op on arrays, given its definition, operands, operand segments and keywords."""

convert: Service[[Any], bool] = Service()
"""Applies the dialects' conversions to a program."""

interpret: Service[[Any, str], Any] = Service()
"""An executable that runs a program op by op, with the kernels of the target of that name."""
