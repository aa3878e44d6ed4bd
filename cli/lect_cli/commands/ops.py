"""`lect ops`: the reference of the ops, taken from their declarations."""

from __future__ import annotations

import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import click

import lect
from lect_cli.files import write_text
from lect_cli.terminal import json_option


@dataclass(frozen=True)
class Entry:
    name: str
    signature: str
    traits: list[str]
    doc: str


@click.command()
@click.argument("names", nargs=-1, metavar="[DIALECT | OP]...")
@click.option("--markdown", is_flag=True, help="Print a reference page.")
@json_option
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write to a file.")
def ops(names: Sequence[str], markdown: bool, as_json: bool, output: Path | None) -> None:
    """Document the ops of the installed plugins.

    \b
    Examples:
      lect ops
      lect ops nn.softmax
      lect ops audio --markdown -o ops.md
    """
    if markdown and as_json:
        raise click.UsageError("--markdown and --json exclude each other")
    ctx = lect.IrContext.instance()
    chosen = [op for name in names or sorted(ctx.available_dialects) for op in _find(ctx, name)]
    entries = [_describe(op) for op in dict.fromkeys(chosen)]
    if as_json:
        lines = [json.dumps([asdict(entry) for entry in entries], indent=2)]
    else:
        lines = list(_markdown(entries) if markdown else _plain(entries))
    write_text("\n".join(lines).rstrip() + "\n", output)


def _find(ctx: lect.IrContext, name: str) -> list[lect.OpDefinition]:
    if "." in name:
        return [op for op in [ctx.op_kind(name).definition] if isinstance(op, lect.OpDefinition)]
    return sorted(ctx.get_or_register_dialect(name).ops.values(), key=lambda op: op.name)


def _describe(op: lect.OpDefinition) -> Entry:
    traits = {
        base.__name__
        for trait in op.traits
        for base in inspect.getmro(trait)
        if base not in (lect.Interface, object) and not base.__name__.startswith("_")
    }
    return Entry(op.name, _signature(op), sorted(traits), inspect.getdoc(op.function) or "")


class _Verbatim(str):
    __repr__ = str.__str__


def _signature(op: lect.OpDefinition) -> str:
    """The op's signature, with annotations as their author would write them."""

    def spelled(annotation: object) -> _Verbatim:
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        return _Verbatim(re.sub(r"\b(\w+\.)+(?=[A-Za-z])", "", text))

    declared = inspect.signature(op.function)
    parameters = [p.replace(annotation=spelled(p.annotation)) for p in declared.parameters.values()]
    returns = spelled(declared.return_annotation)
    return f"{op.name}{declared.replace(parameters=parameters, return_annotation=returns)}"


def _plain(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        traits = f"Traits: {', '.join(entry.traits)}" if entry.traits else ""
        yield entry.signature
        yield textwrap.indent(f"{entry.doc}\n{traits}".strip(), "    ") + "\n"


def _markdown(entries: Sequence[Entry]) -> Iterator[str]:
    yield "# Ops\n"
    yield "`lect ops --markdown` writes this page from the ops' declarations. Positional parameters"
    yield "are operands, and those after the `*` are attributes or regions.\n"
    for dialect, group in itertools.groupby(entries, lambda entry: entry.name.partition(".")[0]):
        yield f"## {dialect}\n"
        for entry in group:
            yield f"### {entry.name}\n\n```text\n{entry.signature}\n```\n"
            if entry.doc:
                yield f"{entry.doc}\n"
            if entry.traits:
                yield f"Traits: {', '.join(entry.traits)}.\n"
