"""`lect run`: compiles a model and runs it once."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import lect
from lect import testing
from lect_cli.files import Array, array_writer, check_not_an_input
from lect_cli.input_files import Files, input_paths
from lect_cli.inputs import (
    NumberRange,
    Pins,
    Shape,
    compile_options,
    converted,
    input_options,
    make_inputs,
    pin_option,
)
from lect_cli.models import is_library, load_library, load_program
from lect_cli.terminal import json_option, killable, print_json, print_table, progress


@click.command()
@click.argument("file", type=Path)
@pin_option
@input_options
@compile_options
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    help="Save the outputs as .npz, .npy or .safetensors.",
)
@click.option(
    "--check", is_flag=True, help="Compare with the reference, and name the first op that differs."
)
@click.option("--find-nan", is_flag=True, help="Name the first op that gives a NaN or an infinity.")
@click.option(
    "--tolerance",
    type=NumberRange(0),
    metavar="X",
    help="The error that --check allows, relative to the largest value.",
)
@json_option
def run(
    file: Path,
    pins: Pins,
    files: Files,
    shapes: Mapping[str, Shape],
    seed: int,
    target: str | None,
    precision: str,
    threads: int | None,
    output: Path | None,
    check: bool,
    find_nan: bool,
    tolerance: float | None,
    as_json: bool,
) -> None:
    """Compile a model, or load a library, and run it once.

    Inputs that are not given get seeded random data: floats in [-1, 1], and integers 0 or 1.
    State starts as zeros.

    \b
    Examples:
      lect run model.onnx --shape input_ids=1x128 --check
      lect run model.mlir --input x=x.npy --output y.npz
      lect run model.onnx --input x=x.npy --find-nan
    """
    start, executable = time.perf_counter(), None
    if is_library(file):
        checks = {"check": check or tolerance is not None, "find_nan": find_nan}
        executable = load_library(file, pins, target, precision, threads, **checks)
        program, target = executable.program, executable.target
    else:
        target = lect.IrContext.instance().find_target(target).name
        program = load_program(file, pins)
    if output:
        check_not_an_input(output, [file, *program.source.files, *input_paths(files)])
        write = array_writer(output, (executable or converted(program)).outputs)
    inputs = make_inputs(executable or program, files, shapes, seed)
    if executable is None:
        with progress(f"Compiling for {target}"):
            start = time.perf_counter()
            executable = lect.compile(program, target, precision, threads)
    compile_seconds = time.perf_counter() - start
    with killable():
        start = time.perf_counter()
        outputs = executable.run(inputs)
        run_seconds = time.perf_counter() - start
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            raise lect.LectError(f"the output {name!r} is {executable.outputs[name]}, not a tensor")
    if output:
        write(outputs, output)
    if find_nan:
        with progress("Looking for NaN and infinities"), killable():
            found = testing.first_non_finite(program, inputs, target=target, precision=precision)
        if found:
            raise found.op.error(found.message, lect.LectError)
    error = None
    if check or tolerance is not None:
        with progress("Checking against the reference"):
            expected = lect.compile(program, "reference").run(inputs)
        options: dict[str, Any] = {"precision": precision, "tolerance": tolerance}
        try:
            error = testing.compare_outputs(outputs, expected, **options)
        except testing.CheckError as failure:
            with progress("Looking for the first op that differs"), killable():
                found = testing.first_difference(program, inputs, target=target, **options)
            failure.notes += str(found).splitlines() if found else []
            raise

    result = {
        "target": target,
        "is_library": is_library(file),
        "compile_seconds": compile_seconds,
        "run_seconds": run_seconds,
        "host_ops": dict(Counter(executable.host_ops)),
        "outputs": {name: _describe(array) for name, array in outputs.items()},
        "relative_error": error,
    }
    (print_json if as_json else _print)(result)


def _describe(array: Array) -> dict[str, Any]:
    """The statistics cover the finite elements, or the magnitudes of complex ones."""
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    values = values[np.isfinite(values)]
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "min": float(values.min()) if values.size else None,
        "mean": float((values / values.size).sum()) if values.size else None,
        "max": float(values.max()) if values.size else None,
        "not_finite": array.size - values.size,
    }


def _print(result: Mapping[str, Any]) -> None:
    def row(name: str, about: Mapping[str, Any]) -> list[str]:
        numbers = [about["min"], about["mean"], about["max"]]
        return [
            name,
            about["dtype"],
            "x".join(map(str, about["shape"])) or "scalar",
            *("-" if number is None else f"{number:.5g}" for number in numbers),
            f"{about['not_finite']} not finite" if about["not_finite"] else "",
        ]

    header = ["output", "dtype", "shape", "min", "mean", "max", ""]
    print_table(header, [row(name, about) for name, about in result["outputs"].items()])
    click.echo(
        f"\n{'Loaded' if result['is_library'] else 'Compiled'} for {result['target']} "
        f"in {result['compile_seconds']:.2f} s; "
        f"the first run took {result['run_seconds'] * 1e3:.2f} ms."
    )
    if result["target"] != "reference":
        ops = [f"{op} ({n} times)" if n > 1 else op for op, n in result["host_ops"].items()]
        click.echo(f"Ops that ran as NumPy kernels: {', '.join(ops) or 'none'}.")
    if result["relative_error"] is not None:
        click.echo(
            f"Matches the reference, with a relative error of {result['relative_error']:.2g}."
        )
