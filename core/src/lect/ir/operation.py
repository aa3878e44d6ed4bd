"""Values, operations, blocks and regions: SSA form with use lists."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Generic

from typing_extensions import TypeVar

from lect.errors import LectError, VerificationError
from lect.ir.context import IrContext
from lect.ir.op_interfaces import ConstantLike, Interface, Terminator
from lect.ir.op_kind import OpKind
from lect.ir.types import Attribute, Type
from lect.location import UNKNOWN, Location

T = TypeVar("T")
TypeT = TypeVar("TypeT", bound=Type, default=Type, covariant=True)

# Most values have one use, which needs no container for the garbage collector to visit. A few are
# in a tuple. Past this many a dict of counts takes over, so that removing one stays constant-time.
_FEW_USES = 8
_MAX_SUMMARY = 8  # Operands, results or attributes.

NO_ATTRIBUTES: Mapping[str, Attribute] = {}


class Value(Generic[TypeT]):
    """The result of an op, or the argument of a block. `names` are those that users gave it."""

    __slots__ = ("_uses", "names", "owner", "type")

    def __init__(self, type: TypeT, owner: Operation | Block) -> None:
        self.type = type
        self.owner = owner
        self.names: tuple[str, ...] = ()
        self._uses: Operation | tuple[Operation, ...] | dict[Operation, int] = ()

    @property
    def op(self) -> Operation | None:
        """The op that defines this value; None for the argument of a block."""
        return self.owner if isinstance(self.owner, Operation) else None

    @property
    def index(self) -> int:
        owner = self.owner
        return (owner.results if isinstance(owner, Operation) else owner.arguments).index(self)

    @property
    def users(self) -> list[Operation]:
        """The ops that use this value, each once."""
        return list(dict.fromkeys(self._each_use()))

    def other_user(self, ops: Container[Operation]) -> Operation | None:
        """An op that uses this value and is not among `ops`."""
        return next((user for user in self._each_use() if user not in ops), None)

    @property
    def is_used(self) -> bool:
        return bool(self._uses)

    @property
    def constant(self) -> Any:
        """What this value is known to be, if a constant defines it; otherwise None."""
        constant = self.owner.interface(ConstantLike) if isinstance(self.owner, Operation) else None
        return constant.value if constant else None

    def replace_with(self, other: Value) -> None:
        """Makes all users use `other`, which also takes over this value's names."""
        if other is self:
            return
        uses, self._uses = self._each_use(), ()
        for user in uses:
            if self in user.operands:
                operands = list(user.operands)
                for at, value in enumerate(operands):
                    if value is self:
                        operands[at] = other
                        other._add_use(user)
                user.operands = tuple(operands)
        if self.names:
            other.names += self.names
            self.names = ()

    def _each_use(self) -> Iterable[Operation]:
        return (self._uses,) if isinstance(self._uses, Operation) else self._uses

    def _add_use(self, op: Operation) -> None:
        uses = self._uses
        if not uses:
            self._uses = op
        elif isinstance(uses, Operation):
            self._uses = (uses, op)
        elif isinstance(uses, dict):
            uses[op] = uses.get(op, 0) + 1
        elif len(uses) < _FEW_USES:
            self._uses = uses + (op,)  # noqa: RUF005 (unpacking takes twice as long)
        else:
            self._uses = {user: uses.count(user) for user in uses}
            self._add_use(op)

    def _remove_use(self, op: Operation) -> None:
        uses = self._uses
        if isinstance(uses, Operation):
            self._uses = ()
        elif isinstance(uses, tuple):
            at = uses.index(op)
            self._uses = uses[:at] + uses[at + 1 :]
        elif uses[op] == 1:
            del uses[op]
        else:
            uses[op] -= 1

    def __repr__(self) -> str:
        return f"<Value {' '.join([*self.names[:1], str(self.type)])}>"


