import numpy as np

import lect
from lect.testing import check_op, random_tensor, run_and_check
from lect_audio import Pcm, biquad, exported_atan2, frame_energy, snake, stream_filter

X = random_tensor((4, 32), low=-3, high=3)
ALPHA = random_tensor(32, low=0.5, high=2)


def spelled_out(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def energy(x, width):
    return np.square(x[: len(x) // width * width]).reshape(-1, width).sum(axis=1)


def filtered(x, b, a):
    """The difference equation itself, in float64."""
    x, y = np.pad(x.astype(np.float64), [(2, 0), (0, 0)]), np.zeros((len(x) + 2, x.shape[1]))
    for t in range(2, len(x)):
        y[t] = (b[::-1] @ x[t - 2 : t + 1] - a[:0:-1] @ y[t - 2 : t]) / a[0]
    return y[2:]


def test_pcm():
    ctx = lect.IrContext()
    program = lect.parse("func.func @main(%s: !audio.pcm<24>) { return }", ctx=ctx)
    assert [value.type for value in program.inputs.values()] == [Pcm.get(ctx, 24)]


def test_snake():
    check_op(snake, X, ALPHA, reference=spelled_out)


def test_frame_energy():
    check_op(frame_energy, X.ravel(), width=8, reference=energy)


def test_biquad():
    check_op(biquad, X, X[:2], b=[0.2, 0.4, 0.2], a=[1.0, -0.4, 0.2])


def test_a_stream_in_blocks_is_filtered_as_a_whole():
    b, a, x = [0.4, 0.8, 0.4], [2.0, -0.8, 0.4], random_tensor((300, 2))
    executable = stream_filter(b, a, channels=2)
    assert len(executable.steps) == 1
    session = executable.session()
    blocks = [session.run({"x": block})["y"] for block in np.split(x, [128, 129, 129, 200])]
    expected = filtered(x, np.array(b), np.array(a))
    np.testing.assert_allclose(np.concatenate(blocks), expected, atol=1e-6)
    session.reset()
    np.testing.assert_array_equal(session.run({"x": x[:128]})["y"], blocks[0])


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
