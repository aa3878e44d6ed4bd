"""No kernel reads or writes past either end of a buffer, at sizes that leave remainders."""

import platform
from unittest import mock

import numpy as np
import pytest
from cpu.guard_pages import (
    StrayAccessError,
    guard_pages,
    guarded,
    guarded_blocks,
    guarded_copy,
    survives,
)
from random_programs import check, generate

import lect
import lect_integer as integer
import lect_kernel
import lect_nn_ops as nn
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.convolution import winograd

slow = pytest.mark.slow
f16, f32, f64, u8 = np.float16, np.float32, np.float64, np.uint8


@pytest.fixture(params=["host", pytest.param("sse2", marks=slow)])
def processor(request, monkeypatch):
    if request.param != "host":
        if platform.machine() != "x86_64":
            pytest.skip("needs an x86 processor")
        monkeypatch.setenv("LECT_CPU", request.param)


def data(*shape, dtype=f32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(0, 4, shape).astype(dtype)


def stays_inside(function, *arrays, ctx=None):
    program = lect.trace(function, *arrays, ctx=ctx)
    with guard_pages():
        actual = lect.compile(program, "cpu").execute(arrays)
    for got, wanted in zip(actual, lect.compile(program, "reference").execute(arrays), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("read", "write", "side"), [(1, 0, "end"), (-1, 0, "start"), (0, 1, "end")]
)
def test_a_kernel_that_strays_by_one_element_is_caught(read, write, side):
    class Faulty(lect.Dialect):
        name = "faulty"

    @Faulty.op
    def copy(x: lect.Tensor) -> lect.Tensor:
        return x

    def kernel(x):
        def task(result):
            for i in kx.loop(5):
                result[i + write] = kx.memory(x)[i + read]

        return kx.launch(task, x.type, tasks=[], work=1)

    class Plugin:
        @staticmethod
        @lect.hookimpl
        def lect_kernels(target):
            return [lect.Kernel(copy, lect.traced(kernel))] if target == "cpu" else []

    ctx = lect.IrContext(plugins=[Plugin])
    ctx.get_or_register_dialect(Faulty)
    with pytest.raises(StrayAccessError, match=f"faulty.copy went past the {side}"):
        stays_inside(copy, data(5), ctx=ctx)


@pytest.mark.parametrize("dtype", [f32, u8, pytest.param(f64, marks=slow)])
@pytest.mark.parametrize("width", [pytest.param(1, marks=slow), 21, pytest.param(67, marks=slow)])
def test_formulas(width, dtype, processor):
    def formulas(x, indices):
        return (
            *(x * x, x[::-1, ::-1], x[:, ::2], x[:, ::3], x.T, x.max(axis=0), x.max(axis=1)),
            *(nn.pad(x, pads=[1, 2, 1, 3]), nn.concat(x, x[:, :1], axis=1), nn.gather(x, indices)),
        )

    stays_inside(formulas, data(3, width, dtype=dtype), np.array([-3, 2]))


@pytest.mark.parametrize("shape", [(3, 21), pytest.param((2, 2100), marks=slow)])
def test_rows_in_scratch_memory(shape, processor):
    stays_inside(lambda x: nn.layer_norm(nn.softmax(x), x[0], x[1]), data(*shape))


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (7, 5, 19, f32),
        *[pytest.param(*case, marks=slow) for case in [(1, 1, 1, f32), (13, 9, 67, f64)]],
        *[pytest.param(*case, marks=slow) for case in [(5, 3, 9, f16), (3, 0, 2, f32)]],
    ],
)
def test_matmul(rows, depth, columns, dtype, processor):
    weights, bias = data(depth, columns, dtype=dtype), data(columns, dtype=dtype)
    a, b = data(2, rows, depth, dtype=dtype), data(2, columns, depth, dtype=dtype)
    stays_inside(lambda a, b: (a @ weights + bias, a @ b.mT), a, b)


def test_matmul_of_any_size(processor):
    foundation = lect.IrContext.instance().foundation
    m, k, n = map(lect.sizes.symbol, "mkn")
    program = lect.trace(nn.matmul, *[foundation.tensor_type(s, f32) for s in ([m, k], [k, n])])
    with guard_pages():
        product = lect.compile(program, "cpu")
    for rows, depth, columns in [(0, 3, 2), (1, 1, 1), (3, 7, 17), (5, 2, 63), (135, 3, 65)]:
        a, b = data(rows, depth), data(depth, columns)
        np.testing.assert_array_equal(product(a, b), a @ b)


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(9, 5, 3), pytest.param(35, 131, 19, marks=slow)]
)
def test_attention(queries, keys, depth, processor):
    query, key, value = data(2, queries, depth), data(2, keys, depth), data(2, keys, depth + 2)
    stays_inside(nn.attention, query, key, value, data(queries, keys))


@pytest.mark.parametrize("axis", [pytest.param(0, marks=slow), 1])
@pytest.mark.parametrize("count", [19, pytest.param(601, marks=slow)])
def test_sort_scan_and_scatter(count, axis, processor):
    def walks(x, indices):
        return (
            *(nn.sort(x, axis=axis), nn.cumsum(x, axis=1 - axis, reverse=True)),
            nn.scatter_elements(x, indices, x, axis=axis, reduction="add"),
            nn.scatter_nd(x, np.array([[-1], [0]]), x[:2]),
        )

    stays_inside(walks, data(3, count), data(3, count, dtype=np.int64) - 1)


