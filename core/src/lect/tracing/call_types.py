"""How type checkers see a call of an op or of a `jit` function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Concatenate, Generic, Protocol, overload

import numpy as np
from typing_extensions import ParamSpec, TypeVar

from lect.ir.operation import Value

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any, covariant=True)

if TYPE_CHECKING:
    Rest = ParamSpec("Rest")
    T = TypeVar("T")

    class _Traced(Protocol):
        """A tensor in a trace. A lazy variable is none, as it has no `value` to set."""

        value: Value[Any]

    _Operand = np.ndarray[Any, Any] | _Traced

    class _Lazy(Protocol):
        def __lect_op__(self, definition: Any, arguments: Any, keywords: Any) -> Any: ...


class TensorFunction(Generic[P, R]):
    """Has the parameters `P` of a function on tensors, but takes arrays and numbers for those too.

    Typing cannot map over parameters, so each overload loosens a number of leading ones and keeps
    the rest. The result is an `R` where it is known to be traced.
    """

    if TYPE_CHECKING:
        # fmt: off
        @overload  # type: ignore[no-overload-impl]
        def __call__(
            self: TensorFunction[Concatenate[Any, Rest], Any],
            a: _Lazy, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Rest], T],
            a: object, b: _Traced, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> T: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Rest], T],
            a: _Traced, b: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> T: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Rest], T],
            a: _Traced, b: object, c: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> T: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Any, Rest], T],
            a: _Traced, b: object, c: object, d: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> T: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Any, Any, Rest], T],
            a: _Traced, b: object, c: object, d: object, e: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> T: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Rest], Any],
            a: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Rest], Any],
            a: object, b: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Rest], Any],
            a: object, b: object, c: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Any, Rest], Any],
            a: object, b: object, c: object, d: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Any, Any, Rest], Any],
            a: object, b: object, c: object, d: object, e: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Any, Any, Any, Any, Any, Rest], Any],
            a: object, b: object, c: object, d: object, e: object, f: object, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        # For `*operands`, which count as one parameter.
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Rest], Any],
            a: _Operand, b: _Operand, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        @overload
        def __call__(
            self: TensorFunction[Concatenate[Any, Rest], Any],
            a: _Operand, b: _Operand, c: _Operand, /,
            *rest: Rest.args, **keywords: Rest.kwargs,
        ) -> Any: ...
        # fmt: on
