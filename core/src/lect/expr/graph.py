"""The graph behind lazy variables: what each depends on, and what is known of it so far."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from lect.arrays.conversion import Array
from lect.compilation.compiler import compile
from lect.errors import InputError, LectError
from lect.execution.executable import Executable
from lect.expr.layouts import Info, Layout, convert_layout, unblocked
from lect.ir.builder import Builder
from lect.ir.context import IrContext
from lect.ir.type_interfaces import ShapedType
from lect.location import Location, caller_location
from lect.tracing.tensor import Tensor, constant
from lect.tracing.trace import trace


@dataclass(frozen=True)
class Settings:
    """How a variable is computed. Each is None unless one of its inputs says."""

    ctx: IrContext
    target: str | None = None
    precision: str | None = None
    threads: int | None = None

    @classmethod
    def common(cls, all: Sequence[Settings]) -> Settings:
        merged: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            given = list(dict.fromkeys(filter(None, (getattr(s, field.name) for s in all))))
            if len(given) > 1:
                raise LectError(
                    f"cannot combine variables of {field.name}={given[0]!r} and {given[1]!r}",
                    caller_location(),
                )
            merged[field.name] = given[0] if given else None
        return cls(**merged)


class LazyTensor:
    """One tensor. With neither a `producer` nor `is_constant`, it is an input.

    `type` is None after a resize upstream, and `array` while it is stale or not yet written.
    """

    def __init__(
        self,
        settings: Settings,
        type: ShapedType,
        layout: Layout,
        producer: DeferredCall | None = None,
    ) -> None:
        self.settings = settings
        self.type: ShapedType | None = type
        self.layout: Layout = layout
        self.producer = producer
        self.is_constant = False
        self.array: Array | None = None
        self.name: str | None = None
        self.location = caller_location()
        self.users: WeakSet[DeferredCall] = WeakSet()

    def __str__(self) -> str:
        role = "computed variable" if self.producer else "constant" if self.is_constant else "input"
        return f"the {role} " + (repr(self.name) if self.name else f"made at {self.location}")

    def current_type(self) -> ShapedType:
        if self.type is None:
            assert self.producer is not None
            for call in self.producer.topological_order(lambda node: node.type is None):
                call.retype()
        assert self.type is not None
        return self.type

    def info(self) -> Info:
        type = self.current_type()
        shape: Any = type.shape if _is_static(type) else self.read().shape
        return Info(tuple(shape), type.element_type.dtype, self.layout)

    def read(self) -> Array:
        if self.array is None:
            if self.producer is None:
                raise InputError(f"{self} has not been written", caller_location())
            self.current_type()  # After a resize, shapes that no longer fit are reported first.
            self.producer.compute()
        assert self.array is not None
        return self.array

    def dependants(self) -> Iterator[DeferredCall]:
        seen, pending = set(self.users), list(self.users)
        while pending:
            call = pending.pop()
            yield call
            fresh = {user for node in call.results.values() for user in node.users} - seen
            seen |= fresh
            pending += fresh

    def values_changed(self) -> None:
        for call in self.dependants():
            for node in call.results.values():
                node.array = None

    def shape_changed(self) -> None:
        for call in self.dependants():
            call.executable = None
            for node in call.results.values():
                node.array = node.type = None

    def fix(self) -> None:
        array, info = self.read(), self.info()
        self.type = self.settings.ctx.foundation.tensor_type(
            info.shape, self.current_type().element_type
        )
        self.array = frozen_copy(array)
        if call := self.producer:
            call.results = {at: node for at, node in call.results.items() if node is not self}
            call.executable = None
        self.producer, self.is_constant = None, True
        for dependant in self.dependants():
            dependant.executable = None


class DeferredCall:
    """One call of an op or a NumPy function: `function` takes a traced tensor for each operand."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[LazyTensor]) -> None:
        self.function = function
        self.operands = operands
        self.settings = Settings.common([node.settings for node in operands])
        self.location: Location = caller_location()
        self.results: dict[int, LazyTensor] = {}
        self.executable: Executable | None = None
        self._inputs: list[LazyTensor] = []

    def abstract_eval(self) -> Any:
        """What the function gives in a program of its own, which is good for types alone."""
        returned: list[Any] = []
        types = [node.current_type() for node in self.operands]
        trace(lambda *tensors: returned.append(self._build(tensors)), *types, ctx=self.settings.ctx)
        return returned[0]

    def add_results(self, types: Sequence[ShapedType], layout: Layout | None) -> list[LazyTensor]:
        for node in self.operands:
            node.users.add(self)
        for at, type in enumerate(types):
            self.results[at] = LazyTensor(
                self.settings, type, layout or self._layout_for(type), self
            )
        return list(self.results.values())

    def retype(self) -> None:
        tensors = tensors_in(self.abstract_eval())
        for at, node in self.results.items():
            node.type = tensors[at].type

    def topological_order(
        self, follow: Callable[[LazyTensor], bool] = lambda node: True
    ) -> list[DeferredCall]:
        """The calls that this one needs, each after its own, and then this one."""
        order: list[DeferredCall] = []
        seen, stack = {self}, [(self, iter(self.operands))]
        while stack:
            call, operands = stack[-1]
            earlier = (
                n.producer for n in operands if n.producer and n.producer not in seen and follow(n)
            )
            if found := next(earlier, None):
                seen.add(found)
                stack.append((found, iter(found.operands)))
            else:
                order.append(call)
                stack.pop()
        return order

    def compute(self) -> None:
        """Gives every result its array."""
        if self.executable is None:
            self.executable = self._compile()
        outputs = self.executable.execute([node.read() for node in self._inputs])
        for node, array in zip(self.results.values(), outputs, strict=True):
            array.flags.writeable = False
            node.array = array

    def _compile(self) -> Executable:
        calls, settings = self.topological_order(), self.settings
        leaves = {node: None for call in calls for node in call.operands if node.producer is None}
        self._inputs = [node for node in leaves if not node.is_constant]

        def program(*inputs: Tensor) -> list[Tensor]:
            stored = dict(zip(self._inputs, inputs, strict=True))
            stored |= {node: constant(node.array) for node in leaves if node.is_constant}
            tensors = {node: _unpacked(node, tensor) for node, tensor in stored.items()}
            for call in calls:
                built = tensors_in(call._build([tensors[node] for node in call.operands]))
                tensors.update({node: built[at] for at, node in call.results.items()})
            return [
                convert_layout(tensors[node], source=unblocked(node.layout), to=node.layout)
                for node in self.results.values()
            ]

        traced = trace(program, *[node.read() for node in self._inputs], ctx=settings.ctx)
        return compile(traced, settings.target, settings.precision or "full", settings.threads)

    def _build(self, tensors: Iterable[Tensor]) -> Any:
        Builder.current().location = self.location
        return self.function(*tensors)

    def _layout_for(self, type: ShapedType) -> Layout:
        """That of an operand of the same rank. NCHW is also what has none, so others go first."""
        peers = [n.layout for n in self.operands if len(n.current_type().shape) == len(type.shape)]
        layout: Layout = max(peers, key=lambda layout: layout != "NCHW", default="NCHW")
        return layout if _is_static(type) else unblocked(layout)


def tensors_in(returned: Any) -> list[Tensor]:
    items = returned if isinstance(returned, (tuple, list)) else [returned]
    return [item for item in items if isinstance(item, Tensor)]


def frozen_copy(array: Array) -> Array:
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _is_static(type: ShapedType) -> bool:
    return all(isinstance(extent, int) for extent in type.shape)


def _unpacked(node: LazyTensor, stored: Tensor) -> Any:
    if node.layout != "NC4HW4":
        return stored
    channels = node.current_type().shape[1]
    return convert_layout(stored, source="NC4HW4", to="NCHW", channels=channels)
