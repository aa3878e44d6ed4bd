import numpy as np

import lect
from lect.testing import check_op, random_tensor, run_and_check
from lect_audio import Pcm, frame_energy, snake

X = random_tensor((4, 32), low=-3, high=3)
ALPHA = random_tensor(32, low=0.5, high=2)


def spelled_out(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def energy(x, width):
    return np.square(x[: len(x) // width * width]).reshape(-1, width).sum(axis=1)


def test_pcm():
    ctx = lect.IrContext()
    program = lect.parse("func.func @main(%s: !audio.pcm<24>) { return }", ctx=ctx)
    assert [value.type for value in program.inputs.values()] == [Pcm.get(ctx, 24)]


def test_snake():
    check_op(snake, X, ALPHA, reference=spelled_out)


def test_frame_energy():
    check_op(frame_energy, X.ravel(), width=8, reference=energy)


def test_find_snake():
    program = lect.trace(spelled_out, X, ALPHA)
    lect.apply_passes(program, ["canonicalize"])
    assert [op.name for op in program] == ["audio.snake"]


def test_both_ops_compile_together(target):
    run_and_check(
        lambda x, a: frame_energy(snake(x, a).reshape(-1), width=8), X, ALPHA, target=target
    )
