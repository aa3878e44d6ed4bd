"""Puts the graphs, the kernels' code and the page's own files into one HTML text."""

from __future__ import annotations

import base64
import gzip
import html
import json
import string
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import lect
from lect_cli.origins import Origins, ops_of
from lect_cli.timing import Samples, duration, medians
from lect_cli.viewer.graphs import graph_of_ops, graph_of_steps, size_letters


def make_page(
    file: Path,
    subtitle: str,
    model: lect.Program,
    after: lect.Program,
    steps: Sequence[lect.Step],
    samples: Samples,
    shapes: Mapping[str, Sequence[int]],
) -> str:
    """`samples` were timed on inputs of `shapes`. Both are empty for a page without times."""
    origins = Origins(model, after)
    computed_in: defaultdict[lect.Operation, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for op in (*step.ops, *origins.of(step.ops)):
            computed_in[op].append(at)
    positions = {op: [at] for at, op in enumerate(ops_of(model))}
    graphs = {
        "Model": graph_of_ops(model, computed_in, positions.__getitem__),
        "After passes": graph_of_ops(after, computed_in, lambda op: origins.numbers([op])),
    }
    if steps:
        graphs["Kernels"] = graph_of_steps(after, steps, origins)
    distinct = {step.kernel: step for step in steps if step.kernel}
    total = sum(cost.seconds for cost in medians(samples).values())
    data = {
        "graphs": [{"name": name, **graph} for name, graph in graphs.items()],
        "steps": [_describe(step, samples.get(step, ())) for step in steps],
        "listings": {kernel: _packed(step.listings()) for kernel, step in distinct.items()},
        "letters": size_letters(model),
        "nodes": _onnx_nodes(file),
        "time": duration(total) if samples else None,
        "shapes": [[name, list(shape)] for name, shape in shapes.items()],
    }
    return string.Template(_own_file("page.html")).substitute(
        title=_as_text(file.name),
        subtitle=_as_text(subtitle),
        style=_own_file("page.css"),
        script="".join(map(_own_file, ["graph.js", "map.js", "search.js", "panel.js"])),
        # Only a "<" can end a script element, or start a comment in one.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _describe(step: lect.Step, costs: Sequence[lect.StepCost]) -> dict[str, Any]:
    if not costs:
        return {"kernel": step.kernel, "cost": None}
    low, median, high = (costs[len(costs) * quarter // 4] for quarter in (1, 2, 3))
    spread = f"{duration(low.seconds)} to {duration(high.seconds)}"
    times = {"time": duration(median.seconds), "spread": spread, "calls": len(costs)}
    return {"kernel": step.kernel, "cost": vars(median) | times}


def _onnx_nodes(file: Path) -> list[tuple[str, str]]:
    """The name and type of each node and weight of the file, of which many leave no op."""
    if file.suffix.lower() != ".onnx":
        return []
    import onnx

    graphs, found = [onnx.load(file, load_external_data=False).graph], []
    for graph in graphs:
        found += [(n.name or next(filter(None, n.output), ""), n.op_type) for n in graph.node]
        found += [(weight.name, "weight") for weight in graph.initializer]
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return found


def _packed(listings: Mapping[str, str]) -> str:
    """A large model has tens of megabytes of code. The page unpacks what is looked at."""
    return base64.b64encode(gzip.compress(json.dumps(dict(listings)).encode(), mtime=0)).decode()


def _as_text(text: str) -> str:
    return html.escape(text.encode(errors="replace").decode())


def _own_file(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")
