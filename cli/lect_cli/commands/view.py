"""`lect view`: a page that shows what a model is compiled to."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import click

import lect
from lect_cli.files import check_not_an_input, write_text
from lect_cli.input_files import Files, input_paths
from lect_cli.inputs import Pins, Shape, compile_options, input_options, make_inputs, pin_option
from lect_cli.models import load_program
from lect_cli.origins import numbered
from lect_cli.terminal import printable, progress
from lect_cli.timing import time_steps
from lect_cli.viewer.page import make_page

_TIMING_SECONDS = 1.0


@click.command()
@click.argument("file", type=Path)
@click.option(
    "-o",
    "--output",
    type=Path,
    default="graph.html",
    metavar="FILE",
    help="By default, graph.html.",
)
@click.option("--time", "timed", is_flag=True, help="Run the model, and show each kernel's time.")
@pin_option
@input_options
@compile_options
def view(
    file: Path,
    output: Path,
    timed: bool,
    pins: Pins,
    files: Files,
    shapes: Mapping[str, Shape],
    seed: int,
    target: str | None,
    precision: str,
    threads: int | None,
) -> None:
    """Draw a model and its kernels, as one page that works offline.

    The page shows the graph before and after the passes, which ops fused into which kernel, and
    each kernel's code.

    \b
    Examples:
      lect view model.onnx -o graph.html
      lect view model.onnx --time --shape input_ids=1x128
    """
    if (files or shapes) and not timed:
        raise click.UsageError("--input and --shape are for --time")
    chosen = lect.IrContext.instance().find_target(target)
    program = load_program(file, pins)
    check_not_an_input(output, [*program.source.files, *input_paths(files)])
    if output.suffix.lower() not in ("", ".html", ".htm"):
        raise click.UsageError(f"the page must be a .html file, not {output}")
    inputs = make_inputs(program, files, shapes, seed) if timed else {}
    facts, samples = [chosen.name, f"{precision} precision"], {}
    with progress(f"Compiling for {chosen.name}"):
        if timed or chosen.fallback:
            executable = lect.compile(numbered(program), chosen.name, precision, threads)
            after, steps = executable.program, executable.steps
        else:  # This needs no device.
            after = lect.optimized(numbered(program), chosen, precision)
            steps = chosen.steps(after, lect.CompileOptions(precision, threads))
    if timed:
        with progress("Timing", animated=False):
            samples = dict(time_steps(executable, inputs, _TIMING_SECONDS))
        facts.append(f"{executable.threads} thread{'s' * (executable.threads > 1)}")
    with progress("Drawing"):
        timed_shapes = {name: array.shape for name, array in inputs.items()}
        page = make_page(file, " · ".join(facts), program, after, steps, samples, timed_shapes)
    write_text(page, output)
    if str(output) != "-":
        click.echo(f"Wrote {printable(str(output))}.", err=True)
