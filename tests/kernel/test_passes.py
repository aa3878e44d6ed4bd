"""The passes from `lower` to `bufferize`. The cases in `ir/` are IR in, and FileCheck lines out."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from filecheck.main import main as filecheck
from random_programs import generate

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect.testing import assert_close, random_tensor
from lect_cli.main import main

STAGES = ["lower", "fuse", "schedule", "bufferize"]
X, W = random_tensor((6, 16)), random_tensor((16, 16))


def cases():
    for path in sorted(Path(__file__).with_name("ir").glob("*.mlir")):
        for number, text in enumerate(path.read_text("utf-8").split("// -----\n")):
            yield pytest.param(text, id=f"{path.stem}-{number}")


@pytest.mark.parametrize("text", list(cases()))
def test_ir(text, tmp_path):
    case, output = tmp_path / "case.mlir", tmp_path / "output"
    case.write_text(text, "utf-8")
    options = text.partition("// PASSES:")[2].partition("\n")[0].split()
    result = CliRunner().invoke(main, ["opt", str(case), *options])
    assert result.exit_code == 0, result.output
    output.write_text(result.stdout, "utf-8")
    with pytest.raises(SystemExit) as end:
        filecheck(["filecheck", str(case), "--input-file", str(output)])
    assert end.value.code == 0, result.stdout


def layer(x):
    count = lect.constant(np.int64(2))
    body = lect.trace_region(lambda i, y: (np.True_, np.tanh(y @ W)), count.type, x.type)
    return nn.softmax(nn.loop(count, lect.constant(True), x, body=body)[0] + 1)


def programs():
    free = lect.IrContext.instance().foundation.tensor_type(["n", 16], "float32")
    yield pytest.param(lambda: lect.trace(layer, free), id="loop")
    for seed in range(40):
        marks = [pytest.mark.slow] * (seed > 3)
        yield pytest.param(lambda seed=seed: generate(seed).program, id=str(seed), marks=marks)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("make", list(programs()))
def test_each_stage_parses_back_and_the_next_goes_on_from_the_text(make, target):
    program = make()
    lect.apply_passes(program, "canonicalize,optimize", target=target)
    for stage in STAGES:
        lect.apply_passes(program, stage, target=target)
        text = program.to_text(weights=True)
        program = lect.parse(text)
        assert program.to_text(weights=True) == text
    assert {op.name for op in program} <= {
        "lect.constant",
        "plan.setup",
        *("plan.if", "plan.loop", "plan.define_sizes"),
        "plan.segment",
        "kernel.host",
    }


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("count", range(1, 5))
def test_a_text_with_unchecked_ops_cannot_be_run(count, target):
    program = lect.trace(lambda x: np.tanh(x @ W), X)
    lect.apply_passes(program, STAGES[:count], target="cpu")
    refusal = (
        "nothing checks a loop kernel" if target == "cpu" else "has neither a body nor a kernel"
    )
    with pytest.raises(lect.LectError, match=refusal):
        lect.compile(lect.parse(program.to_text(weights=True)), target)(X)


@pytest.mark.parametrize(
    ("passes", "missing"),
    [("fuse", "lower"), ("lower,schedule", "fuse"), ("lower,fuse,bufferize", "schedule")],
)
def test_a_stage_out_of_order_names_the_one_that_it_needs(passes, missing):
    with pytest.raises(lect.LectError, match=f"expected the output of the pass {missing}"):
        lect.apply_passes(lect.trace(np.tanh, X), passes, target="cpu")


@pytest.mark.parametrize(
    ("target", "message"), [(None, "needs a target"), ("reference", "does not")]
)
def test_lowering_needs_a_native_target(target, message):
    with pytest.raises(lect.LectError, match=message):
        lect.apply_passes(lect.trace(np.tanh, X), "lower", target=target)


def with_passes(*passes):
    class Plugin:
        @lect.hookimpl
        def lect_passes(self):
            return passes

    return lect.IrContext([Plugin()])


def test_a_plugins_pass_runs_between_two_stages():
    class SineToCosine(lect.Pass):
        phase = "fuse"

        def run(self, program, target):
            (stage,) = (op for op in program.walk() if op.name == "kernel.stage")
            (sine,) = (op for op in stage.walk() if op.name == "kernel.sin")
            cosine = lect.Builder.at(sine).create("kernel.cos", sine.operands, [sine.result.type])
            sine.replace_with(cosine.results)
            return True

    function = lect.jit(lambda x: np.sin(x) + 1, ctx=with_passes(SineToCosine))
    assert_close(function(X), np.cos(X) + 1, atol=1e-6)


def test_a_plugin_keeps_its_own_pass_that_has_the_name_of_a_stage():
    runs = []

    class Lower(lect.Pass):
        def run(self, program, target):
            runs.append(target)
            return False

    program = lect.trace(np.tanh, X, ctx=with_passes(Lower))
    assert_close(lect.compile(program, "cpu")(X), np.tanh(X))
    lect.apply_passes(program, "lower")
    assert runs == [None]


def test_a_proof_from_one_branch_is_not_used_in_another():
    class Rows(lect.Dialect):
        name = "rows"

    @Rows.op
    def fourth(x: lect.Tensor) -> lect.Tensor:
        return kernel.compute((1,), lambda i: x[i + 3])

    def guarded(x):
        lect.require(x.shape[0] - 4, "too short")
        return fourth(x)

    def function(flag, x):
        branches = lect.trace_region(lambda: guarded(x)), lect.trace_region(lambda: fourth(x))
        return nn.if_(flag, then=branches[0], otherwise=branches[1])

    free = lect.IrContext.instance().foundation.tensor_type(["n"], "float32")
    executable = lect.compile(lect.trace(function, np.True_, free), "cpu")
    assert executable(np.False_, X[0]) == X[0, 3]
    with pytest.raises(lect.LectError, match=r"rows\.fourth: an index is out of range"):
        executable(np.False_, X[0, :3].copy())
