"""Runs ONNX's node test cases, and writes docs/onnx-ops.md from how they end.

python tests/onnx/node_suite.py [--target NAME] [PATTERN]    shows the cases that do not pass
python tests/onnx/node_suite.py --write-docs
"""

import argparse
import functools
import re
import traceback
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import lect_onnx
from lect_onnx import backend
from lect_onnx.importing.registry import own_converters

PAGE = Path(__file__).parents[2] / "docs" / "onnx-ops.md"

# Their expected values are draws of NumPy's generator, so only types and shapes can be compared.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


@dataclass(frozen=True)
class Outcome:
    status: str  # passed, random, refused or failed
    reason: str = ""


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def run(case, target="cpu"):
    """Only the importer may refuse a case, and only as unsupported. Any other error is a fault."""
    try:
        try:
            prepared = backend.prepare(case.model, target)
        except lect_onnx.UnsupportedError as error:
            return Outcome("refused", " ".join(error.message.split()))
        for inputs, expected in case.data_sets:
            outputs, expected = prepared.run(_arrays(inputs)), _arrays(expected)
            if RANDOM.fullmatch(case.name):
                assert [(a.shape, a.dtype) for a in outputs] == [
                    (a.shape, a.dtype) for a in expected
                ]
                return Outcome("random")
            Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    except Exception as error:
        return Outcome("failed", "".join(traceback.format_exception(error, limit=-2)))
    return Outcome("passed")


def _arrays(values):
    decode = onnx.numpy_helper.to_array
    convert = {onnx.TensorProto: decode, list: _arrays}
    return [convert.get(type(value), np.asarray)(value) for value in values]


def op_of(case):
    """The op that a case tests. That of an expanded case is the function's, not its nodes'."""
    original = _by_name().get(re.sub(r"_expanded(_ver\d+)?$", "", case.name), case)
    ops = [node for node in original.model.graph.node if node.op_type != "Constant"]
    node = (ops or original.model.graph.node)[-1]
    return f"{node.domain}.{node.op_type}".lstrip(".")


@functools.cache
def _by_name():
    return {case.name: case for case in cases()}


def documented_refusals():
    """The cases that the page lists as refused."""
    return set(re.findall(r"`(test_\w+)`", PAGE.read_text().split("## Refused cases")[1]))


def page(refused):
    by_op = defaultdict(list)
    for case in cases():
        by_op[op_of(case)].append(case.name)
    random = [c.name for c in cases() if RANDOM.fullmatch(c.name) and c.name not in refused]
    lines = [
        "# ONNX ops",
        "",
        "<!-- Written by `python tests/onnx/node_suite.py --write-docs`. Do not edit. -->",
        "",
        f"Of ONNX's {len(cases())} node test cases, {len(cases()) - len(refused) - len(random)} "
        f"pass on the `cpu` target, {len(random)} expect random draws, and {len(refused)} are "
        "refused with an error that names what is not supported.",
        "",
        "| Op | Imported by | Cases that pass |",
        "|---|---|---|",
    ]
    converted = {op for domain, op, _ in own_converters() if not domain}
    for op in sorted({*by_op, *converted}):
        names = by_op.get(op, [])
        passed = [name for name in names if name not in refused and name not in random]
        means = "a converter" if op in converted else "its function" if passed else "nothing"
        lines.append(
            f"| {op} | {means} | {f'{len(passed)} of {len(names)}' if names else 'no cases'} |"
        )
    lines += ["", "## Random cases", "", "These run, and give the expected types and shapes.", ""]
    lines += [_listed(random), "", "## Refused cases", ""]
    for op, names in sorted(by_op.items()):
        if listed := _listed(name for name in names if name in refused):
            lines.append(f"- {op}: {listed}")
    return "\n".join(lines) + "\n"


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match this")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--write-docs", action="store_true", help="record the refusals in the docs")
    options = parser.parse_args()
    outcomes = {}
    for case in cases():
        if re.search(options.pattern, case.name):
            outcome = outcomes[case.name] = run(case, options.target)
            if outcome.reason:
                print(f"{case.name} {outcome.status}: {outcome.reason}", flush=True)
    counts = Counter(outcome.status for outcome in outcomes.values())
    print(", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    if counts["failed"]:
        raise SystemExit(1)
    if options.write_docs:
        earlier = documented_refusals() - outcomes.keys() if options.pattern else set()
        now = {name for name, outcome in outcomes.items() if outcome.status == "refused"}
        PAGE.write_text(page(earlier | now))


if __name__ == "__main__":
    main()
