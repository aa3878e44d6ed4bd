"""`lect bench`: where a model's time goes, and how near each kernel comes to the machine's peak."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import lect
from lect import testing
from lect_cli.input_files import Files
from lect_cli.inputs import (
    NumberRange,
    Pins,
    Shape,
    compile_options,
    input_options,
    make_inputs,
    pin_option,
)
from lect_cli.models import is_library, load_library, load_program
from lect_cli.origins import Origins, name_of, numbered
from lect_cli.peak import Peak
from lect_cli.peer import import_onnxruntime, onnxruntime_call
from lect_cli.terminal import json_option, print_json, print_table, progress
from lect_cli.timing import duration, figure, medians, time_calls, time_steps

_MOST_OPS_SHOWN = 4


@click.command()
@click.argument("file", type=Path)
@pin_option
@input_options
@compile_options
@click.option("--against", type=click.Choice(["onnxruntime"]), help="Time this runtime too.")
@click.option(
    "--seconds",
    type=NumberRange(0, 3600),
    default=2.0,
    metavar="X",
    help="About how long to measure for.",
)
@click.option(
    "--top", type=click.IntRange(1), default=20, metavar="N", help="How many kernels to show."
)
@json_option
def bench(
    file: Path,
    pins: Pins,
    files: Files,
    shapes: Mapping[str, Shape],
    seed: int,
    target: str | None,
    precision: str,
    threads: int | None,
    against: str | None,
    seconds: float,
    top: int,
    as_json: bool,
) -> None:
    """Time a model, and each kernel in it.

    A kernel's rate is in GFLOP/s or GB/s, whichever is nearer to what this machine can do.

    \b
    Examples:
      lect bench model.onnx --shape input_ids=1x128
      lect bench model.onnx --against onnxruntime --threads 1 --json
    """
    if math.isnan(seconds):  # It is within any range.
        raise click.BadParameter("nan is not a time", param_hint="--seconds")
    if is_library(file):
        executable = load_library(file, pins, target, precision, threads, against=against)
        program, target = executable.program, str(executable.target)
        inputs = make_inputs(executable, files, shapes, seed)
    else:
        target = lect.IrContext.instance().find_target(target).name
        if against:
            import_onnxruntime()  # If it is missing, say so before a long compilation.
        program = load_program(file, pins)
        inputs = make_inputs(program, files, shapes, seed)
        with progress(f"Compiling for {target}"):
            executable = lect.compile(numbered(program), target, precision, threads)
    result: dict[str, Any] = {"target": target, "threads": executable.threads}
    # A spinner would take a core from what is being timed, so these stages show only their names.
    with progress("Timing", animated=False):
        calls: dict[str, Callable[[], Any]] = {"lect": lambda: executable.run(inputs)}
        outputs = calls["lect"]()
        if against:
            calls[against] = onnxruntime_call(file, program, inputs, executable.threads)
        times = time_calls(calls, seconds / 2)
        costs = medians(time_steps(executable, inputs, seconds / 2))
    result |= {"seconds": times["lect"], "against": None, "peak": None, "kernels": []}
    result["expanded_weights"] = [
        {"op": e.op.name, "node": name_of(e.op), "packed_bytes": e.packed_bytes, "bytes": e.bytes}
        for e in executable.expanded_weights
    ]
    if against:
        result["against"] = {
            "name": against,
            "seconds": times[against],
            "speedup": times[against] / times["lect"],
            "relative_error": _difference(outputs.values(), calls[against]()),
        }
    if costs:
        with progress("Measuring this machine", animated=False):
            most = max(cost.bytes // max(cost.runs, 1) for cost in costs.values())
            peak = Peak.measure(target, threads, most)
        result["peak"] = {
            "gflops": peak.flops / 1e9,
            "gbps": {size: rate / 1e9 for size, rate in peak.bandwidths.items()},
        }
        # Control flow is left out, as the steps of its bodies have its time.
        costs = {s: c for s, c in costs.items() if s.kernel or s.ops[0].name in executable.host_ops}
        result["kernels"] = _by_kernel(costs, Origins(program, executable.program), peak)
    print_json(result) if as_json else _print(result, top)


def _difference(ours: Iterable[Any], theirs: Iterable[Any]) -> float | None:
    """The largest relative error of any output, where the peer's is finite. None if unbounded."""
    errors = [0.0]
    for mine, other in zip(ours, theirs, strict=True):
        if mine.shape != other.shape:
            return None
        errors.append(testing.relative_error(mine[np.isfinite(other)], other[np.isfinite(other)]))
    return max(errors) if np.isfinite(errors).all() else None


