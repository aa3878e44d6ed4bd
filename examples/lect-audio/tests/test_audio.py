import numpy as np

import lect
from lect.testing import check_op, random_tensor, run_and_check
from lect_audio import Pcm, exported_atan2, frame_energy, snake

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


def test_find_folded_snake():
    def names(reciprocal):
        program = lect.trace(lambda x: x + reciprocal * np.sin(ALPHA * x) ** 2, X)
        lect.apply_passes(program, ["canonicalize"])
        return [op.name for op in program]

    assert names(1 / ALPHA) == ["lect.constant", "audio.snake"]
    assert "audio.snake" not in names(1.001 / ALPHA)


def test_restore_atan2_runs_only_when_asked_for():
    y, x = np.float32([0, 1, -1, 1]), np.float32([-1, -1, -1, 1])
    program = lect.trace(exported_atan2, y, x)
    np.testing.assert_allclose(
        lect.compile(program)(y, x), np.pi * np.array([-4, 3, -3, 1]) / 4, 1e-6
    )
    lect.apply_passes(program, ["restore-atan2"])
    np.testing.assert_allclose(lect.compile(program)(y, x), np.arctan2(y, x), 1e-6)


def test_both_ops_compile_together(target):
    run_and_check(
        lambda x, a: frame_energy(snake(x, a).reshape(-1), width=8), X, ALPHA, target=target
    )
