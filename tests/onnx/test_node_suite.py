"""ONNX's node cases on the `cpu` target. docs/onnx-ops.md says which of them may be refused."""

import re

import pytest
from onnx import TensorProto

from . import node_suite

pytestmark = pytest.mark.slow  # ONNX takes many seconds just to make its cases.

SHARDS = 16
PROMISED = re.compile(
    r"^(If|Loop|Scan|RNN|GRU|LSTM|Resize|Einsum|Attention) |[qQ]uantize|QLinear|Integer"
    r"|FLOAT[48]|INT4"
)


def check(cases):
    refused = node_suite.documented_refusals()
    outcomes = {case.name: node_suite.run(case) for case in cases}
    failures = [f"{name}: {o.reason}" for name, o in outcomes.items() if o.status == "failed"]
    assert not failures, "\n".join(failures)
    found = {name for name, outcome in outcomes.items() if outcome.status == "refused"}
    assert found == refused & outcomes.keys(), "run `python tests/onnx/node_suite.py --write-docs`"


def test_the_promised_cases_are_not_refused():
    refused = node_suite.documented_refusals()
    passing = [c for c in node_suite.cases() if not node_suite.RANDOM.fullmatch(c.name)]
    assert len({case.name for case in passing} - refused) >= 2000
    for case in node_suite.cases():
        if case.name in refused and PROMISED.search(f"{node_suite.op_of(case)} {case.name}"):
            assert not only_numeric_tensors(case.model), case.name


def only_numeric_tensors(model):
    types = [value.type.tensor_type for value in [*model.graph.input, *model.graph.output]]
    return all(t.elem_type not in (TensorProto.UNDEFINED, TensorProto.STRING) for t in types)


def test_the_page_is_current():
    assert node_suite.PAGE.read_text() == node_suite.page(node_suite.documented_refusals())


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_passes_or_is_refused(shard):
    check(node_suite.cases()[shard::SHARDS])
