"""A program, which is a module with an entry function, and how one is parsed and pickled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lect.arrays.float_mode import in_default_float_mode
from lect.errors import LectError, also_catchable_as, suggestion
from lect.files.mapping import mapped_weights
from lect.foundation import Foundation
from lect.ir.builder import Builder
from lect.ir.cloning import Cloner
from lect.ir.context import IrContext, context_or_default
from lect.ir.function_interfaces import FunctionLike
from lect.ir.operation import Operation, Value
from lect.ir.state import ATTRIBUTE, checked_state
from lect.ir.storage import DialectBase
from lect.ir.types import Type
from lect.ir.verifier import verify
from lect.sizes import Size
from lect.text.op_parser import Parser
from lect.text.printer import Printer
from lect.text.scanner import ParseError
from lect.text.source import Array, Source

ENTRY = "main"
LIKELY_SIZES = "lect.likely_sizes"


class Program:
    """A module whose function `main` is what runs.

    `len`, indexing and iteration cover the ops of `main`, without its terminator.
    """

    def __init__(self, module: Operation, source: Source | None = None) -> None:
        self.module = module
        self.source = source or Source()

    @classmethod
    def create(cls, ctx: IrContext, inputs: dict[str, Type] | None = None) -> Self:
        """An empty program. Fill it through `builder()`, then call `set_outputs`."""
        ctx = context_or_default(ctx)
        module = ctx.foundation.module()
        module.regions[0].block.insert(ctx.foundation.function(ENTRY, inputs or {}))
        return cls(module)

    @property
    def ir_context(self) -> IrContext[Foundation]:
        return self.module.ir_context

    @property
    def functions(self) -> dict[str, FunctionLike]:
        ops = (op for block in self.module.regions[0].blocks for op in block)
        return {f.name: f for op in ops if (f := op.interface(FunctionLike))}

    @property
    def main(self) -> FunctionLike:
        try:
            return self.functions[ENTRY]
        except KeyError:
            raise LectError(f"the program has no function @{ENTRY}", self.module.location) from None

    @property
    def inputs(self) -> dict[str, Value[Any]]:
        main = self.main
        return dict(zip(main.input_names, main.block.arguments, strict=True))

    @property
    def outputs(self) -> dict[str, Value[Any]]:
        main = self.main
        terminator = main.block.terminator
        return dict(zip(main.output_names, terminator.operands if terminator else (), strict=True))

    @property
    def state(self) -> dict[str, str]:
        """For each input that a session keeps, the output that is its next value. Assign to it."""
        main = self.main
        return checked_state(main, main.subject.attribute(ATTRIBUTE, {}))

    @state.setter
    def state(self, state: Mapping[str, str]) -> None:
        self.main.subject.set_attribute(ATTRIBUTE, checked_state(self.main, state) or None)

    def expect_sizes(self, likely: Mapping[str, Size]) -> None:
        """Says what some sizes of the inputs are in most calls, as numbers or in terms of others.

        `lect.compile` specialises the program to them, and compiles it for all sizes only when a
        call first needs that.
        """
        self.main.subject.set_attribute(LIKELY_SIZES, dict(likely) or None)

    def builder(self) -> Builder:
        """A builder for ops that go at the end of `main`."""
        block = self.main.block
        return Builder(self.ir_context, block, block.terminator)

    def set_outputs(self, values: Sequence[Value], names: Sequence[str] | None = None) -> None:
        """State whose output is not among them becomes an ordinary input."""
        main = self.main
        main.set_outputs(values, names)
        if state := main.subject.attribute(ATTRIBUTE):
            kept = set(main.output_names)
            self.state = {input: output for input, output in state.items() if output in kept}

    def values(self, names: Sequence[str]) -> list[Value[Any]]:
        """The inputs, outputs and named intermediate values of `main` with these names."""
        values = [*self.main.block.arguments, *(result for op in self for result in op.results)]
        known = {n: value for value in values for n in value.names} | self.inputs | self.outputs
        for name in names:
            if name not in known:
                raise LectError(f"the program has no value {name!r}{suggestion(name, known)}")
        return [known[name] for name in names]

    def walk(self) -> Iterator[Operation]:
        """Every op, the module first."""
        return self.module.walk()

    def mapped_weights(self) -> list[Array]:
        """The large constants that lie in a file."""
        return mapped_weights(self.walk())

    def verify(self) -> None:
        verify(self.module)

    def clone(self) -> Program:
        return Program(Cloner().op(self.module), self.source)

    def to_text(
        self, *, generic: bool = False, locations: bool | None = None, weights: bool | None = None
    ) -> str:
        """The program in the readable form, or in MLIR's `generic` one.

        `locations` are left out by default, unless they came with a foreign text. `weights` says
        whether the text holds the large constants too; by default it does up to 64 KiB of them.
        """
        return Printer(self, generic=generic, locations=locations).text(weights=weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce(self)

    def __deepcopy__(self, memo: object = None) -> Program:
        return self.clone()

    __copy__ = __deepcopy__

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Program of {', '.join(f'@{name}' for name in self.functions) or 'no functions'}>"

    def _repr_html_(self) -> str:
        from lect.text.notebook import as_html  # Slow to import, and only notebooks need it.

        title, ends = repr(self)[1:-1], ""
        if ENTRY in self.functions and self.main.subject.regions[0].blocks:
            title = f"Program of {len(self):,} op{'s' * (len(self) != 1)}"
            ends = " → ".join(", ".join(end) or "nothing" for end in (self.inputs, self.outputs))
        return as_html(self.to_text(weights=False), title, ends)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Operation]:
        block = self.main.block
        terminator = block.terminator
        return (op for op in block if op is not terminator)

    def __len__(self) -> int:
        block = self.main.block
        return len(block) - (block.terminator is not None)

    def __getitem__(self, index: int) -> Operation:
        try:
            return list(self)[index]
        except (IndexError, TypeError) as error:
            message = f"a program of {len(self)} ops has no op {index!r:.60}"
            raise also_catchable_as(error)(message) from None


@in_default_float_mode
def parse(
    text: str | bytes,
    ctx: IrContext | None = None,
    allow_unregistered: bool = False,
    filename: str = "<text>",
    *,
    verify: bool = True,
    resources: Mapping[str, Array | None] | None = None,
) -> Program:
    """Reads a program from MLIR text. Ops that stand outside a module are put into one.

    With `allow_unregistered`, the ops, types and attributes that no plugin gives are kept as they
    are. `resources` holds the bytes of large constants that the text names but does not contain.
    """
    parser = Parser(
        text,
        context_or_default(ctx),
        filename,
        allow_unregistered=allow_unregistered,
        resources=resources,
    )
    program = Program(*parser.program())
    if verify:
        try:
            program.verify()
        except LectError as error:
            if error.location and not parser.saw_locations:
                error.notes[:0] = parser.excerpt(error.location)
            raise
    return program


def _reduce(program: Program) -> tuple[Any, ...]:
    """A pickle holds the text and the weights. The program comes back in the default context."""
    printer = Printer(program, generic=True, locations=True)
    text = printer.text(weights=False)
    weights = dict(printer.resources)
    try:  # The parser limits nesting and the length of sizes, which the builder does not.
        parse(text, program.ir_context, True, verify=False, resources=weights)
    except ParseError as error:
        raise LectError(f"cannot pickle a program that would not load: {error.message}") from None
    dialects = [_reference(dialect) for dialect in printer.dialects]
    return restore, (text, weights, dialects, program.source.shows_locations)


def _reference(dialect: DialectBase) -> type[DialectBase] | str:
    """A dialect's name; or its class, where no plugin gives it and pickle can import it."""
    cls = type(dialect)
    by_name = cls.name in dialect.ir_context.available_dialects or "<locals>" in cls.__qualname__
    return cls.name if by_name else cls


def restore(
    text: str,
    weights: Mapping[str, Array | None],
    dialects: list[type[DialectBase] | str],
    shows_locations: bool,
) -> Program:
    ctx = IrContext.instance()
    for dialect in dialects:
        try:
            ctx.get_or_register_dialect(dialect)
        except LectError as error:
            error.message = f"cannot unpickle the program: {error.message}"
            raise
    for array in weights.values():
        if array is not None:
            array.flags.writeable = False
    program = parse(text, ctx, True, "<pickle>", verify=False, resources=weights)
    program.source = replace(program.source, shows_locations=shows_locations)
    return program
