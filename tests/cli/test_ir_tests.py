"""`lect opt --split-input-file` and `--verify-diagnostics`, and `.mlir` files under pytest."""

import re
from pathlib import Path

import pytest

GOOD = "func.func @good() {\n  return\n}\n"
PAGE = Path(__file__).parents[2] / "docs/testing.md"


def bad(above="", beside="", below=""):
    op = "%0 = nn.softmax(%x) {axes = [1]} : tensor<4xf32>"
    return f"func.func @bad(%x: tensor<4xf32>) {{\n{above}\n{op} {beside}\n{below}\nreturn\n}}\n"


def test_a_failing_case_keeps_its_line_and_stops_no_other(command):
    Path("t.mlir").write_text("// -----\n".join([GOOD, bad(), GOOD]))
    result = command("opt t.mlir --split-input-file", 1)
    assert (result.stdout.count("@good"), result.stdout.count("// -----\n")) == (2, 2)
    assert "t.mlir:7:1: nn.softmax" in result.stderr
    command("opt t.mlir --split-input-file -o out.mlir", 1)
    assert not Path("out.mlir").exists()
    assert "overwrite" in command("opt t.mlir --split-input-file -o t.mlir", 2).stderr
    assert "for MLIR text" in command("opt t.onnx --verify-diagnostics", 2).stderr


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        bad(beside="// expected-error {{no axis 1}}"),
        bad(above="// expected-error@+1 {{no axis 1}}"),
        bad(above="// expected-error @below {{no axis}}\n// expected-note @below {{in: nn.}}"),
        bad(below="// expected-error-re @above {{no axis {{[0-9]{1,2}}} at}}"),
        "// expected-error @+1 {{is not defined}}\nfunc.func @f() { return %x : f32 }",
    ],
)
def test_expected_errors_pass(command, text):
    assert command("opt - --verify-diagnostics", stdin=text).stderr == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (bad(), "<stdin>:3:1: unexpected error: nn.softmax"),
        (bad(beside="// expected-error {{no axis 2}}"), '"no axis 2" was not produced'),
        (bad(above="// expected-error {{no axis 1}}"), "<stdin>:2: expected error"),
        (GOOD + "// expected-warning {{x}}", "was not produced"),
        (GOOD + "// expected-error no braces", "write it as"),
        (GOOD + "// expected-error-re {{a {{(}} b}}", "not valid"),
    ],
)
def test_other_errors_fail(command, text, message):
    assert message in command("opt - --verify-diagnostics", 1, stdin=text).stderr


@pytest.mark.slow
def test_pytest_collects_ir_tests(pytester):
    documented = re.search(r"```mlir\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    files = {
        "as documented": documented,
        "wrong": documented.replace("-p canonicalize", ""),
        "default": f"// CHECK: @good\n{GOOD}",
        "inverted": "// RUN: not lect --no-such 2>&1 \\\n// RUN: | FileCheck %s\n// CHECK: Usage",
        "foreign": "// RUN: mlir-opt %s | FileCheck %s\n// CHECK: x",
        "model": GOOD,
    }
    pytester.makefile(".mlir", **files)
    result = pytester.runpytest()
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*wrong.mlir:4*error*"])
