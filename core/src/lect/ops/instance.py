"""An op's function, run once for given operand types and attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lect import sizes
from lect.callbacks import raised
from lect.errors import LectError
from lect.ir.builder import Builder
from lect.ir.cloning import symbols_in, with_symbols
from lect.ir.context import IrContext
from lect.ir.conversion import name_of
from lect.ir.op_interfaces import AssertionLike, LowLevel
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.location import UNKNOWN
from lect.ops.signature import Results, Signature
from lect.sizes import Dim, Size
from lect.tracing.tensor import Tensor, wrap


@dataclass(frozen=True, slots=True)
class Instance:
    """`own_symbols` are the sizes that the op learns from its data. Each op has its own.

    `traced` holds all that the function built. It is the `body`, unless the function gave types.
    """

    result_types: tuple[Type, ...]
    traced: Block
    body: Block | None
    own_symbols: frozenset[str]

    def conditions(self) -> list[AssertionLike]:
        """What the function requires of the operands' sizes, and so a kernel may take for given."""
        found = []
        for op in self.traced:
            if assertion := op.interface(AssertionLike):
                found.append(assertion)
            elif op.definition and op.operands and not op.regions:
                found += op.definition.instance(op).conditions()
        return [each for each in found if not sizes.symbols(each.size) & self.own_symbols]

    @property
    def is_primitive(self) -> bool:
        return self.body is None or any(op.has(LowLevel) for op in self.body)

    def fresh_result_types(self) -> tuple[Type, ...]:
        if not self.own_symbols:
            return self.result_types
        fresh = {name: sizes.fresh() for name in sorted(self.own_symbols)}
        return with_symbols(self.result_types, fresh)

    def symbols_of(self, op: Operation) -> dict[str, Size]:
        """What `op` calls each of `own_symbols`."""
        found: dict[str, Size] = {}
        for mine, result in zip(self.result_types, op.results, strict=False):
            if isinstance(mine, ShapedType) and isinstance(result.type, ShapedType):
                for size, theirs in zip(mine.shape, result.type.shape, strict=False):
                    if isinstance(size, Dim) and size.name in self.own_symbols:
                        found.setdefault(size.name or "", theirs)
        return {name: found.get(name, sizes.fresh()) for name in sorted(self.own_symbols)}

    def check_results(self, op: Operation) -> None:
        expected = self.result_types
        if self.own_symbols:
            expected = with_symbols(expected, self.symbols_of(op))
        actual = tuple([result.type for result in op.results])
        if actual != expected:
            raise LectError(f"must give {_listed(expected)}, not {_listed(actual)}")

    def inline(self, op: Operation) -> list[Operation]:
        """Replaces `op` with a copy of the body, and gives the new ops."""
        assert self.body is not None and op.parent is not None
        block, start = op.parent, op.previous
        values = Builder.at(op).inline(self.body, op.operands, self.symbols_of(op))
        created = []
        new = start.next if start else block.first
        while new is not None and new is not op:
            created.append(new)
            new = new.next
        op.replace_with(values)
        return created


def _listed(types: Sequence[Type]) -> str:
    return ", ".join(map(str, types)) or "nothing"


def instantiate(
    ctx: IrContext,
    function: Callable[..., Any],
    signature: Signature,
    operand_types: Sequence[Type],
    segments: Sequence[int],
    attributes: Mapping[str, Any],
    regions: Sequence[Region] = (),
) -> Instance:
    """Calls an op's function, or a traced kernel that stands for it, on stand-in operands."""
    block = Block(operand_types)
    declared = [o for o, n in zip(signature.operands, segments, strict=True) for _ in range(n)]
    flat: list[Value | Tensor] = []
    for operand, value in zip(declared, block.arguments, strict=True):
        if value.type.ir_context is not ctx:
            raise LectError(f"the operand {operand.name!r} belongs to another context")
        if not isinstance(value.type, operand.type):
            wanted = "tensor" if operand.is_tensor else name_of(operand.type)
            raise LectError(f"the operand {operand.name!r} must be a {wanted}, not {value.type}")
        flat.append(Tensor(value) if operand.is_tensor else value)
    with Builder(ctx, block, location=UNKNOWN) as builder:
        keywords = signature.keywords(attributes, ctx)
        named_regions = signature.named_regions(regions)
        try:
            returned = function(*signature.arguments(flat, segments), **keywords, **named_regions)
        except (LectError, MemoryError):
            raise
        except Exception as error:
            raise raised("its function", error) from error
        items = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        if signature.results is Results.GIVEN or (returned is None and not signature.many_results):
            items = []
        body = None
        for item in items:
            if isinstance(item, type):
                message = f"its function returned the class {item.__name__}; its `get` gives a type"
                raise LectError(message)
        if not all(isinstance(item, Type) for item in items):
            body = block
            values = [wrap(item).value for item in items]
            ctx.foundation.terminate(builder, values)
            items = [value.type for value in values]
        elif signature.results is Results.BODY:
            hint = "; an op that gives only types is annotated `-> lect.Type`" if items else ""
            raise LectError(f"its function returned no tensor{hint}")
        if signature.results is not Results.GIVEN:
            signature.check_results(items)
    outer = [v.type for region in regions for v in region.captures()]
    if body is not None:  # The sizes in a region that it has inlined are the program's.
        outer += [v.type for r in regions for b in r.blocks for op in b for v in op.results]
    known = symbols_in((*operand_types, *keywords.values(), *outer))
    made = (*items, *(result.type for op in body or () for result in op.results))
    return Instance(tuple(items), block, body, symbols_in(made) - known)
