"""Branches, loops and `nn.scan` against plain NumPy, and what native code promises about them."""

import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect import sizes
from lect.testing import random_tensor

A, B = random_tensor((9, 5)), random_tensor((9, 5), seed=1)
FOREVER = np.int64(2**63 - 1)


def tensor(*shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def compiled(function, *examples, **options):
    executable = lect.compile(lect.trace(function, *examples), **options)
    assert executable.host_ops == ()
    return executable


def repeat(count, step, *state, types=None):
    """`step(i, *state)` gives the next state, and then rows."""
    body = lect.trace_region(lambda *a: (np.True_, *step(*a)), count, *(types or state))
    return nn.loop(count, np.True_, *state, body=body)


def choose(condition, then, otherwise):
    return nn.if_(condition, then=lect.trace_region(then), otherwise=lect.trace_region(otherwise))


def assert_equal(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def decay(a, b, **options):
    return nn.scan(lambda h, x: (x[0] * h + x[1],) * 2, 0.0, (a, b), **options)


def decay_in_numpy(a, b):
    h, ys = np.zeros(a.shape[1]), np.empty(a.shape)
    for t in range(len(a)):
        ys[t] = h = a[t] * h + b[t]
    return h, ys


def test_scan_of_free_sizes():
    executable = compiled(decay, tensor("t", "c"), tensor("t", "c"))
    assert executable.outputs["output1"].shape == tensor("t", "c").shape
    for a, b in (A, B), (A[:1, :2], B[:1, :2]), (A[:0], B[:0]), (A[:, :0], B[:, :0]), (A, A):
        for actual, expected in zip(executable(a, b), decay_in_numpy(a, b), strict=True):
            np.testing.assert_allclose(actual, expected.astype("f4"), 1e-5, 1e-6, strict=True)


def test_scan_backward_and_on_arrays():
    h, ys = decay_in_numpy(A[::-1], B[::-1])
    backward = compiled(lambda a, b: decay(a, b, reverse=True), A, B)
    for final, stack in backward(A, B), decay(A, B, reverse=True):
        np.testing.assert_allclose(final, h, 1e-5, 1e-6)
        np.testing.assert_allclose(stack, ys[::-1], 1e-5, 1e-6)


def test_scan_keeps_the_structure_of_its_values():
    def step(state, x):
        return {"n": state["n"] + 1, "top": np.maximum(state["top"], x["a"])}, None

    state, ys = nn.scan(step, {"top": A[0], "n": np.int32(0)}, {"a": A})
    assert ys is None and list(state) == ["top", "n"]
    assert_equal(state.values(), [A.max(0), np.int32(9)])


@pytest.mark.parametrize(
    ("step", "initial", "xs", "message"),
    [
        (lambda h, x: h + x, A[0], A, r"must give \(state, y\)"),
        (lambda h, x: (h[1:], x), A[0], A, "changes the state"),
        (lambda h, x: (h > x, x), A[0], A, "changes the state"),
        (lambda h, x: ((h, h), x), A[0], A, "structure"),
        (lambda h, x: (h, x), A[0], (A, B[1:]), "9 and 8 steps"),
        (lambda h, x: (h, x), A[0], None, "at least one tensor"),
        (A, A[0], A, "takes a function"),
    ],
)
def test_a_wrong_scan_is_refused(step, initial, xs, message):
    with pytest.raises(lect.LectError, match=message):
        nn.scan(step, initial, xs)


def test_values_that_are_swapped_shared_or_passed_through_come_back_apart():
    def function(n, a, b):
        return repeat(n, lambda i, p, q, r, s: (q, p, r, r, p, i), a, b, a, b)

    executable = compiled(function, np.int64(0), A, B)
    for n in 3, 0, 4, -1:
        outputs, turns = executable(np.int64(n), A, B), np.arange(max(n, 0))
        first, second = (B, A) if n == 3 else (A, B)
        rows = np.stack([A, B])[turns % 2]
        assert_equal(outputs, [first, second, A, A if n > 0 else B, rows, turns])
        for at, output in enumerate(outputs):
            assert not any(np.shares_memory(output, other) for other in (A, B, *outputs[:at]))


def test_an_update_in_a_loop_leaves_what_others_read():
    def function(n, x):
        t = x + 1

        def step(i, state, previous):
            changed = nn.scatter_nd(state, i.reshape(1, 1), state[i - 1][None] + t[:1])
            return changed, state, nn.scatter_nd(t, i.reshape(1, 1), x[:1])

        return *repeat(n, step, t, t), t

    program, x = lect.trace(function, np.int64(0), A), A.copy()
    expected = lect.compile(program, "reference")(np.int64(4), x)
    assert_equal(lect.compile(program)(np.int64(4), x), expected)
    assert_equal([x], [A])


def test_nested_control_flow_with_sizes_that_change():
    def function(n, x):
        def step(i, v):
            (inner,) = repeat(i, lambda j, w: (w + 1,), v)
            (v,) = choose(i % 3 == 2, lambda: inner[inner > 2], lambda: np.concatenate([inner, x]))
            return v, v.max(initial=0)

        return repeat(n, step, x, types=[tensor(sizes.fresh())])

    executable = compiled(function, np.int64(0), tensor("n"))
    for n, x in (7, A[0]), (0, A[0]), (3, A[0, :0]), (6, A.ravel()):
        v, tops, x = np.rint(x), [], np.rint(x)
        for i in range(n):
            v = v + i
            v = v[v > 2] if i % 3 == 2 else np.concatenate([v, x])
            tops.append(v.max(initial=0))
        assert_equal(executable(np.int64(n), x), [v, np.float32(tops)])


def test_an_error_in_an_iteration_names_its_op_and_spoils_no_later_call():
    def function(n, x):
        def step(i, total):
            return total + nn.gather(x, i), x[0][x[0] > x[0, 0] - i // 20]

        return repeat(n, step, x[0])

    executable, tall = compiled(function, np.int64(0), tensor("n", 5)), np.ones((30, 5), "f4")
    for n, x, message in (10, A, "nn.gather.*out of range"), (30, tall, "changed its shape"):
        with pytest.raises(lect.LectError, match=message):
            executable(np.int64(n), x)
        assert_equal(executable(np.int64(3), tall), [tall[0] * 4, np.empty((3, 0), "f4")])


def test_a_guard_counts_only_in_the_branch_that_is_taken():
    def function(c, x, y):
        return choose(c, lambda: x * 2, lambda: x + y)[0]

    executable = compiled(function, np.True_, tensor("n"), tensor("m"))
    assert_equal([executable(np.True_, A[0], B[0, :3])], [A[0] * 2])
    with pytest.raises(lect.LectError, match=r"nn\.add.*\b5\b"):
        executable(np.False_, A[0], B[0, :3])


def test_a_numpy_kernel_inside_a_loop():
    program = lect.trace(
        lambda xs: nn.scan(lambda h, x: (h + nn.det(x), h), 0.0, xs), A[:, :4].reshape(9, 2, 2)
    )
    xs = A[:, :4].reshape(9, 2, 2)
    executable = lect.compile(program)
    assert executable.host_ops == ("nn.det",)
    np.testing.assert_allclose(executable(xs)[0], np.linalg.det(xs).sum(), 1e-5, 1e-6)


def test_a_loop_saves_and_pickles(tmp_path):
    executable = compiled(decay, A, B)
    lect.save(lect.trace(decay, A, B), tmp_path / "decay.mlir")
    for twin in (
        pickle.loads(pickle.dumps(executable)),
        lect.compile(lect.load(tmp_path / "decay.mlir")),
    ):
        assert_equal(twin(A, B), executable(A, B))


def python_calls(function, *arguments):
    function(*arguments)
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.cpu
def test_no_python_runs_for_an_iteration():
    def function(n, x):
        def step(i, v):
            return choose(i % 2 == 0, lambda: v + v[v > 0].sum() * 0, lambda: -v)

        return repeat(n, step, x)

    executable = compiled(function, np.int64(0), A[0], target="cpu")
    many, few = (python_calls(executable, np.int64(n), A[0]) for n in (2000, 2))
    assert many == few


@pytest.mark.cpu
def test_state_that_is_passed_through_or_updated_is_not_copied_in_the_loop():
    def function(n, table, h):
        def step(i, kept, filled, h):
            return kept, nn.scatter_nd(filled, i.reshape(1, 1), h[None]), h + kept[i]

        _, filled, h = repeat(n, step, table, table * 0, h)
        return filled[-1] + h

    table = np.ones((1024, 64), "f4")
    executable = compiled(function, np.int64(0), table, table[0], target="cpu")
    assert_equal([executable(np.int64(1024), table, table[0])], [table[0] * 2049])
    (workspace,) = executable.driver.whole.idle
    large = [block for block in workspace.blocks.values() if block.memory.size >= table.nbytes]
    assert len(large) == 1  # A copy would need a second.


@pytest.mark.cpu
def test_a_signal_stops_an_endless_loop():
    executable = compiled(lambda n, x: repeat(n, lambda i, v: (-v,), x), FOREVER, A, target="cpu")
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            executable(FOREVER, A)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert_equal([executable(np.int64(3), A)], [-A])


@pytest.mark.cpu
def test_threads_share_an_executable_and_keep_their_results():
    executable = compiled(decay, tensor("t", "c"), tensor("t", "c"), target="cpu")
    inputs = [np.ones((n, 64), "f4") for n in range(20, 420, 10)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(executable, inputs, inputs))
    assert_equal([ys for _, ys in results], [x.cumsum(0) for x in inputs])
