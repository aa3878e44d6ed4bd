"""Pickles a program as its text and its weights. It comes back in the default context."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lect.context import IrContext
from lect.dialect import Dialect
from lect.errors import LectError
from lect.ir.program import Program
from lect.text.parser import parse
from lect.text.printer import Printer
from lect.text.scanner import ParseError
from lect.text.source import Array


def reduce(program: Program) -> tuple[Any, ...]:
    printer = Printer(program, generic=True, locations=True)
    text = printer.text(weights=False)
    weights = dict(printer.resources)
    try:  # The parser limits nesting and the length of sizes, which the builder does not.
        parse(text, program.ir_context, True, verify=False, resources=weights)
    except ParseError as error:
        raise LectError(f"cannot pickle a program that would not load: {error.message}") from None
    dialects = [_reference(dialect) for dialect in printer.dialects]
    return restore, (text, weights, dialects, program.source.shows_locations)


def _reference(dialect: Dialect) -> type[Dialect] | str:
    """A dialect's name; or its class, where no plugin gives it and pickle can import it."""
    cls = type(dialect)
    by_name = cls.name in dialect.ir_context.available_dialects or "<locals>" in cls.__qualname__
    return cls.name if by_name else cls


def restore(
    text: str,
    weights: Mapping[str, Array | None],
    dialects: list[type[Dialect] | str],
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