def test_the_tiles_of_a_scan(processor):
    def scanned(x):
        def step(h, c, t):
            repeated = lect_kernel.sum(t, lambda k: x[c, t - 1])
            return np.maximum(h, repeated + lect_kernel.padded(x)[c, t + 2] * x[c, t])

        return lect_kernel.scan(x.shape, step, axis=1)

    stays_inside(scanned, data(19, 21))


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "op", [nn.gather, lambda x, i: nn.scatter_nd(x, i[:, None], x[:1])], ids=["gather", "scatter"]
)
def test_an_index_out_of_range_is_an_error_and_touches_nothing(op, index):
    with pytest.raises(lect.LectError, match="out of range"):
        stays_inside(op, data(3, 5), np.array([index]))


@slow
@pytest.mark.parametrize(("cell", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_recurrent_layers(cell, gates, processor):
    w, r = (data(2, gates * 19, depth) / 16 - 0.1 for depth in (5, 19))

    def layer(x, lengths):
        return nn.recurrent(x, w, r, None, lengths, cell=cell, direction="bidirectional")

    stays_inside(layer, data(4, 3, 5), np.int32([4, 0, 9]))


def convolution(channels, outputs, kernel, *, op=nn.conv, quick=False, **attributes):
    groups = attributes.get("groups", 1)
    sides = (outputs, channels // groups) if op is nn.conv else (channels, outputs // groups)
    weights = data(*sides, *kernel)
    return pytest.param(
        lambda x: op(x, weights, data(outputs), **attributes),
        (1, channels, *(7, 11, 5)[: len(kernel)]),
        marks=[] if quick else slow,
    )


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        convolution(9, 19, (3, 3), pads=[1] * 4, strides=[2, 2], quick=True),
        convolution(3, 5, (3, 2), pads=[1, 0, 2, 1]),
        convolution(9, 19, (1, 1)),
        convolution(10, 6, (3,), groups=2, dilations=[2], pads=[2, 2]),
        convolution(11, 11, (3, 3), groups=11, pads=[1] * 4, quick=True),
        convolution(11, 11, (5, 5), groups=11, pads=[2] * 4, strides=[2, 2]),
        convolution(9, 3, (2, 2, 2)),
        convolution(9, 5, (4, 3), op=nn.conv_transpose, strides=[2, 2], pads=[1] * 4),
        (lambda x: nn.max_pool(x, kernel=[3, 3], pads=[1] * 4, strides=[2, 2]), (1, 9, 7, 11)),
    ],
)
def test_windows(op, shape, processor):
    stays_inside(op, data(*shape))


@slow
@pytest.mark.parametrize("side", [7, 13])
def test_winograd(side, processor):
    x, weights = data(1, 35, side, 14), data(70, 35, 3, 3)
    with mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as convolve:
        stays_inside(lambda x: nn.conv(x, weights, pads=[0, 2, 1, 0]), x)
    assert convolve.called


@pytest.mark.parametrize("pool", [nn.max_pool, pytest.param(nn.avg_pool, marks=slow)])
def test_pooling_with_channels_last(pool, processor):
    def pooled(x):
        y = pool(x.transpose(0, 3, 1, 2), kernel=[3, 2], pads=[1, 1, 1, 0], ceil_mode=True)
        return y.transpose(0, 2, 3, 1)

    stays_inside(pooled, data(1, 5, 7, 11))


@pytest.mark.parametrize("dtype", [u8, pytest.param(np.uint16, marks=slow), f32])
@pytest.mark.parametrize(
    ("groups", "members"),
    [(3, 21), *[pytest.param(g, m, marks=slow) for g, m in [(2, 1), (17, 3)]]],
)
def test_channel_shuffle(groups, members, dtype, processor):
    x = data(3, groups * members, dtype=dtype)
    stays_inside(lambda x: nn.channel_shuffle(x, groups=groups, axis=-1), x)


@pytest.mark.parametrize("side", ["start", "end"])
def test_the_shuffle_operator_needs_nothing_after_its_last_row(side):
    source = guarded_copy(np.arange(2 * 70 + 63).astype(u8), side)
    result = guarded([2 * 64 + 63], u8, side)
    with nn.ChannelShuffle(3, 21, input_stride=70, output_stride=64, threads=1) as op:
        op.setup(3, source, result)
        assert survives(op.run)
    np.testing.assert_array_equal(result[-63:], source[-63:].reshape(3, 21).T.ravel())


@pytest.mark.parametrize("width", [3, 4, *[pytest.param(w, marks=slow) for w in (1, 2, 7, 12, 31)]])
def test_packed_integers(width, processor):
    element = integer.IntegerType.get(lect.IrContext.instance(), width, 2)
    values = (data(3, 21) % 2).astype(element.dtype)

    def unpacked(x):
        table = integer.cast(lect.constant(values, element), to=f32)
        return nn.gather(table, x), nn.gather(table, x, axis=1)

    stays_inside(unpacked, np.array([0, -1]))


@pytest.mark.parametrize(
    "seed", [*range(3000, 3005), *[pytest.param(s, marks=slow) for s in range(3005, 3030)]]
)
def test_random_programs(seed):
    with guard_pages():
        check(generate(seed))


@pytest.mark.parametrize("seed", [3100, *(pytest.param(s, marks=slow) for s in range(3101, 3105))])
def test_random_programs_with_state(seed):
    with guard_pages():
        check(generate(seed, stateful=True))


@pytest.mark.parametrize("seed", [4000, *[pytest.param(s, marks=slow) for s in range(4001, 4012)]])
def test_random_control_flow(seed):
    case = generate(seed, with_control_flow=True)
    with guard_pages():
        check(case)
    for side in "start", "end":
        with guarded_blocks(side):
            assert survives(lambda: check(case, threads=1))
