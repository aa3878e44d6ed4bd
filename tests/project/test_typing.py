"""What mypy makes of a user's calls of ops and of `jit` functions."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
from typing import Any, assert_type

import numpy as np

import lect
import lect_integer
import lect_nn_ops as nn
from lect import Tensor

Array = np.ndarray[Any, Any]


class Audio(lect.Dialect):
    name = "audio"


@Audio.op
def gain(x: Tensor, bias: Tensor | None = None, *, factor: float = 1.0) -> Tensor:
    return nn.multiply(x, factor)


@Audio.op(traits=[lect.Pure])
def echo(x: Tensor, *, delay: int) -> lect.ShapedType:
    return x.type


@lect.jit
def on_tensors(x: Tensor, *, power: int) -> Tensor:
    return x**power


@lect.jit(target="reference")
def on_arrays(x: Array, *, power: int) -> Array:
    return x**power


def accepted(x: Tensor, array: Array, variable: lect.expr.Variable) -> None:
    assert_type(nn.softmax(x, axes=[1]), Tensor)
    assert_type(nn.add(x, 1), Tensor)
    assert_type(nn.add(1, x), Tensor)
    assert_type(nn.conv(x, array, array, groups=2), Tensor)
    assert_type(nn.concat(x, x, x, axis=1), Tensor)
    assert_type(nn.reduce_sum(x, keepdims=True), Tensor)
    assert_type(nn.cumsum(x, reverse=True), Tensor)
    assert_type(nn.cast(x, to=np.float16), Tensor)
    assert_type(nn.top_k(x, k=1), tuple[Tensor, Tensor])
    assert_type(lect_integer.add(x, x), Tensor)
    assert_type(gain(x, bias=x, factor=2), Tensor)
    assert_type(echo(x, delay=1), Tensor)
    assert_type(on_tensors(x, power=2), Tensor)
    on_arrays(array, power=2).tobytes()
    assert_type(lect.IrContext.instance().find_target(), lect.Target)
    assert_type(x.ir_context.foundation.tensor_type([2], "int8"), lect.ShapedType)
    on_tensors(array, power=2).tobytes()
    nn.softmax(array, axes=[1]).tobytes()
    nn.concat(array, array, axis=0).tobytes()
    nn.select(variable, variable, 0.0).read()
    lect.Kernel(gain, gain.function)


def rejected(x: Tensor, array: Array) -> None:
    nn.softmax(x, axes=1)  # error
    nn.softmax(array, axes=1)  # error
    nn.softmax(x, axis=[1])  # error
    nn.add(x)  # error
    nn.reduce_sum(x, keep_dims=True)  # error
    nn.concat(x, x, axes=0)  # error
    nn.gelu(x, approximate="fast")  # error
    nn.relu(x).tobytes()  # error
    gain(x, factor="loud")  # error
    echo(x)  # error
    on_tensors(array, powers=2)  # error
    on_arrays(array, power=0.5)  # error
"""


@pytest.mark.slow
def test_mypy_rejects_wrong_calls_and_knows_the_results(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"^user.py:(\d+): error", done.stdout, re.MULTILINE)}
    expected = {at for at, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# error")}
    assert found == expected, done.stdout + done.stderr
