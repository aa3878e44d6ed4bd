"""What ends up in one kernel, and what in memory. Every program is also checked for its result."""

import numpy as np
import pytest
from plans import setups

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Tensor
from lect.testing import assert_close, random_tensor
from lect_kernel import experimental as kx

X, ROW = random_tensor((6, 40), "float32", seed=1), random_tensor((40,), "float32", 1, 2, seed=2)
W = random_tensor((40, 40), "float32", seed=3)


class Audio(lect.Dialect):
    name = "audio"


@Audio.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return x + np.sin(alpha * x) ** 2 / alpha


@Audio.op
def frame_energy(x: Tensor, *, width: int) -> Tensor:
    frames = x.shape[0] // width
    return kernel.compute((frames,), lambda i: kernel.sum(width, lambda k: x[i * width + k] ** 2))


def compiled(function, *arrays, ctx=None):
    program = lect.trace(function, *arrays, ctx=ctx)
    executable = lect.compile(program, "cpu")
    expected = lect.compile(program, "reference").execute(arrays)
    for actual, wanted in zip(executable.execute(arrays), expected, strict=True):
        assert_close(actual, wanted, rtol=1e-4, atol=1e-5)
    return executable


def launches(executable):
    return executable.only_segment.launches


ONE_KERNEL = {
    "snake and its neighbours": lambda x, a: np.tanh(snake(x * 0.5 + a, a)) - x,
    "an outsider's reduction": lambda x, a: np.sqrt(frame_energy(snake(x, a).reshape(-1), width=8)),
    "views": lambda x, a: (x.T[::-1].reshape(8, 30) + 1).T,
    "softmax": lambda x, a: nn.softmax(x * a).reshape(-1),
    "layer norm": lambda x, a: nn.layer_norm(x + a, a, a),
    "matmul and its epilogue": lambda x, a: (nn.gelu(x @ W + a) + x).reshape(6, 5, 8).mT,
    "several outputs": lambda x, a: (y := np.exp(x), y * a, y.sum(axis=1)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_it_is_one_kernel_with_no_buffer_between(name):
    executable = compiled(ONE_KERNEL[name], X, ROW)
    assert len(launches(executable)) == 1
    assert executable.only_segment.slots == []
    assert executable.host_ops == ()


def test_rows_that_share_a_task_stay_apart_at_every_count():
    type = lect.IrContext.instance().foundation.tensor_type(["n", 3, "m"], "float32")
    softmax = lect.compile(lect.trace(lambda x: nn.softmax(x), type), "cpu")
    for shape in (0, 3, 4), (1, 3, 1), (2, 3, 33), (3, 3, 7), (4, 3, 700):
        weights = np.exp((x := random_tensor(shape)).astype(float))
        assert_close(softmax(x), weights / weights.sum(-1, keepdims=True))


def test_what_is_read_many_times_is_computed_once():
    assert len(launches(compiled(lambda x, a: x * np.exp(a), X, ROW))) == 2


def test_a_reduction_stays_out_of_an_epilogue():
    def function(x, cube):
        sums = cube.sum(axis=0)
        return x @ W + sums

    assert len(launches(compiled(function, X, np.stack([X, X])))) == 2


def test_work_on_constants_is_done_once():
    big = random_tensor((400, 400), "float32")
    executable = compiled(lambda x: x @ np.exp(lect.constant(big)), big[:3])
    (each_run,) = launches(executable)
    assert [op.name for op in each_run.sources] == ["nn.matmul"]
    (setup,) = setups(executable.plan)
    assert "nn.exp" in [op.name for once in setup.launches for op in once.sources]


def test_equal_layers_share_their_kernels_and_two_buffers():
    def network(x):
        for k in range(8):
            x = np.tanh(x @ (W / (4 + k)))
        return x

    executable = compiled(network, X)
    assert len(launches(executable)) == 8
    assert len({launch.code for launch in launches(executable)}) == 1
    assert len(executable.only_segment.slots) == 2


def test_a_long_chain_with_shared_values_neither_recurses_nor_explodes():
    def chain(x):
        for _ in range(1000):
            x = x * 0.5 + abs(x) * 0.5
        return x

    assert len({launch.code for launch in launches(compiled(chain, ROW))}) <= 4


def with_kernels(*kernels):
    class Plugin:
        @lect.hookimpl
        def lect_kernels(self, target):
            return kernels if target == "cpu" else []

    return lect.IrContext([Plugin()])


def test_a_numpy_kernel_is_a_host_step_between_native_segments():
    ctx = with_kernels(lect.Kernel(snake, lambda x, alpha: x + np.sin(alpha * x) ** 2 / alpha))
    executable = compiled(lambda x, a: snake(x * 2, a) + x, X, ROW, ctx=ctx)
    assert [step.kernel is None for step in executable.steps] == [False, True, False]
    assert executable.host_ops == ("audio.snake",)


@pytest.mark.parametrize("wrap", [lambda f: f, lect.traced], ids=["numpy", "traced"])
def test_a_kernel_runs_only_on_sizes_that_the_ops_body_accepts(wrap):
    ctx = with_kernels(lect.Kernel(snake, wrap(lambda x, alpha: x * 1)))
    f32 = ctx.foundation.element_type("float32")
    types = [ctx.foundation.tensor_type([size], f32) for size in (4, "n")]
    executable = lect.compile(lect.trace(snake, *types, ctx=ctx), "cpu")
    np.testing.assert_array_equal(executable(ROW[:4], ROW[:4]), ROW[:4])
    with pytest.raises(lect.LectError, match=r"audio.snake: .*broadcast"):
        executable(ROW[:4], ROW[:3])


def test_a_tie_between_kernels_names_both():
    def first(x, alpha):
        return x

    def second(x, alpha):
        return x

    ctx = with_kernels(lect.Kernel(snake, first), lect.Kernel(snake, second))
    with pytest.raises(lect.LectError, match=r"first and .*second both suit it"):
        lect.compile(lect.trace(snake, X, ROW, ctx=ctx), "cpu")


@lect.traced
def energy_by_loops(x, *, width):
    frames = x.shape[0] // width

    def task(result, frame):
        total = kx.Variable(0, x.dtype, lanes=8)
        for k, mask in kx.vectors(width, 8):
            total.value += kx.memory(x).read([frame * width + k], mask) ** 2
        result[frame] = kx.fold("add", total.value)

    return kx.launch(task, x.type.with_shape([frames]), tasks=[frames], work=x.size)


def test_an_outsiders_loop_kernel_reads_views_and_takes_an_epilogue():
    ctx = with_kernels(lect.Kernel(frame_energy, energy_by_loops))
    executable = compiled(lambda x: np.log(frame_energy(x.reshape(-1)[3:], width=11)), X, ctx=ctx)
    (launch,) = launches(executable)
    assert "lanes<8" in executable.backend.listings(launch)["Kernel IR"]


def test_a_loop_kernel_cannot_come_from_a_program():
    with pytest.raises(lect.LectError, match="nothing checks a loop kernel"):
        lect.compile(lect.trace(lambda x: energy_by_loops(x, width=4), ROW), "cpu")


def test_results_do_not_depend_on_the_number_of_threads():
    x = random_tensor((700, 300), "float32")
    program = lect.trace(lambda x: (nn.softmax(x) @ x[:300], x.sum(axis=0), x.sum()), x)
    results = [lect.compile(program, "cpu", threads=n)(x) for n in (1, 2, 5)]
    for arrays in zip(*results, strict=True):
        assert len({array.tobytes() for array in arrays}) == 1
