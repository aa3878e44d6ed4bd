"""Bad `.mlir` files get a quick message that names the cause, and take little memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lect

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 4000\n"
PAIR = "tensor<2xf32>"


def function(name, body, result=PAIR, argument=PAIR):
    return f"func.func {name}(%x: {argument}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


def splat(name, shape):
    type = f"tensor<{shape}xf32>"
    return f"%{name} = lect.constant() {{value = dense<1.5> : {type}}} : {type}\n"


def doubling_calls(depth):
    text = function("private @f0", f"%y = nn.sin(%x) : {PAIR}")
    for n in range(depth):
        calls = [f"%{b} = call @f{n}(%{a}) : ({PAIR}) -> {PAIR}" for a, b in ("xz", "zy")]
        text += function(f"private @f{n + 1}" if n + 1 < depth else "@main", "\n".join(calls))
    return text


ROW = "tensor<16x30000xf32>"  # Enough rows that the weights are packed.
PRODUCT = splat("w", "30000x30000") + f"%y = nn.matmul(%x, %w) : {ROW}"
UNREADABLE = {
    "the file is empty": "",
    "is it truncated?": function("@main", splat("y", 2))[:-8],
    "expected an op, not '<'": "<!DOCTYPE html>",
    "Git LFS pointer": POINTER,
    "does not fit in 64 bits": f"func.func private @f(tensor<{10**30}xf32>)",
    "is not a possible shape": f"func.func private @f(tensor<{2**63}xf32>)",
    "would add over 1,000,000 ops": doubling_calls(40),
}
UNRUNNABLE = {
    "@main has no body": "func.func private @main()",
    "would take 3.4 GiB; the limit": function("@main", PRODUCT, ROW, ROW),
    "would take 37.3 GiB": function("@main", splat("y", 10**10), f"tensor<{10**10}xf32>"),
}


@pytest.mark.parametrize("cause", UNREADABLE)
@pytest.mark.parametrize("line", ["run bad.mlir", "opt bad.mlir -p inline"])
def test_a_bad_text_is_refused_with_its_cause(command, line, cause):
    Path("bad.mlir").write_text(UNREADABLE[cause])
    assert cause in command(line, status=1).stderr


@pytest.mark.parametrize("cause", UNRUNNABLE)
def test_what_cannot_run_is_refused_before_it_takes_memory(command, cause):
    Path("bad.mlir").write_text(UNRUNNABLE[cause])
    tracemalloc.start()
    try:
        command("opt bad.mlir -p canonicalize")
        assert cause in command("run bad.mlir", status=1).stderr
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_a_splat_of_gigabytes_is_never_laid_out():
    indices = "%i = lect.constant() {value = dense<[5, 7]> : tensor<2xi64>} : tensor<2xi64>\n"
    body = splat("w", 10**10) + indices + f"%y = nn.gather(%w, %i) {{axis = 0}} : {PAIR}"
    executable = lect.compile(lect.parse(function("@main", body)), "cpu")
    assert executable(np.zeros(2, np.float32)).tolist() == [1.5, 1.5]


def test_a_saved_text_that_is_cut_anywhere_says_so(command):
    lect.save(lect.trace(lambda x: x + np.arange(1000), np.arange(1000)), "model.mlir")
    text = Path("model.mlir").read_text()
    for end in range(text.index("{") + 1, text.rindex("->"), 7):
        Path("model.mlir").write_text(text[:end])
        with pytest.raises(lect.LectError, match=r"is it truncated|the text ends"):
            lect.load("model.mlir")


def test_a_pointer_is_known_in_place_of_the_weights_and_on_standard_input(command):
    lect.save(lect.trace(lambda: lect.constant(np.arange(1000))), "model.mlir")
    (weights,) = Path().glob("*.safetensors")
    weights.write_text(POINTER)
    assert f"{weights} are a Git LFS pointer" in command("run model.mlir", status=1).stderr
    assert "is a Git LFS pointer" in command("opt -", status=1, stdin=POINTER).stderr
