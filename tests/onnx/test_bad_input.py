"""What `lect run` says to a bad model, in a process with a cap on its memory and its time."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import lect
import lect_onnx

from .text_models import parse

pytestmark = pytest.mark.xdist_group("bad_models")

CAPPED = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from click.testing import CliRunner
from lect_cli.main import main
for path in sys.argv[1:]:
    start = time.process_time()
    result = CliRunner().invoke(main, ["run", path, "--threads", "1"], catch_exceptions=False)
    print(json.dumps([result.exit_code, result.output, time.process_time() - start]), flush=True)
"""


def model(body, constants="int64 unused = {0}", input="float[1] x"):
    return parse(f"g ({input}) => (float[?] y) <{constants}> {{ {body} }}").SerializeToString()


def doubled(times):
    return " ".join(f"v{k + 1} = Concat<axis = 0>(v{k}, v{k})" for k in range(times))


def sparse(*shape):
    graph = parse("g (float[1] x) => (float[?] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([1]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    graph.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, shape))
    return graph.SerializeToString()


HUGE, LARGE = f"int64[2] s = {{{1 << 32}, {1 << 32}}}", "int64[2] s = {100000, 100000}"
CASES = {
    "empty": (b"", "is empty"),
    "truncated": (model("y = Neg(x)")[:30], "is truncated"),
    "web_page": (b"<!DOCTYPE html><html></html>", "is not an ONNX model"),
    "checkpoint": (b"PK\x03\x04" + bytes(100), "is not an ONNX model"),
    "lfs_pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "cycle": (model("y = Add(x, a) a = Neg(y)"), "a cycle, through the nodes y, a"),
    "input_overflows": (model("y = Neg(x)", input=f"float[{1 << 62}, 8] x"), "'x'.* overflows"),
    "input_exceeds_memory": (model("y = Neg(x)", input=f"float[{1 << 40}] x"), "'x' needs more"),
    "value_overflows": (model("e = Expand(x, s) y = ReduceSum(e)", HUGE), "e: Expand: .*overflows"),
    "output_exceeds_memory": (model("y = Expand(x, s)", LARGE), "not enough memory"),
    "computed_size_exceeds_memory": (
        model("a = Add(x, b) s = Cast<to = 7>(a) y = ConstantOfShape(s)", "float b = {1e12}"),
        "not enough memory",
    ),
    "host_kernel_exceeds_memory": (
        model("y = DFT(x, n)", "int64 n = {1000000000}", "float[1, 4, 1] x"),
        "not enough memory",
    ),
    "filled_constant": (
        model("c = ConstantOfShape(s) y = Add(x, c)", LARGE),
        r"c: ConstantOfShape: it would make a constant .* 37\.3 GiB; the limit",
    ),
    "range": (
        model("y = Range(a, b, a)", "int64 a = {1}, int64 b = {1000000000}"),
        "y: Range: it would make a constant",
    ),
    "doubled_constant": (
        model(f"{doubled(40)} y = Add(x, v40)", "float[2] v0 = {0, 1}"),
        "v29: Concat: it would make a constant",
    ),
    "sparse_constant": (sparse(100000, 100000), "'w': a sparse tensor may have at most"),
    "many_axes": (
        model(f"{doubled(6)} y = Reshape(x, v6)", "int64[2] v0 = {1, 1}"),
        "may have 64 axes, not 128",
    ),
    "many_sizes": (
        model(f"{doubled(18)} y = Reshape(x, v18)", "int64[2] v0 = {1, 1}"),
        "y: Reshape: it takes 524288 sizes",
    ),
}


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (content, _) in CASES.items():
        (folder / f"{name}.onnx").write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *(f"{name}.onnx" for name in CASES)]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    return dict(zip(CASES, map(json.loads, process.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_quick_message_names_the_cause(endings, name):
    status, message, seconds = endings[name]
    assert status == 1 and re.match(f"error: .*{CASES[name][1]}", message)
    assert len(message) < 500 and seconds < 10


@pytest.mark.parametrize(
    "node",
    [
        'DepthToSpace<blocksize = 2, mode = "other">(x)',
        'SpaceToDepth<blocksize = 2, mode = "other">(x)',
        'TensorScatter<mode = "other">(x, x)',
    ],
)
def test_an_unknown_mode_is_not_taken_for_a_known_one(node):
    text = f"g (float[1, 4, 2, 2] x) => (float[?, ?, ?, ?] y) {{ y = {node} }}"
    with pytest.raises(lect.LectError, match="there is no mode 'other'"):
        lect_onnx.from_model(parse(text, opset=24))


def test_the_limit_on_constants_grows_with_the_model():
    text = """g (float[1, 1, 32768, 32768] x) => (float[?, ?, ?, ?] y) {
        s = Shape(x)  zeros = ConstantOfShape(s)  y = Max(x, zeros) }"""
    assert lect_onnx.from_model(parse(text)).outputs["y"].type.shape == (1, 1, 32768, 32768)


def test_a_size_whose_expression_explodes_is_computed_in_the_run():
    steps = " ".join(f"t{k} = Add(v{k}, v0) v{k + 1} = Mul(t{k}, t{k})" for k in range(30))
    program = lect_onnx.from_model(
        parse(f"g (float[n] x) => (int64[1] v30) {{ v0 = Shape(x) {steps} }}")
    )
    expected = np.int64([3])
    for _ in range(30):
        expected = (expected + 3) ** 2
    assert lect.compile(program)(np.zeros(3, np.float32)) == expected
