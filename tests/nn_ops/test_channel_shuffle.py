"""The graph op and the operator, against the formula for one element."""

import itertools
import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lect
import lect_nn_ops as nn
from lect.testing import check_op, random_tensor
from lect_nn_ops import ChannelShuffle, OperatorError


def random_bits(count, dtype, seed=0):
    width = f"u{np.dtype(dtype).itemsize}"
    return random_tensor(count, width, 0, np.iinfo(width).max, seed=seed).view(dtype)


def expected_output(op, batch, source, before):
    i, g, c = np.indices((batch, op.groups, op.group_channels))
    after = before.copy()
    after[i * op.output_stride + c * op.groups + g] = source[
        i * op.input_stride + g * op.group_channels + c
    ]
    return after


@pytest.mark.parametrize(
    ("groups", "members", "input_gap", "output_gap", "dtype"),
    [
        (2, 1, 0, 0, "uint8"),
        (2, 58, 0, 0, "uint8"),
        (2, 244, 3, 5, "int8"),
        (3, 20, 0, 1, "uint8"),
        (3, 7, 2, 0, "float16"),
        (4, 17, 0, 0, "float32"),
        (5, 33, 1, 70, "uint16"),
        (8, 12, 0, 0, "uint8"),
        (8, 48, 9, 9, "float32"),
        (37, 3, 1, 1, "uint32"),
    ],
)
def test_the_operator(groups, members, input_gap, output_gap, dtype, target):
    channels = groups * members
    strides = channels + input_gap, channels + output_gap
    with ChannelShuffle(groups, members, *strides, dtype, target, threads=3) as op:
        for batch in 1, 2, 7, 1000:
            source, output = (random_bits((batch - 1) * s + channels, dtype, s) for s in strides)
            op.setup(batch, source, output)
            for seed in range(2):
                source[...] = random_bits(source.size, dtype, seed)
                expected = expected_output(op, batch, source, output)
                op.run()
                assert output.tobytes() == expected.tobytes()


@pytest.mark.parametrize("level", ["", "sse2"] if platform.machine() == "x86_64" else [""])
@pytest.mark.parametrize(
    "groups",
    [6, *(pytest.param(g, marks=pytest.mark.slow) for g in (2, 3, 4, 5, 8, 12, 16))],
)
@pytest.mark.cpu
def test_every_width_of_vector(groups, level, monkeypatch):
    monkeypatch.setenv("LECT_CPU", level)
    for dtype, members in itertools.product(["uint8", "uint16", "uint32"], [3, 13, 70]):
        source, output = (random_bits(3 * groups * members, dtype, seed) for seed in (0, 1))
        with ChannelShuffle(groups, members, dtype=dtype) as op:
            op.setup(3, source, output)
            op.run()
            assert_array_equal(output, expected_output(op, 3, source, output))


@pytest.mark.parametrize(("groups", "members", "dtype"), [(2, 25, "uint8"), (3, 7, "uint32")])
@pytest.mark.cpu
def test_nothing_past_either_end_is_touched(groups, members, dtype):
    from cpu.guard_pages import guarded_copy, survives

    channels = groups * members
    with ChannelShuffle(groups, members, channels + 1, channels + 2, dtype) as op:
        for side in "start", "end":
            source = guarded_copy(random_bits(3 * channels + 2, dtype), side)
            output = guarded_copy(random_bits(3 * channels + 4, dtype, seed=1), side)
            expected = expected_output(op, 3, source, output)
            op.setup(3, source, output)
            assert survives(op.run)
            assert_array_equal(output, expected)


def test_buffers_of_two_axes_and_other_kinds(target):
    source, wide = random_bits((4, 6), "uint8"), np.zeros((5, 9), np.uint8)
    expected = source.reshape(4, 2, 3).mT.reshape(4, 6)
    with ChannelShuffle(2, 3, output_stride=9, target=target) as op:
        op.setup(4, source.tobytes(), wide[:, 2:8])
        op.run()
    assert_array_equal(wide, np.pad(expected, [(0, 1), (2, 1)]))


def test_an_empty_batch_does_nothing(target):
    output = np.ones(8, np.uint8)
    with ChannelShuffle(2, 2, target=target) as op:
        op.setup(0, np.empty(0, np.uint8), output)
        op.run()
    assert output.all()


@pytest.mark.parametrize(
    "arguments",
    [
        (1, 4),
        (2, 0),
        (2.0, 4),
        (2, 4, 7),
        (2, 4, None, 7),
        (2, 4, None, None, "float64"),
        (2, 4, None, None, "no such type"),
        (2, 4, None, None, "uint8", "abacus"),
        (2, 4, None, None, "uint8", None, 0),
    ],
)
def test_bad_parameters(arguments):
    with pytest.raises(OperatorError) as refusal:
        ChannelShuffle(*arguments)
    assert refusal.value.status == "invalid_parameter"