def _by_kernel(
    costs: Mapping[lect.Step, lect.StepCost], origins: Origins, peak: Peak
) -> list[dict[str, Any]]:
    """Steps that run the same code, such as those of a model's layers, are one row."""
    groups: defaultdict[str, list[lect.Step]] = defaultdict(list)
    for step in costs:
        groups[step.kernel or step.ops[0].name].append(step)
    whole, rows = sum(cost.seconds for cost in costs.values()), []
    for steps in groups.values():
        parts = [dataclasses.astuple(costs[step]) for step in steps]
        total = lect.StepCost(*map(sum, zip(*parts, strict=True)))
        rate = peak.rate(total)
        sources = [op for step in steps for op in origins.of(step.ops) or step.ops]
        rows.append(
            {
                "kernel": steps[0].kernel,
                "target": steps[0].target,
                "ops": [op.name for op in steps[0].ops],
                "nodes": list(dict.fromkeys(filter(None, map(name_of, sources)))),
                **dataclasses.asdict(total),
                "share_of_time": total.seconds / whole if whole else 0.0,
                "rate": rate and rate.value,
                "unit": rate and rate.unit,
                "share_of_peak": rate and rate.share,
            }
        )
    return sorted(rows, key=lambda row: -row["seconds"])


def _print(result: Mapping[str, Any], top: int) -> None:
    if kernels := result["kernels"]:
        header = ["time", "share", "runs", "rate", "of peak", "ops", "source nodes"]
        rows = [_row(kernel) for kernel in kernels[:top]]
        if len({kernel["target"] for kernel in kernels}) > 1:
            header.append("target")
            rows = [[*row, kernel["target"]] for row, kernel in zip(rows, kernels, strict=False)]
        print_table(header, rows, numbers=5)
        if rest := kernels[top:]:
            taken = duration(sum(kernel["seconds"] for kernel in rest))
            click.echo(f"{len(rest)} more take {taken}; --top and --json show them.")
        rates = result["peak"]["gbps"].values()
        click.echo(
            f"\nMeasured peak: {figure(result['peak']['gflops'])} GFLOP/s in float32; "
            f"{figure(min(rates))} to {figure(max(rates))} GB/s, by the amount of data."
        )
    for op in dict.fromkeys(entry["op"] for entry in result["expanded_weights"]):
        entries = [entry for entry in result["expanded_weights"] if entry["op"] == op]
        packed, held = (sum(entry[key] for entry in entries) for key in ("packed_bytes", "bytes"))
        nodes = _first([entry["node"] for entry in entries if entry["node"]], 1, ", ")
        click.echo(
            f"Weights of {packed:,} bytes are expanded to {held:,}, since no kernel of {op} "
            f"reads them packed{f' ({nodes})' if nodes else ''}."
        )
    threads = f"{result['threads']} thread{'s' * (result['threads'] > 1)}"
    click.echo(f"A call takes {duration(result['seconds'])} on {result['target']}, {threads}.")
    if peer := result["against"]:
        error = peer["relative_error"]
        click.echo(
            f"{peer['name']} takes {duration(peer['seconds'])}: lect runs at "
            f"{peer['speedup']:.2f}x its speed. The outputs "
            + ("do not agree." if error is None else f"have a relative error of {error:.2g}.")
        )


def _row(kernel: Mapping[str, Any]) -> list[str]:
    counts = Counter(name.partition(".")[2] for name in kernel["ops"])
    ops = [name if count == 1 else f"{name}*{count}" for name, count in counts.items()]
    return [
        duration(kernel["seconds"]),
        f"{kernel['share_of_time']:.1%}",
        str(kernel["runs"]),
        f"{figure(kernel['rate'])} {kernel['unit']}" if kernel["unit"] else "-",
        f"{kernel['share_of_peak']:.0%}" if kernel["unit"] else "-",
        _first(ops, _MOST_OPS_SHOWN, " ") + ("" if kernel["kernel"] else " (NumPy)"),
        _first(kernel["nodes"], 1, ", "),
    ]


def _first(items: Sequence[str], count: int, separator: str) -> str:
    more = f" +{len(items) - count}" if len(items) > count else ""
    return separator.join(items[:count]) + more
