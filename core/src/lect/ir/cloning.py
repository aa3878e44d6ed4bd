"""Copies of ops and regions."""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, overload

from lect import sizes
from lect.ir.op_interfaces import NoTerminator
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Attribute, Type
from lect.location import Location
from lect.sizes import Dim, Size

_TYPE = attrgetter("type")
_NO_SYMBOLS: frozenset[str] = frozenset()


class Cloner:
    """Copies ops, and remembers in `values` which copy stands for which value.

    A value that it has not seen stands for itself. On request the copies get a new `location`,
    and have symbols replaced as `symbols` says.
    """

    def __init__(
        self,
        values: Mapping[Value, Value] | None = None,
        *,
        location: Location | None = None,
        symbols: Mapping[str, Size] | None = None,
    ) -> None:
        self.values: dict[Value, Value] = dict(values or {})
        self._blocks: dict[Block, Block] = {}
        self._location = location
        self._symbols = symbols

    def op(self, op: Operation) -> Operation:
        values, results, attributes = self.values, op.results, op.attributes
        types = list(map(_TYPE, results))
        if self._symbols:
            types = [self._type(t) for t in types]
            attributes = {name: self._attribute(a) for name, a in attributes.items()}
        copy = Operation(
            op.kind,
            tuple(map(values.get, op.operands, op.operands)),
            types,
            attributes,
            op.regions and tuple(map(self.region, op.regions)),
            op.successors and tuple(map(self._blocks.get, op.successors, op.successors)),
            self._location or op.location,
        )
        for at, new in enumerate(copy.results):
            values[results[at]] = new
            new.names = results[at].names
        return copy

    def region(self, region: Region) -> Region:
        copy = Region()
        for block in region.blocks:
            twin = self._blocks[block] = copy.append(
                Block(self._type(argument.type) for argument in block.arguments)
            )
            for old, new in zip(block.arguments, twin.arguments, strict=True):
                self.values[old] = new
                new.names = old.names
            if places := block.argument_locations:
                twin.argument_locations = {self.values[old]: at for old, at in places.items()}
        for block, twin in zip(region.blocks, copy.blocks, strict=True):
            for op in block:
                twin.insert(self.op(op))
        # A value may be used ahead of its definition: in a later block, or in a graph.
        holder = region.parent
        is_graph = holder and (not holder.definition or holder.has(NoTerminator))
        if len(region.blocks) > 1 or is_graph:
            self._redirect_early_uses(region, copy)
        return copy

    def _redirect_early_uses(self, region: Region, copy: Region) -> None:
        for block in region.blocks:
            for old in (result for op in block for result in op.results):
                for user in old.users:
                    if _is_inside(user, copy):
                        user.set_operands([self.values.get(v, v) for v in user.operands])

    def _type(self, type: Type) -> Type:
        return with_symbols(type, self._symbols) if self._symbols else type

    def _attribute(self, attribute: Attribute) -> Attribute:
        old = attribute.to_python() if attribute.interned else None
        if not symbols_in(old):
            return attribute
        new = with_symbols(old, self._symbols or {})
        converted: Attribute = attribute.ir_context.foundation.attribute(new)
        return converted


def _is_inside(op: Operation | None, region: Region) -> bool:
    while op is not None and op.parent is not None and op.parent.parent is not region:
        op = op.parent_op
    return op is not None and op.parent is not None


@overload
def with_symbols(value: tuple[Type, ...], symbols: Mapping[str, Size]) -> tuple[Type, ...]: ...
@overload
def with_symbols(value: Any, symbols: Mapping[str, Size]) -> Any: ...


def with_symbols(value: Any, symbols: Mapping[str, Size]) -> Any:
    """A size, a type or a tuple of such, with its symbols replaced."""
    if isinstance(value, Dim):
        return sizes.substitute(value, symbols)
    if isinstance(value, ShapedType):
        return value.with_shape(with_symbols(value.shape, symbols))
    if isinstance(value, tuple):
        return tuple(with_symbols(item, symbols) for item in value)
    return value


def symbols_in(value: Any) -> frozenset[str]:
    """The symbols of a size, a type or a tuple of such."""
    if isinstance(value, Dim):
        return value.symbols
    if isinstance(value, ShapedType):
        value = value.shape
    found = _NO_SYMBOLS
    if isinstance(value, tuple):
        for item in value:
            if type(item) is not int and (more := symbols_in(item)):
                found |= more
    return found