@pytest.mark.cpu
def test_a_refused_setup_leaves_the_last_one():
    source, output, spare = np.arange(10, dtype=np.uint8), *np.zeros((2, 30), np.uint8)
    with ChannelShuffle(2, 2, 6, 6) as op:
        op.setup(2, source, output)
        for arguments, message in [
            ((-1, source, spare), "batch"),
            ((2, source[:9], spare), "input.*too small"),
            ((2, source, spare[:9]), "output.*too small"),
            ((2, source, spare.reshape(5, 6)[:, :3]), "output.*too small"),
            ((2, source.view(np.int8), spare), "dtype"),
            ((2, source, bytes(10)), "read-only"),
            ((2, spare[:10], spare[9:]), "overlap"),
            ((2, source, spare[::2]), "contiguous"),
            ((2, source.tolist(), spare), "must be an array"),
        ]:
            with pytest.raises(OperatorError, match=message) as refusal:
                op.setup(*arguments)
            assert refusal.value.status == "invalid_parameter"
        op.run()
    assert output[:11].tolist() == [0, 2, 1, 3, 0, 0, 6, 8, 7, 9, 0]
    assert not spare.any()


@pytest.mark.cpu
def test_calls_out_of_order():
    op, buffers = ChannelShuffle(2, 2), np.zeros((2, 4), np.uint8)

    def status_of(call, *arguments):
        with pytest.raises(OperatorError) as refusal:
            call(*arguments)
        return refusal.value.status

    assert status_of(op.run) == "invalid_state"
    with op:
        op.setup(1, *buffers)
    op.close()
    after_close = status_of(op.run), status_of(op.setup, 1, *buffers), status_of(op.__enter__)
    assert set(after_close) == {"invalid_state"}


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((2, 12, 3, 5), 1, "float32"), ((2, 3, 5, 12), -1, "float16"), ((9, 60), 1, "bool")],
)
def test_the_graph_op(shape, axis, dtype):
    def reference(x, *, groups, axis):
        members = x.shape[axis] // groups
        return x.take([k % groups * members + k // groups for k in range(x.shape[axis])], axis)

    x = random_tensor(shape, dtype)
    check_op(nn.channel_shuffle, x, groups=3, axis=axis, reference=reference, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_graph_op_keeps_every_bit(dtype, target):
    x = random_bits((1000, 8), dtype)
    shuffled = lect.jit(lambda x: nn.channel_shuffle(x, groups=2), target=target)(x)
    assert shuffled.tobytes() == x.reshape(-1, 2, 4).mT.tobytes()


@pytest.mark.parametrize(
    ("shape", "grouped", "axes", "result", "found"),
    [
        ((2, 12, 3, 5), (2, 3, 4, 3, 5), (0, 2, 1, 3, 4), (2, 12, 3, 5), {"groups": 3, "axis": 1}),
        ((2, 12, 3, 5), (2, 4, 3, 15), (0, -2, 1, 3), (2, 12, 3, 5), {"groups": 4, "axis": 1}),
        ((2, 3, 5, 12), (30, 2, 6), (0, 2, 1), (2, 3, 5, 12), {"groups": 2, "axis": 3}),
        ((2, 3, 5, 12), (2, 3, 5, 2, 6), (0, 1, 2, 4, 3), (30, 12), {"groups": 2, "axis": 1}),
        ((6, 6, 6), (6, 6, 2, 3), (0, 1, 3, 2), (6, 6, 6), {"groups": 2, "axis": 2}),
        ((2, 5, 12), (2, 5, 3, 4), (0, 2, 1, 3), (2, 5, 12), None),
        ((2, 12, 5), (2, 3, 5, 4), (0, 3, 2, 1), (2, 12, 5), None),
        ((2, 12, 5), (2, 3, 4, 5), (0, 2, 3, 1), (2, 12, 5), None),
        ((12,), (3, 4), (1, 0), (12,), None),
    ],
)
@pytest.mark.cpu
def test_it_is_found_in_a_model(shape, grouped, axes, result, found):
    def spelled_out(x):
        return x.reshape(grouped).transpose(axes).reshape(result)

    x = random_tensor(shape)
    program = lect.trace(spelled_out, x)
    lect.apply_passes(program, ["canonicalize", "optimize"], target="reference")
    shuffles = [op for op in program if op.definition is nn.channel_shuffle]
    assert [nn.channel_shuffle.keywords(op) for op in shuffles] == [found] * bool(found)
    assert_array_equal(lect.compile(program, "cpu")(x), spelled_out(x))


@pytest.mark.cpu
def test_it_is_found_at_sizes_that_vary():
    def spelled_out(x):
        return x.reshape(*x.shape[:2], 2, 6).mT.reshape(x.shape) + 1

    type = lect.IrContext.instance().foundation.tensor_type(["n", "w", 12], "float32")
    executable = lect.compile(lect.trace(spelled_out, type), "cpu")
    (step,) = executable.steps
    assert "nn.channel_shuffle" in {op.name for op in step.ops}
    for shape in (1, 1, 12), (3, 500, 12), (0, 2, 12):
        x = random_tensor(shape)
        assert_array_equal(executable(x), spelled_out(x))


def test_channels_must_divide_into_groups():
    with pytest.raises(lect.LectError, match="cannot divide 10 channels into 3 groups"):
        nn.channel_shuffle(np.zeros((2, 10)), groups=3)
