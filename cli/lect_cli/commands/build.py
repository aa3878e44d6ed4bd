"""`lect build`: compiles a model ahead of time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import click

import lect
from lect_cli.files import check_not_an_input
from lect_cli.inputs import Pins, named, pin_option, precision_option, timing_option
from lect_cli.models import load_program
from lect_cli.terminal import printable, progress


@click.command()
@click.argument("file", type=Path)
@click.option("-o", "--output", type=Path, metavar="FILE.so", help="By default, the model's name.")
@click.option(
    "--cpu",
    metavar="NAME",
    help="sse2, avx2, avx512, avx512-vnni, neon or neon-dotprod. By default, this processor.",
)
@click.option(
    "--state",
    multiple=True,
    metavar="INPUT=OUTPUT",
    callback=named(str),
    help="Have sessions feed an output to an input.",
)
@pin_option
@precision_option
@timing_option
def build(
    file: Path,
    output: Path | None,
    cpu: str | None,
    state: Mapping[str, str],
    pins: Pins,
    precision: str,
) -> None:
    """Compile a model to a shared library, with a C header and its weights.

    The library needs neither Python nor LLVM.

    \b
    Examples:
      lect build model.onnx -o model.so
      lect build model.gguf --precision int8 --cpu neon-dotprod
    """
    output = output or Path(file.with_suffix(".so").name)
    program = load_program(file, pins)
    for ending in ".so", ".h", ".weights":
        check_not_an_input(output.with_suffix(ending), program.source.files)
    with progress("Compiling"):
        paths = lect.build(program, output, cpu=cpu, precision=precision, state=state or None)
    click.echo(printable(f"Wrote {', '.join(map(str, paths))}."), err=True)
