"""Puts the graphs, the kernels' code and the page's own files into one HTML text."""

from __future__ import annotations

import base64
import gzip
import html
import json
import string
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from typing import Any

import lect
from lect_cli.origins import Origins
from lect_cli.timing import duration
from lect_cli.viewer.graphs import graph_of_ops, graph_of_steps, size_letters


def make_page(
    title: str,
    subtitle: str,
    program: lect.Program,
    executable: lect.Executable,
    costs: Mapping[lect.Step, lect.StepCost],
) -> str:
    """`costs` may be empty, for a page without times."""
    origins = Origins(program, executable.program)
    computed_in: defaultdict[lect.Operation, list[int]] = defaultdict(list)
    for at, step in enumerate(executable.steps):
        for op in (*step.ops, *origins.of(step.ops)):
            computed_in[op].append(at)
    graphs = {
        "Model": graph_of_ops(program, computed_in),
        "After passes": graph_of_ops(executable.program, computed_in),
    }
    if executable.steps:
        graphs["Kernels"] = graph_of_steps(executable)
    distinct = {step.kernel: step for step in executable.steps if step.kernel}
    data = {
        "graphs": [{"name": name, **graph} for name, graph in graphs.items()],
        "steps": [_describe(step, costs.get(step)) for step in executable.steps],
        "listings": {kernel: _packed(step.listings()) for kernel, step in distinct.items()},
        "letters": size_letters(program),
        "time": duration(sum(cost.seconds for cost in costs.values())) if costs else None,
    }
    return string.Template(_own_file("page.html")).substitute(
        title=_as_text(title),
        subtitle=_as_text(subtitle),
        style=_own_file("page.css"),
        script=_own_file("graph.js") + _own_file("panel.js"),
        # Only a "<" can end a script element, or start a comment in one.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _describe(step: lect.Step, cost: lect.StepCost | None) -> dict[str, Any]:
    return {"kernel": step.kernel, "cost": cost and vars(cost) | {"time": duration(cost.seconds)}}


def _packed(listings: Mapping[str, str]) -> str:
    """A large model has tens of megabytes of code. The page unpacks what is looked at."""
    return base64.b64encode(gzip.compress(json.dumps(dict(listings)).encode(), mtime=0)).decode()


def _as_text(text: str) -> str:
    return html.escape(text.encode(errors="replace").decode())


def _own_file(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")
