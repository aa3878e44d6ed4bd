"""`lect bench`. Times vary, so these check counts, and how figures follow from each other."""

import json
import sys

import numpy as np
import onnx
import pytest

import lect
import lect_gguf
import lect_nn_ops as nn
import lect_onnx
from lect_cli.origins import Origins, name_of, numbered, ops_of
from lect_cli.peak import Peak

QUICK = "--seconds 0 --threads 1"


def test_it_reports_each_kernel_with_its_nodes_and_rate(command, network):
    result = json.loads(command(f"bench {network} --shape x=32x64 {QUICK} --json").stdout)
    assert (result["target"], result["threads"], result["against"]) == ("cpu", 1, None)
    times = [kernel["seconds"] for kernel in result["kernels"]]
    assert times == sorted(times, reverse=True)
    assert sum(kernel["share_of_time"] for kernel in result["kernels"]) == pytest.approx(1)

    layers, softmax = sorted(result["kernels"], key=lambda kernel: kernel["ops"])
    assert (layers["ops"], layers["runs"]) == (["nn.matmul", "nn.tanh"], 2)
    assert layers["nodes"] == ["first_product", "first_tanh", "second_product", "second_tanh"]
    assert (softmax["nodes"], softmax["bytes"]) == (["choice"], 2 * 32 * 64 * 4)
    assert (layers["flops"], layers["unit"]) == (2 * 32 * 64 * (2 * 64 + 1), "GFLOP/s")
    assert layers["rate"] == pytest.approx(layers["flops"] / layers["seconds"] / 1e9)
    assert layers["share_of_peak"] == pytest.approx(layers["rate"] / result["peak"]["gflops"])


def test_a_loop_is_reported_as_the_kernels_of_its_body(command):
    program = lect.trace(lambda x: nn.scan(lambda h, row: (h + row, None), x[0], x)[0], np.eye(7))
    lect.save(program, "loop.mlir")
    result = json.loads(command(f"bench loop.mlir {QUICK} --json").stdout)
    assert sorted(kernel["runs"] for kernel in result["kernels"]) == [1, 7]


def test_an_op_stands_for_the_nodes_that_a_rewrite_merged_into_it():
    before = lect_onnx.from_model(
        onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        head (float[8, 8] x, float[8, 8] k) => (float[8, 8] y) <float[1] two = {2}> {
            [query] q = Tanh(x)  [scores] s = MatMul(q, k)  [folded] root = Sqrt(two)
            [scale] t = Div(s, root)  [weights] w = Softmax(t)  [mix] y = MatMul(w, x)
        }
    """)
    )
    lect.apply_passes(after := numbered(before), ["canonicalize", "optimize"])
    origins = Origins(before, after)
    nodes = {op.name: [name_of(source) for source in origins.of([op])] for op in ops_of(after)}
    assert nodes["nn.attention"] == ["scores", "scale", "weights", "mix"]
    assert nodes["nn.tanh"] == ["query"]


def test_a_kernel_is_judged_by_the_limit_that_it_is_nearest_to():
    peak = Peak(100e9, {2**14: 80e9, 2**16: 40e9, 2**18: 10e9})
    assert peak.rate(lect.StepCost(1, 1e-3, 75 * 10**6, 2**14)) == ("GFLOP/s", 75, 0.75)
    rate = peak.rate(lect.StepCost(4, 2**17 / 30e9, 0, 2**17))
    assert (rate.unit, rate.share) == ("GB/s", pytest.approx(30 / 60))
    assert peak.rate(lect.StepCost()) is None


def test_the_table(command, network):
    printed = command(f"bench {network} --shape x=32x64 {QUICK}").stdout
    assert "matmul tanh  first_product +3" in printed
    assert "Measured peak" in printed
    assert "1 more take" in command(f"bench {network} --shape x=32x64 {QUICK} --top 1").stdout


def test_a_target_without_steps_gets_the_time_of_a_call(command, network):
    printed = command(f"bench {network} --shape x=2x64 {QUICK} --target reference").stdout
    assert printed.startswith("A call takes")


def test_against_onnx_runtime(command, network):
    pytest.importorskip("onnxruntime")
    options = f"--shape x=2x64 {QUICK} --against onnxruntime --target reference"
    result = json.loads(command(f"bench {network} {options} --json").stdout)
    peer = result["against"]
    assert peer["speedup"] == pytest.approx(peer["seconds"] / result["seconds"])
    assert peer["relative_error"] < 1e-5
    lect.save(lect.trace(lambda x: np.sqrt(x), np.zeros((2, 64), np.float32)), "roots.mlir")
    assert "The outputs have a relative error" in command(f"bench roots.mlir {options}").stdout


def test_it_says_if_onnx_runtime_is_missing(command, network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "not installed" in command(f"bench {network} --against onnxruntime", 1).stderr


@pytest.mark.parametrize("seconds", ["nan", "inf", "-1"])
def test_a_time_that_would_never_pass_is_refused(command, network, seconds):
    assert "--seconds" in command(f"bench {network} --seconds {seconds}", 2).stderr


def test_it_says_when_compressed_weights_are_expanded(command):
    q8_0 = lect_gguf.Q8_0.get(lect.IrContext.instance())
    blocks = q8_0.quantize(np.ones((64, 64 * 5)))

    def model(x):
        return nn.conv(x, nn.decode_blocks(lect.constant(blocks, q8_0)).reshape(64, 64, 5))

    lect.save(lect.trace(model, np.ones((1, 64, 9), np.float32)), "model.mlir")
    (entry,) = json.loads(command(f"bench model.mlir {QUICK} --json").stdout)["expanded_weights"]
    assert "conv" in entry["op"]
    assert (entry["packed_bytes"], entry["bytes"]) == (blocks.nbytes, 64 * 64 * 5 * 4)
    assert "21,760 bytes are expanded to 81,920" in command(f"bench model.mlir {QUICK}").stdout
