import weakref

import numpy as np
import pytest
from core.toy import context, run, trace

import lect
from core import toy
from lect import LectError, Tensor

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def dialect():
    return type("Mine", (lect.Dialect,), {"name": "mine"})


def with_kernels(*kernels):
    return context(plugins=[toy.plugin(lect_kernels=lambda target: kernels)])


def test_bodies_run_at_every_size():
    executable = lect.compile(trace(context(), toy.two_snakes, ("n", 3), ()), target="reference")
    for x in (X, X[:0], X[::-1, ::-1]):
        wide = x.astype(np.float64)
        expected = [wide + np.sin(2 * wide) ** 2 / 2, -wide + np.sin(2 * wide) ** 2 / 2]
        np.testing.assert_allclose(executable(x, np.float32(2)), expected, atol=1e-6)


def test_a_region_uses_outer_values_in_every_round():
    def function(x):
        step = -x
        return toy.repeat(x, body=lect.trace_region(lambda y: y + step, x.type), times=3)

    np.testing.assert_allclose(run(trace(context(), function, (2, 3)), X), -2 * X)


def test_each_op_learns_its_own_sizes(dialect):
    @dialect.op
    def above(x: Tensor, *, limit: float) -> Tensor:
        return toy.positives(x + -limit)

    def function(x):
        many, few = above(x, limit=0), above(x, limit=1)
        return toy.expand(1.0, shape=(*many.shape, *few.shape))

    assert run(trace(context(dialect), function, ("n",)), X.ravel()).shape == (3, 2)


def test_outputs_share_no_memory():
    program = trace(context(), lambda x: (x, x, toy.effect(x), lect.constant(X)), (2, 3))
    arrays = [X, program[-1].result.constant, *run(program, X)]
    assert all(output.flags.writeable for output in arrays[2:])
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_an_array_is_freed_after_its_last_use():
    made, alive = [], []

    def sine(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(y := np.sin(x)))
        return y

    def chain(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    run(trace(with_kernels(lect.Kernel(toy.sin, sine, priority=1)), chain, (2, 3)), X)
    assert max(alive) == 1


def test_a_condition_of_the_body_holds_for_its_kernel_too(dialect):
    @dialect.op
    def pair(x: Tensor) -> Tensor:
        lect.require(x.shape[0] - 2, "needs two rows")
        return -x

    for ctx in (context(), with_kernels(lect.Kernel(pair, np.negative))):
        program = trace(ctx, pair, ("n", 3))
        np.testing.assert_array_equal(run(program, X), -X)
        with pytest.raises(LectError, match=r"mine.pair: needs two rows \(n = 1\)"):
            run(program, X[:1])


def writes(x):
    x[...] = 0


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.astype(np.float64), r"gave float64\[2, 3\] where float32\[2, 3\]"),
        (lambda x: x[0], r"gave float32\[3\]"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (writes, "read-only"),
    ],
)
def test_a_faulty_kernel_is_reported_at_the_outer_op(kernel, message):
    ctx = with_kernels(lect.Kernel(toy.sin, kernel, priority=1))
    program = trace(ctx, lambda x: toy.snake(x, 2.0), (2, 3))
    with pytest.raises(LectError, match=f"toy.snake: toy.sin: .*{message}") as caught:
        run(program, X)
    assert caught.value.location.file == __file__
    assert not lect.apply_passes(trace(ctx, lambda: np.sin(lect.constant(X))), "fold")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('"t.unknown"() : () -> ()\nreturn', "t.unknown: has neither a body nor a kernel"),
        ('"t.jump"()[^b] : () -> ()\n^b:\nreturn', "a region of 2 blocks"),
        ("func.call @declared() : () -> ()\nreturn", "a region of 0 blocks"),
        ("func.call @main() : () -> ()\nreturn", "nested too deeply"),
    ],
)
def test_what_cannot_run_says_why(body, message):
    text = f"func.func private @declared()\nfunc.func @main() {{\n{body}\n}}"
    with pytest.raises(LectError, match=message):
        run(lect.parse(text, context(), allow_unregistered=True))
