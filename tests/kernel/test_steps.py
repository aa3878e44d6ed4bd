"""What an executable tells of its steps and their costs."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import random_tensor

X, W = random_tensor((8, 16)), random_tensor((16, 32))


def names(step):
    return [op.name for op in step.ops]


def test_steps_name_their_ops_and_join_the_inputs_to_the_outputs():
    executable = lect.compile(lect.trace(lambda x: nn.softmax(np.tanh(x @ W)), X))
    product, rows = executable.steps
    assert (names(product), names(rows)) == (["nn.matmul", "nn.tanh"], ["nn.softmax"])
    assert {*product.ops, *rows.ops} < set(executable.program)
    assert executable.program.inputs["x"] in product.operands
    assert rows.operands == product.results
    assert list(rows.results) == list(executable.program.outputs.values())
    listings = product.listings()
    assert list(listings) == ["Kernel IR", "LLVM IR", "Assembly"]
    assert f"{product.kernel}:" in listings["Assembly"]


def test_a_step_does_not_claim_an_op_whose_result_it_only_views():
    executable = lect.compile(lect.trace(lambda x: nn.softmax(x @ W), X.reshape(2, 4, 16)))
    assert list(map(names, executable.steps)) == [["nn.matmul"], ["nn.softmax"]]


def test_costs_follow_the_sizes_of_the_call():
    rows = lect.IrContext.instance().foundation.tensor_type(["rows", 16], "float32")
    executable = lect.compile(lect.trace(lambda x: x @ W + 1, rows))
    for count in 8, 3:
        (cost,) = executable.profile({"x": X[:count]}).values()
        assert (cost.runs, cost.flops) == (1, count * 32 * (2 * 16 + 1))
        assert cost.bytes == 4 * (count * 16 + W.size + count * 32)
        assert cost.seconds > 0


def test_an_op_of_several_steps_counts_once():
    x, w = random_tensor((64, 64)), random_tensor((64, 64))
    packing, product = lect.compile(lect.trace(lambda x, w: x @ w.T, x, w)).profile([x, w]).values()
    assert (packing.flops, product.flops) == (0, 2 * 64**3)


def test_an_op_counts_where_its_sums_are_and_not_in_a_longer_step_that_finishes_it():
    def function(x):
        return nn.reduce_mean(x, axes=[0])[:, None] + np.ones((16, 4096), np.float32)

    sums, spreading = lect.compile(lect.trace(function, X)).profile([X]).values()
    assert sums.flops >= X.size
    assert spreading.flops == 16 * 4096


def test_a_gather_counts_only_what_it_reads_and_faults_as_a_call_does():
    table, rows = random_tensor((1000, 4)), np.array([5, 7])
    executable = lect.compile(lect.trace(lambda t, r: t[r], table, rows))
    (cost,) = executable.profile([table, rows]).values()
    assert cost.bytes == rows.nbytes + 2 * table[rows].nbytes
    with pytest.raises(lect.LectError, match="out of range"):
        executable.profile([table, rows * 1000])


def test_the_body_of_a_loop_counts_for_each_iteration():
    def repeat(x, count):
        body = lect.trace_region(lambda i, y: (np.True_, y * x), count.type, x.type)
        return nn.loop(count, lect.constant(True), x, body=body)

    executable = lect.compile(lect.trace(repeat, X, np.int64(0)))
    (body, inside), (loop, outside) = executable.profile([X, np.int64(5)]).items()
    assert (names(body), inside.runs, inside.flops) == (["nn.multiply"], 5, 5 * X.size)
    assert (names(loop), loop.kernel, loop.listings(), outside.runs) == (["nn.loop"], None, {}, 1)
    assert executable.program.inputs["x"] in body.operands
    assert body.results[0] in loop.operands
    assert executable.profile([X, np.int64(0)])[body] == lect.StepCost()


class Filters(lect.Dialect):
    name = "filters"


@Filters.op
def smooth(x: lect.Tensor) -> lect.Tensor:
    return np.tanh(nn.scan(lambda h, row: (h * 0.5 + row,) * 2, x[0], x)[1])


def test_an_op_whose_body_holds_a_loop():
    ctx = lect.IrContext()
    executable = lect.compile(lect.trace(lambda x: smooth(smooth(x)), X, ctx=ctx))
    costs = executable.profile([X])
    assert {name for step in costs for name in names(step)} == {"filters.smooth"}
    repeated = [cost for cost in costs.values() if cost.runs == len(X)]
    assert [cost.flops for cost in repeated] == [3 * X.size] * 2  # With the index of the row.
    assert all(cost.bytes < 4 * X.nbytes for cost in repeated)
    assert sum(cost.flops for cost in costs.values()) == 8 * X.size


def test_the_reference_has_no_steps():
    executable = lect.compile(lect.trace(np.tanh, X), "reference")
    assert (executable.steps, executable.profile([X])) == ((), {})
