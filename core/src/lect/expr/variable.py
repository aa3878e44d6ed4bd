"""A lazy variable, and the functions that make one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from lect.arrays.conversion import Array, as_array
from lect.errors import InputError, LectError, LectTypeError, also_catchable_as
from lect.execution.target import CompileOptions
from lect.expr.graph import DeferredCall, LazyTensor, Settings, frozen_copy, tensors_in
from lect.expr.layouts import Info, Layout, check_layout, convert_layout, unblocked
from lect.foundation import Foundation
from lect.ir.context import IrContext, context_or_default
from lect.ir.type_interfaces import ShapedType
from lect.location import caller_location
from lect.ops.definition import OpDefinition
from lect.tracing.tensor import Tensor

T = TypeVar("T")

_KINDS_THAT_HOLD = {"b": "biufc", "i": "biufc", "u": "iufc", "f": "fc", "c": "c"}


class Variable(Tensor):
    """An input, a constant, or what ops make of those. It answers whatever a traced tensor does.

    The variables of one graph serve one thread at a time.
    """

    __slots__ = ("_node",)

    def __init__(self, node: LazyTensor) -> None:
        self._node = node

    @property
    def info(self) -> Info:
        """Known without computing, unless the shape depends on the data."""
        return self._node.info()

    @property
    def is_stale(self) -> bool:
        """Whether `read` has to compute, or for an input, whether it is still to be written."""
        return self._node.array is None

    def read(self) -> Array:
        """The elements, in a read-only array that later writes leave as it is."""
        array = self._node.read()
        return frozen_copy(array) if array.flags.writeable else array

    @contextmanager
    def write(self) -> Iterator[Array]:
        """Lends an input's own array, which holds zeros at first, for a `with` block."""
        node, info = self._input("write to"), self.info
        array = np.zeros(info.array_shape, info.dtype) if node.array is None else node.array
        lent = array.view()
        try:
            yield lent
        finally:
            lent.flags.writeable = False
            node.values_changed()
        if not node.is_constant and self.info == info:  # The block may have fixed or resized it.
            node.array = array

    def set(self, values: Any) -> None:
        """Copies in an array of the input's dtype and shape. Lists and numbers are converted."""
        node, info = self._input("write to"), self.info
        array = _as_elements(values, node)
        if array.shape != info.array_shape:
            raise InputError(
                f"{node} needs an array of shape {list(info.array_shape)}, not {list(array.shape)}",
                caller_location(),
            )
        with self.write() as own:
            own[...] = array

    def resize(self, shape: Sequence[int]) -> None:
        """Gives an input another shape. It must then be written again."""
        node = self._input("resize")
        type = _tensor_type(node.settings.ctx, shape, self.element_type, node.layout)
        if type is not node.type:
            node.type, node.array = type, None
            node.shape_changed()

    def fix(self) -> Self:
        """Turns this variable into a constant of what it holds now."""
        self._node.fix()
        return self

    def to_layout(self, layout: Layout) -> Variable:
        check_layout(layout, self.ndim)
        source = unblocked(self._node.layout)
        convert = functools.partial(convert_layout, source=source, to=unblocked(layout))
        return _deferred(convert, (self,), {}, layout)  # type: ignore[no-any-return]

    def named(self, name: str) -> Self:
        """Gives the variable the name that errors call it by."""
        self._node.name = name
        return self

    def _input(self, action: str) -> LazyTensor:
        if self._node.producer or self._node.is_constant:
            raise LectError(f"cannot {action} {self._node}", caller_location())
        return self._node

    # What follows turns a traced tensor's behaviour into a lazy one.

    @property
    def type(self) -> ShapedType:
        return self._node.current_type()

    @property
    def value(self) -> NoReturn:  # type: ignore[override]
        raise _mixed_with_tracing()

    def apply(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        def call(receiver: Tensor, /, *arguments: Any, **keywords: Any) -> Any:
            return receiver.apply(function, *arguments, **keywords)

        return _deferred(call, (self, *arguments), keywords)

    def __lect_op__(
        self, definition: OpDefinition, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if definition.signature.regions:
            raise LectError(f"{definition.name} has regions: use lect.jit", caller_location())
        if definition is self.ir_context.array_functions.get(convert_layout):
            return self._converted(**{k: v for k, v in keywords.items() if v is not self})
        return _deferred(definition, arguments, keywords)

    def _converted(self, *, to: Layout, **stated: Any) -> Variable:
        """A variable knows the other attributes of the conversion op, so they may be left out."""
        layout = self._node.layout
        channels = self.shape[-1 if layout == "NHWC" else 1] if self.ndim > 1 else None
        known = {"source": layout, "channels": channels}
        for name, given in stated.items():
            if given is not None and given != known.get(name):
                message = f"{self._node} has {name}={known.get(name)!r}, not {given!r}"
                raise LectError(message, caller_location())
        return self.to_layout(to)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise LectError("to write to an input, use its set() or write()", caller_location())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:  # type: ignore[override]
        return np.asarray(self.read(), dtype, copy=copy)

    def __bool__(self) -> bool:  # type: ignore[override]
        return self._as_number(bool)

    def __int__(self) -> int:  # type: ignore[override]
        return self._as_number(int)

    def __complex__(self) -> complex:
        return self._as_number(complex)

    def __float__(self) -> float:  # type: ignore[override]
        return self._as_number(float)

    def _as_number(self, kind: Callable[[Any], T]) -> T:
        array = self.read()
        try:
            return kind(array)
        except (TypeError, ValueError, OverflowError) as error:
            raise also_catchable_as(error)(f"{self._node}: {error}", caller_location()) from None

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise LectTypeError("a lazy variable cannot be copied; see its read()", caller_location())

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        return f"<Variable: {self._node}>"


def input(
    shape: Sequence[int],
    dtype: Any = "float32",
    layout: Layout = "NCHW",
    *,
    name: str | None = None,
    target: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    ctx: IrContext | None = None,
) -> Variable:
    """A variable to be written. What depends on it is compiled with the options given here."""
    settings = Settings(context_or_default(ctx), target, precision, threads)
    CompileOptions("full" if precision is None else precision, threads)
    if target is not None:
        settings.ctx.find_target(target)
    node = LazyTensor(settings, _tensor_type(settings.ctx, shape, dtype, layout), layout)
    node.name = name
    return Variable(node)


def constant(values: Any, dtype: Any = None, layout: Layout = "NCHW", **options: Any) -> Variable:
    """A variable that holds a copy of `values` for good. The options are those of `input`."""
    array = as_array(values, "values")
    variable = input(
        array.shape, array.dtype if dtype is None else dtype, unblocked(layout), **options
    )
    variable.set(values)
    return variable.to_layout(layout).fix() if layout == "NC4HW4" else variable.fix()


def _deferred(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    layout: Layout | None = None,
) -> Any:
    """Records a call on variables, and gives variables in place of the tensors that it returns."""
    operands: dict[LazyTensor, None] = {}

    def record(item: Any) -> Any:
        if isinstance(item, Variable):
            operands[item._node] = None
            return item._node
        if isinstance(item, Tensor):
            raise _mixed_with_tracing()
        return frozen_copy(item) if isinstance(item, np.ndarray) else item

    recorded = _mapped(record, (tuple(arguments), keywords))

    def on_tensors(*tensors: Tensor) -> Any:
        given = dict(zip(operands, tensors, strict=True))
        positional, named = _mapped(
            lambda x: given[x] if isinstance(x, LazyTensor) else x, recorded
        )
        return function(*positional, **named)

    call = DeferredCall(on_tensors, list(operands))
    returned = call.abstract_eval()
    nodes = iter(call.add_results([tensor.type for tensor in tensors_in(returned)], layout))
    return _mapped(lambda x: Variable(next(nodes)) if isinstance(x, Tensor) else x, returned)


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)([_mapped(function, part) for part in item])
    if type(item) is dict:
        return {key: _mapped(function, part) for key, part in item.items()}
    return function(item)


def _mixed_with_tracing() -> LectError:
    message = "a lazy variable cannot be used in a traced function; pass what it reads"
    return LectError(message, caller_location())


def _tensor_type(
    ctx: IrContext[Foundation], shape: Sequence[int], dtype: Any, layout: Layout
) -> ShapedType:
    try:
        extents = [operator.index(extent) for extent in shape]
    except TypeError:
        raise LectError(f"a shape is a sequence of integers, not {shape!r:.60}") from None
    check_layout(layout, len(extents))
    return ctx.foundation.tensor_type(extents, dtype)


def _as_elements(values: Any, node: LazyTensor) -> Array:
    """`values` in the node's dtype. Only Python's numbers are converted, and only if they fit."""
    element, array = node.current_type().element_type, as_array(values, node.name or "values")
    if type(values) in (list, tuple, range, bool, int, float, complex) and (
        not array.size or element.kind in _KINDS_THAT_HOLD.get(array.dtype.kind, "")
    ):
        try:
            with np.errstate(over="ignore"):
                array = np.asarray(values, element.dtype)
        except OverflowError as error:
            raise InputError(f"{node}: {error}", caller_location()) from None
    if array.dtype != element.dtype:
        raise InputError(f"{node} holds {element.dtype}, not {array.dtype}", caller_location())
    return array
