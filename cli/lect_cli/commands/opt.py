"""`lect opt`: reads a program, runs passes on it, and writes it."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import lect
from lect_cli.diagnostics import SEPARATOR, mismatches, split_cases
from lect_cli.files import check_not_an_input, write_text
from lect_cli.inputs import Pins, pin_option
from lect_cli.models import load_program, parse_program
from lect_cli.terminal import print_table, printable, progress, report, showing_reports

_STREAM = Path("-")
_TEXT_ENDING = ".mlir"


def _list_passes(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    rows = []
    for name, cls in lect.available_passes(lect.IrContext.instance()).items():
        options = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        summary = (inspect.getdoc(cls) or "").partition("\n")[0]
        rows.append([f"{name}{{{' '.join(options)}}}" if options else name, summary])
    print_table(["pass", "what it does"], rows)
    context.exit()


@click.command()
@click.argument("file", type=Path)
@click.option("-p", "--passes", multiple=True, metavar="PASS,PASS", help="The passes, in order.")
@click.option("-o", "--output", type=Path, default="-", metavar="FILE", help="Write to a file.")
@click.option("--generic", is_flag=True, help="Write the form that every MLIR tool reads.")
@click.option(
    "--allow-unregistered-dialect",
    "allow_unregistered",
    is_flag=True,
    help="Keep the ops, types and attributes of unknown dialects.",
)
@click.option(
    "--weights/--no-weights",
    default=None,
    help="Print the large constants too. By default, unless it is to a terminal.",
)
@pin_option
@click.option("--fetch", multiple=True, metavar="NAME", help="Make these values the outputs.")
@click.option("--target", metavar="NAME", help="Also apply this target's own rewrites.")
@click.option("--timing", is_flag=True, help="Report the time of each pass.")
@click.option("--dump", is_flag=True, help="Report the program after each pass that changes it.")
@click.option(
    "--explain", metavar="REWRITE", help="Report why a rewrite does not match the result."
)
@click.option(
    "--split-input-file", "splits", is_flag=True, help="Take each case between // ----- alone."
)
@click.option(
    "--verify-diagnostics",
    "verifies",
    is_flag=True,
    help="Check errors against expected-error comments.",
)
@click.option(
    "--list-passes",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_passes,
    help="List the passes, and exit.",
)
def opt(
    file: Path,
    passes: Sequence[str],
    output: Path,
    generic: bool,
    allow_unregistered: bool,
    weights: bool | None,
    pins: Pins,
    fetch: Sequence[str],
    target: str | None,
    timing: bool,
    dump: bool,
    explain: str | None,
    splits: bool,
    verifies: bool,
) -> None:
    """Verify a program, run passes on it, and print or save it.

    FILE may be - for standard input. Reports go to standard error.

    \b
    Examples:
      lect opt model.onnx -p canonicalize,cse -o model.mlir
      lect opt model.mlir -p decompose --generic | mlir-opt --allow-unregistered-dialect
      lect opt model.onnx -p canonicalize --explain audio.find_snake -o /dev/null
    """
    if weights is None and not (output == _STREAM and sys.stdout.isatty()):
        weights = True  # Whatever reads this text has no other way to get them.

    options: dict[str, Any] = {"allow_unregistered": True} if allow_unregistered else {}

    def transform(program: lect.Program) -> lect.Program:
        timer = lect.PassTimer()
        with showing_reports(), progress("Running the passes"):
            instruments = [lect.IrDump(), timer] if dump else [timer]
            lect.apply_passes(
                program, passes, fetch=fetch or None, target=target, instruments=instruments
            )
        if timing:
            click.echo(timer, err=True)
        if explain is not None:
            _explain(program, explain)
        return program

    def run_case(text: str, name: str) -> str:
        program = parse_program(text.encode(), name, pins, **options)
        return transform(program).to_text(generic=generic, weights=weights)

    if splits or verifies:
        _run_cases(file, output, run_case, splits, verifies)
        return
    if file == _STREAM:
        program = parse_program(*_read_text(file), pins, **options)
    else:
        program = load_program(file, pins, **options)
    # Text holds a program exactly, so it may be rewritten in place. An export to ONNX does not.
    in_place = file.suffix.lower() in ("", _TEXT_ENDING) and output.suffix == file.suffix
    weight_files = program.source.files[1:]
    check_not_an_input(output, weight_files if in_place else [file, *weight_files])
    transform(program)
    if output.suffix:
        is_text = output.suffix.lower() == _TEXT_ENDING
        lect.save(program, output, **({"generic": generic} if is_text or generic else {}))
    else:
        write_text(program.to_text(generic=generic, weights=weights), output)


def _run_cases(
    file: Path, output: Path, run_case: Callable[[str, str], str], splits: bool, verifies: bool
) -> None:
    """A case that fails does not stop the others, whose results are still printed."""
    if {file.suffix.lower(), output.suffix.lower()} - {"", _TEXT_ENDING}:
        raise click.UsageError("--split-input-file and --verify-diagnostics are for MLIR text")
    check_not_an_input(output, [file])  # The comments and the failing cases would be lost.
    data, name = _read_text(file)
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    printed, has_failed = [], False
    for case in split_cases(text) if splits else [text]:
        error = None
        try:
            printed.append(run_case(case, name))
        except lect.LectError as raised:
            printed.append("")
            error = raised
        for failure in mismatches(case, name, error) if verifies else filter(None, [error]):
            report("error", str(failure))
            has_failed = True
    if output == _STREAM or not has_failed:
        write_text(f"{SEPARATOR}\n".join(printed), output)
    if has_failed:
        raise click.exceptions.Exit(1)


def _read_text(file: Path) -> tuple[bytes, str]:
    if file == _STREAM:
        return sys.stdin.buffer.read(), "<stdin>"
    return file.read_bytes(), str(file)


def _explain(program: lect.Program, name: str) -> None:
    ctx = program.ir_context
    rewrites = {r.name: r for dialect in ctx.dialect_classes() for r in dialect.rewrites}
    if name not in rewrites:
        raise ctx.plugins.unknown("rewrite", name, rewrites)
    misses = "\n".join(map(str, rewrites[name].explain(program)))
    click.echo(printable(misses or f"{name} has no near miss"), err=True)
