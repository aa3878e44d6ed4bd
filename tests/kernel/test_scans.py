"""`kernel.scan` on every target, against plain loops in NumPy."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import LectError
from lect.testing import assert_close, random_tensor


def looped(step, h, *arrays, axis=0, reverse=False):
    """The states of `h = step(h, *slices)`, in float64."""
    lines = [np.moveaxis(array, axis, 0).astype(np.float64) for array in arrays]
    states = np.zeros(lines[0].shape)
    for t in range(len(states))[:: -1 if reverse else 1]:
        states[t] = h = step(h, *[line[t] for line in lines])
    return np.moveaxis(states, 0, axis)


def linear(h, a, b):
    return a * h + b


def decay(a, b, initial=0, **options):
    return kernel.scan(a.shape, lambda h, *i: a[i] * h + b[i], initial=initial, **options)


def operands(*shape):
    return random_tensor(shape, low=0.5, high=1), random_tensor(shape, seed=1)


def free(*arrays):
    tensor_type = lect.IrContext.instance().foundation.tensor_type
    return [tensor_type([f"n{n}" for n in a.shape], a.dtype) for a in arrays]


def run(function, *arrays, target, is_free=False):
    program = lect.trace(function, *(free(*arrays) if is_free else arrays))
    return lect.compile(program, target)(*arrays)


def close(actual, expected):
    assert_close(actual, expected.astype(actual.dtype), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "axis", "reverse", "is_free"),
    [
        ((50,), 0, True, False),
        ((9, 601), 0, False, True),
        ((21, 37), -1, True, True),
        ((3, 5, 4, 6), 1, False, False),
        ((1, 7), 0, False, False),
    ],
)
def test_a_linear_recurrence(target, shape, axis, reverse, is_free):
    a, b = operands(*shape)
    options = {"axis": axis, "reverse": reverse}
    result = run(lambda a, b: decay(a, b, 2, **options), a, b, target=target, is_free=is_free)
    assert result.dtype == np.float32
    close(result, looped(linear, 2, a, b, **options))


def test_one_executable_takes_any_sizes(target):
    def function(a, b):
        h = decay(a, b, initial=lambda c: c)
        return h, kernel.compute(h.shape[1:], lambda c: kernel.padded(h, -1)[h.shape[0] - 1, c])

    executable = lect.compile(lect.trace(function, *free(*operands(2, 3))), target)
    for shape in (0, 5), (5, 0), (1, 1), (3, 2100):
        a, b = operands(*shape)
        (h, last), expected = executable(a, b), looped(linear, np.arange(shape[1]), a, b)
        close(h, expected)
        close(last, expected[-1] if len(a) else np.full(shape[1], -1))


def test_several_carried_values_of_their_own_types(target):
    def best_so_far(x):
        def step(carried, c, t):
            best, where = carried
            return np.maximum(best, x[c, t]), np.where(x[c, t] > best, t, where)

        return kernel.scan(x.shape, step, axis=1, initial=(-np.inf, np.int32(-1)))

    x = random_tensor((9, 20))
    best, where = run(best_so_far, x, target=target)
    assert (best.dtype, where.dtype) == (np.float32, np.int32)
    np.testing.assert_array_equal(best, np.maximum.accumulate(x, 1))
    np.testing.assert_array_equal(where.T, [x[:, : t + 1].argmax(1) for t in range(20)])


def test_a_step_may_reduce_and_read_other_steps(target):
    def filtered(x, taps, start):
        def step(h, c, t):
            ahead = kernel.sum(3, lambda k: taps[k] * x[c, (t + k) % 19])
            return (
                0.5 * h + ahead - kernel.padded(x)[c, t - 1] + kernel.sum(c, lambda k: 1.0 * h) / 16
            )

        return kernel.scan(x.shape, step, axis=1, initial=start)

    x, taps, start = random_tensor((6, 19)), random_tensor(3, seed=1), random_tensor(6, seed=2)
    drive = sum(taps[k] * np.roll(x, -k, 1) for k in range(3)) - np.pad(x, [(0, 0), (1, 0)])[:, :-1]
    expected = looped(lambda h, u: (0.5 + np.arange(6) / 16) * h + u, start, drive, axis=1)
    close(run(filtered, x, taps, start, target=target), expected)


def test_a_read_before_the_start_of_each_line_gives_the_fill(target):
    def rises(x):
        earlier = kernel.padded(x, 2)
        return kernel.scan(x.shape, lambda h, c, t: h + x[c, t] * earlier[c, t - 3], axis=1)

    x = random_tensor((19, 35))
    earlier = np.pad(x, [(0, 0), (3, 0)], constant_values=2)[:, :-3]
    close(run(rises, x, target=target), np.cumsum(x * earlier.astype(np.float64), 1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_carried_in_f32(target, dtype):
    ones = np.ones(5000, dtype)
    result = run(lambda x: kernel.scan(x.shape, lambda h, t: h + x[t]), ones, target=target)
    np.testing.assert_array_equal(result, np.arange(1, 5001).astype(dtype))


def test_an_index_from_the_state_is_checked(target):
    def automaton(table, symbols):
        return kernel.scan(
            symbols.shape, lambda s, t, c: table[s, symbols[t, c]], initial=np.int32(0)
        )

    table, symbols = np.int32([[1, 0], [2, 0], [3, 1]]), np.tile(np.int32([[0], [0], [1], [1]]), 9)
    executable = lect.compile(lect.trace(automaton, table, symbols), target)
    np.testing.assert_array_equal(executable(table, symbols).T, [[1, 2, 1, 0]] * 9)
    symbols[:, 8] = 0
    with pytest.raises(LectError, match="out of range"):
        executable(table, symbols)


def selective(x, dt, a, b, c):
    def step(h, t, d, n):
        return np.exp(dt[t, d] * a[d, n]) * h + dt[t, d] * x[t, d] * b[t, n]

    h = kernel.scan((*x.shape, a.shape[1]), step)
    return (h * c[:, None, :]).sum(axis=2) + x, h[-1]


@pytest.mark.parametrize("states", [2, 16])
def test_a_selective_scan_is_one_kernel_that_stores_no_states(target, states):
    (dt, x), a = operands(7, 35), -operands(35, states)[0]
    b, c = operands(7, states)
    executable = lect.compile(lect.trace(selective, x, dt, a, b, c), target)
    h = looped(linear, 0, np.exp(dt[..., None] * a), (dt * x)[..., None] * b[:, None])
    y, last = executable(x, dt, a, b, c)
    close(y, (h * c[:, None]).sum(2) + x)
    close(last, h[-1])
    if target != "reference":
        assert len(executable.steps) == 1


NEIGHBOURS = {
    "elementwise": (1, lambda scan, a, b: np.tanh(scan(np.exp(-a), b * 2)) * b),
    "the last step": (1, lambda scan, a, b: scan(a, b)[-1] + 1),
    "a short sum": (1, lambda scan, a, b: scan(a, b).sum(1)),
    "a sum over the steps": (2, lambda scan, a, b: scan(a, b).sum(0)),
    "other steps": (2, lambda scan, a, b: scan(a, b)[::-1] + b),
    "other rows": (2, lambda scan, a, b: scan(a, b)[:, ::-1] + b),
    "a matmul": (2, lambda scan, a, b: scan(a, b[:, :12] @ b)),
    "another scan": (2, lambda scan, a, b: scan(a, scan(a, b))),
}


@pytest.mark.cpu
@pytest.mark.parametrize(("kernels", "function"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_fusion_with_neighbours(kernels, function):
    a, b = operands(12, 40)
    executable = lect.compile(lect.trace(lambda a, b: function(decay, a, b), a, b), "cpu")
    close(executable(a, b), function(lambda a, b: looped(linear, 0, a, b), a, b))
    assert len(executable.only_segment.launches) == kernels


def scheduled(shape, axis):
    program = lect.trace(lambda a, b: decay(a, b, axis=axis), *operands(*shape))
    lect.apply_passes(program, "lower,fuse,schedule", target="cpu")
    return [op for function in program.module.regions[0].block for op in function.walk()]


@pytest.mark.cpu
@pytest.mark.parametrize("axis", [0, 1])
def test_vectors_run_along_memory_and_tasks_share_the_lines(axis):
    ops = scheduled((512, 512), axis)
    assert [op.attribute("tasks") > 1 for op in ops if op.name == "kernel.parallel"] == [True]
    for op in ops:
        if op.name in ("kernel.read", "kernel.write"):
            (offset,) = op.attribute("indices")
            (lane,) = [index for index in offset.indices if index.kind == "lane"]
            assert lect.sizes.split(offset, lane)[0] == 1


@pytest.mark.cpu
def test_threads_do_not_change_the_result():
    a, b = operands(2, 150, 5000)
    program = lect.trace(lambda a, b: decay(a, b, axis=1), a, b)
    one, three = (lect.compile(program, "cpu", threads=n)(a, b) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    close(one, looped(linear, 0, a, b, axis=1))


def test_text_and_pickles(target):
    a, b = operands(5, 3)
    program = lect.trace(lambda a, b: decay(a, b, b[0], reverse=True), *free(a, b))
    parsed = lect.parse(program.to_text())
    assert parsed.to_text() == program.to_text()
    executable = pickle.loads(pickle.dumps(lect.compile(parsed, target)))
    close(executable(a, b), looped(linear, b[0], a, b, reverse=True))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("result = 0", "result = 1", "must stand for one result"),
        ("axis = 0", "axis = 2", "an axis of its shape"),
    ],
)
def test_a_wrong_text_is_refused(old, new, message):
    text = lect.trace(decay, *operands(5, 3)).to_text()
    with pytest.raises(LectError, match=message):
        lect.parse(text.replace(old, new))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda h, t, c: h, {"axis": 2}, "has no axis 2"),
        (lambda h, t, c: (h, h), {}, "must give one value"),
        (lambda h, t, c: h[0], {"initial": (0, 0)}, "must give a tuple of 2"),
        (lambda h, t, c: h, {"initial": [0, 0]}, "a tuple, not a list"),
        (lambda h, t, c: h, {"initial": ()}, "at least one"),
        (lambda h, t, c: h, {"initial": np.zeros(4)}, "does not broadcast"),
        (lambda h, t: h, {}, "takes the carried value and 2 indices"),
        (lambda h, t, c: h, {"initial": lambda t, c: 0}, "takes the other indices"),
    ],
)
def test_mistakes_are_named(step, options, message):
    with pytest.raises(LectError, match=message):
        lect.trace(lambda x: kernel.scan(x.shape, step, **options), np.zeros((5, 3)))


@pytest.mark.parametrize(
    ("dtype", "step", "initial", "expected"),
    [
        ("float32", lambda h, x: 0.9 * h + x, 0, "float32"),
        ("float16", lambda h, x: 0.9 * h + x, 0.5, "float16"),
        ("float32", lambda h, x: h + x, np.float64(0), "float64"),
        ("int8", lambda h, x: h + x, 0, "int8"),
        ("int16", lambda h, x: 0.5 * h + x, 0, "float32"),
        ("float64", lambda h, x: h + (x > 0), 0, "int64"),
        ("bool", lambda h, x: h ^ x, False, "bool"),
    ],
)
def test_the_type_of_what_is_carried(dtype, step, initial, expected):
    def function(x):
        return kernel.scan(x.shape, lambda h, t: step(h, x[t]), initial=initial)

    assert run(function, np.ones(3, dtype), target="reference").dtype == expected


def test_a_value_that_only_copies_another_has_its_type():
    def delayed_sums(x):
        return kernel.scan(x.shape, lambda h, t: (h[0] + x[t], h[0], h[1]), initial=(0, 0, 0))[2]

    result = run(delayed_sums, np.ones(4, np.float32), target="reference")
    np.testing.assert_array_equal(result, np.float32([0, 0, 1, 2]), strict=True)


def test_a_scan_cannot_use_the_index_of_a_formula_around_it():
    def sums(x):
        return kernel.compute([5], lambda i: kernel.scan([3], lambda h, t: h + x[i, t])[2])

    with pytest.raises(LectError, match="an index of one kernel cannot be used in another"):
        lect.trace(sums, np.zeros((5, 3)))


@pytest.mark.cpu
def test_running_sums_fuse():
    x = random_tensor((40, 50))
    executable = lect.compile(lect.trace(lambda x: nn.cumsum(x * x)[:, -1] + 1, x), "cpu")
    close(executable(x), (x * x).sum(1, dtype=np.float64) + 1)
    assert len(executable.steps) == 1