class Operation:
    """One op. Make one by calling its definition, or with `Builder.create`.

    `attributes` may be shared among ops: change it through `set_attribute`.
    """

    __slots__ = (
        "attributes",
        "kind",
        "location",
        "next",
        "operands",
        "parent",
        "previous",
        "regions",
        "results",
        "successors",
    )

    def __init__(
        self,
        kind: OpKind,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attributes: Mapping[str, Attribute] = NO_ATTRIBUTES,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        location: Location = UNKNOWN,
    ) -> None:
        self.kind = kind
        self.operands: tuple[Value[Any], ...] = tuple(operands)
        self.results: tuple[Value[Any], ...] = (
            (Value(result_types[0], self),)
            if len(result_types) == 1
            else tuple(map(Value, result_types, repeat(self)))
        )
        self.attributes = attributes or NO_ATTRIBUTES
        self.regions = tuple(regions)
        self.successors = tuple(successors)
        self.location = location
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        for operand in operands:
            operand._add_use(self)
        for region in regions:
            region.parent = self

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def definition(self) -> Any:
        """Its `lect.OpDefinition`; None for an op of an unregistered dialect."""
        return self.kind.definition

    @property
    def ir_context(self) -> IrContext:
        ctx: IrContext = self.kind.ir_context
        return ctx

    @property
    def result(self) -> Value[Any]:
        if len(self.results) != 1:
            raise self.error(f"has {len(self.results)} results, not one")
        return self.results[0]

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent.parent if self.parent and self.parent.parent else None

    def has(self, trait: type[Interface]) -> bool:
        return trait in self.kind.interfaces

    def interface(self, interface: type[T]) -> T | None:
        model = self.kind.interfaces.get(interface)
        return model(self) if model else None  # type: ignore[return-value]

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute as a Python value."""
        found = self.attributes.get(name)
        return default if found is None else found.to_python()

    def set_attribute(self, name: str, value: Any) -> None:
        """Sets an attribute from a Python value; None removes it."""
        attributes = {key: old for key, old in self.attributes.items() if key != name}
        if value is not None:
            attributes[name] = self.ir_context.foundation.attribute(value)
        self.attributes = attributes

    def set_operands(self, operands: Sequence[Value]) -> None:
        for operand in self.operands:
            operand._remove_use(self)
        self.operands = tuple(operands)
        for operand in self.operands:
            operand._add_use(self)

    def detach(self) -> None:
        """Takes the op out of its block, and keeps its operands and uses."""
        block, previous, following = self.parent, self.previous, self.next
        if block is None:
            return
        if previous is None:
            block.first = following
        else:
            previous.next = following
        if following is None:
            block.last = previous
        else:
            following.previous = previous
        block._count -= 1
        # `next` stays, so that an iterator which stands here can go on.
        self.parent = self.previous = None

    def erase(self) -> None:
        for result in self.results:
            if result._uses:
                raise self.error("cannot be erased while its results are used")
        self.detach()
        for op in self.walk() if self.regions else (self,):
            for operand in op.operands:
                operand._remove_use(op)
            op.operands = ()

    def replace_with(self, values: Sequence[Value]) -> None:
        """Erases the op, and has `values` stand for its results."""
        if len(values) != len(self.results):
            raise self.error(f"has {len(self.results)} results, but got {len(values)} for them")
        for result, value in zip(self.results, values, strict=True):
            result.replace_with(value)
        self.erase()

    def walk(self) -> Iterator[Operation]:
        """This op and all inside it, outermost first. The op just given may be erased."""
        pending: list[Iterator[Operation]] = [iter((self,))]
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions and (op.parent is not None or op is self):
                    pending.extend(iter(b) for r in op.regions[::-1] for b in r.blocks[::-1])
                    break
            else:
                pending.pop()

    def error(
        self, message: str, cls: type[LectError] = VerificationError, notes: Iterable[str] = ()
    ) -> LectError:
        """An error about this op, which shows it alone."""
        return cls(f"{self.name}: {message}", self.location, [f"in: {_summary(self)}", *notes])

    def __repr__(self) -> str:
        return _summary(self)


class Block:
    """A list of ops, with arguments. Iteration is safe while ops are inserted and erased."""

    __slots__ = ("_count", "argument_locations", "arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments: tuple[Value[Any], ...] = tuple([Value(t, self) for t in argument_types])
        self.argument_locations: dict[Value[Any], Location] | None = None  # Only texts give any.
        self.parent: Region | None = None
        self.first: Operation | None = None
        self.last: Operation | None = None
        self._count = 0

    def add_argument(self, type: Type) -> Value[Any]:
        self.arguments += (Value(type, self),)
        return self.arguments[-1]

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        """Puts `op` in front of `before`, or at the end, taking it from wherever it was."""
        if before is not None and (before.parent is not self or before is op):
            raise op.error("can be put only in front of another op of the same block", LectError)
        if op.parent is not None:
            op.detach()
        previous = self.last if before is None else before.previous
        op.parent, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        self._count += 1
        return op

    @property
    def terminator(self) -> Operation | None:
        return self.last if self.last is not None and self.last.has(Terminator) else None

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Operation]:
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = op.next if op.parent is self else following
            while op is not None and op.parent is not self:
                op = op.next

    def __reversed__(self) -> Iterator[Operation]:
        return (op for op in list(self)[::-1] if op.parent is self)


class Region:
    """The blocks that an op holds."""

    __slots__ = ("blocks", "parent")

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.parent: Operation | None = None
        self.blocks: list[Block] = []
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> Block:
        block.parent = self
        self.blocks.append(block)
        return block

    @property
    def block(self) -> Block:
        if len(self.blocks) != 1:
            raise VerificationError(f"expected a region of one block, not {len(self.blocks)}")
        return self.blocks[0]

    def captures(self) -> list[Value[Any]]:
        """The values from outside that ops inside use, in the order of their first use."""
        ops = [inner for block in self.blocks for op in block for inner in op.walk()]
        inside = {*ops, *self.blocks, *(b for op in ops for r in op.regions for b in r.blocks)}
        return list({v: None for op in ops for v in op.operands if v.owner not in inside})

    def structure(self) -> Hashable:
        """A key that is equal for regions which do the same to their arguments and captures."""
        ops = [inner for block in self.blocks for op in block for inner in op.walk()]
        blocks = [*self.blocks, *(b for op in ops for r in op.regions for b in r.blocks)]
        values = [*(a for b in blocks for a in b.arguments), *(v for op in ops for v in op.results)]
        numbers: dict[object, int] = {x: number for number, x in enumerate([*blocks, *values])}

        def key(op: Operation) -> Hashable:
            used = [numbers.get(x, x) for x in (op.parent, *op.operands, *op.successors)]
            return op.kind, *used, *op.attributes.items()

        return *[value.type for value in values], *map(key, ops)


def _summary(op: Operation) -> str:
    """One short line for an op, without its regions or weights."""
    attributes = _few([f"{name or '<>'} = {a!s:.60}" for name, a in op.attributes.items()])
    operands = _few([str(value.type) for value in op.operands])
    results = _few([str(value.type) for value in op.results])
    return f"{op.name}({operands}){f' {{{attributes}}}' if attributes else ''} -> ({results})"


def _few(items: list[str]) -> str:
    more = [f"and {len(items) - _MAX_SUMMARY} more"] if len(items) > _MAX_SUMMARY else []
    return ", ".join([f"{item:.200}" for item in items[:_MAX_SUMMARY]] + more)
