import numpy as np
import pytest
from core.toy import context, names, run, trace

import lect
from core import toy
from lect import LectError, Tensor

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
ALPHA = np.array([0.5, 1, 2], np.float32)


@pytest.fixture
def dialect():
    return type("Mine", (lect.Dialect,), {"name": "mine"})


@pytest.fixture
def ctx(dialect):
    return context(dialect)


@pytest.fixture
def find_snake(dialect):
    @dialect.rewrite(lambda x, a: x + np.sin(a * x) ** 2 / a)
    def find_snake(x: Tensor, a: Tensor) -> Tensor | None:
        return toy.snake(x, a)

    return find_snake


def canonical(program, target=None):
    lect.apply_passes(program, ["canonicalize"], target=target)
    return names(program)


@pytest.mark.usefixtures("find_snake")
class TestPatterns:
    @pytest.mark.parametrize(
        "function",
        [
            lambda x, a: x + np.sin(a * x) ** 2 / a,
            lambda x, a: np.sin(a * x) ** 2 / a + x,
            lambda x, a: np.sin(x * a) ** 2 / a + x,
        ],
    )
    def test_commuted_operands(self, ctx, function):
        program = trace(ctx, function, (2, 3), (3,))
        assert canonical(program) == ["snake"]
        np.testing.assert_allclose(run(program, X, ALPHA), function(X, ALPHA), rtol=1e-6)

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
    @pytest.mark.parametrize("shape", [(1,), ("n",), ("batch", 3, "length"), (0, 1, 2, 3, 4)])
    @pytest.mark.parametrize("two", [2, [2]])
    def test_any_dtype_rank_and_size(self, ctx, dtype, shape, two):
        def function(x, a):
            return x + np.sin(a * x) ** np.array(two, dtype) / a

        assert canonical(trace(ctx, function, shape, (), dtype=dtype)) == ["snake"]

    @pytest.mark.parametrize(
        ("function", "reason"),
        [
            (lambda x, a: x + np.sin(a * x) ** 3 / a, "expected the constant 2.0, but found the"),
            (lambda x, a: x + (-(a * x)) ** 2 / a, "expected toy.sin, but found toy.neg"),
            (lambda x, a: x + np.sin(a * x) ** 2 / x, "'a' is both argument 1 and argument 0"),
            (lambda x, a: x + np.sin(a * x) ** np.float32([[[2]]]) / a, "adds dimensions"),
            (lambda x, a: (x + (s := np.sin(a * x)) ** 2 / a, -s), "is also used by toy.neg"),
        ],
    )
    def test_a_near_miss_is_left_and_explained(self, ctx, find_snake, function, reason):
        program = trace(ctx, function, (2, 3), (3,))
        before = str(program)
        (miss,) = find_snake.explain(program)
        assert reason in miss.reason and miss.op.name == "toy.add" and __file__ in str(miss)
        assert str(program) == before
        assert "snake" not in canonical(program)

    def test_explaining_a_match_changes_nothing(self, ctx, find_snake):
        program = trace(ctx, toy.snake.function, (3,), (3,))
        before = str(program)
        assert find_snake.explain(program) == [] and str(program) == before

    def test_equal_constants_are_one_value(self, ctx, find_snake):
        program = trace(ctx, lambda x: x + np.sin(x * ALPHA) ** 2 / ALPHA, (2, 3))
        assert find_snake.explain(program) == []
        assert canonical(program) == ["snake"]

    def test_names_and_locations_survive(self, ctx):
        program = trace(ctx, lambda x, a: -(x + np.sin(a * x) ** 2 / a).named("y"), (3,), (3,))
        location = program.values(["y"])[0].op.location
        canonical(program)
        (y,) = program.values(["y"])
        assert (y.op.name, y.op.location) == ("toy.snake", location)

    def test_a_large_pattern_wins_over_a_small_one_inside_it(self, ctx, dialect):
        @dialect.rewrite(lambda x: x**2)
        def square(x):
            return x * x

        assert canonical(trace(ctx, toy.snake.function, (3,), (3,))) == ["snake"]

    def test_regions_are_rewritten_unless_low_level(self, ctx):
        def function(x, a):
            def body():
                return lect.trace_region(lambda y: toy.snake.function(y, a), x.type)

            return toy.opaque(toy.repeat(x, body=body(), times=2), body=body())

        program = trace(ctx, function, (2, 3), (3,))
        expected = run(program, X, ALPHA)
        canonical(program)
        assert [op.parent_op.name for op in program.walk() if op.name == "toy.snake"] == [
            "toy.repeat"
        ]
        np.testing.assert_array_equal(run(program, X, ALPHA), expected)


def test_shared_inner_values_stay_for_their_other_users(ctx, dialect):
    @dialect.rewrite(lambda x: -(-x), shared=True)  # noqa: B002
    def negate_twice(x):
        return x

    program = trace(ctx, lambda x: (-(y := -x), y), (2, 3))
    assert canonical(program) == ["neg"]
    np.testing.assert_array_equal(run(program, X), [X, -X])


def test_annotations_bind_constants_and_a_condition_sees_them(ctx, dialect):
    @dialect.rewrite(lambda x, a, b: x * a * b, when=lambda a: a > 0)
    def merge_scales(x: Tensor, a: float, b: np.ndarray):
        return x * (a * b)

    program = trace(ctx, lambda x: ALPHA * (2.0 * x), (2, 3))
    assert canonical(program) == ["mul"]
    np.testing.assert_array_equal(run(program, X), X * 2 * ALPHA)
    refused = [
        (lambda x: x * -2.0 * ALPHA, "condition is false"),
        (lambda x: x * ALPHA * ALPHA, "'a' must be a constant of one real number"),
        (lambda x: x * 2.0 * np.sin(x), "'b' must be a constant"),
    ]
    for function, reason in refused:
        assert reason in merge_scales.explain(trace(ctx, function, (2, 3)))[0].reason


def test_the_sign_of_zero_and_the_exact_integer_count(ctx, dialect):
    @dialect.rewrite(lambda x: toy.add(x, -0.0))
    def add_nothing(x):
        return x

    @dialect.rewrite(lambda x: toy.mul(x, 1.5))
    def wrong(x):
        return x

    assert canonical(trace(ctx, lambda x: x + -0.0, (3,))) == []
    assert canonical(trace(ctx, lambda x: x + 0.0, (3,))) == ["add"]
    assert canonical(trace(ctx, lambda x: x * 1, (3,), dtype="int32")) == ["mul"]


def test_a_numpy_function_matches_only_what_it_means_for_the_types_found(ctx, dialect):
    @dialect.rewrite(lambda x: np.sum(x, axis=-1))
    def last_axis(x, match):
        return (
            toy.effect(toy.total(-x, axis=match.root.attribute("axis")))
            if x.value.op is None
            else None
        )

    @dialect.rewrite(lambda x, y: x / y)
    def true_division(x, y):
        return x * y

    @dialect.rewrite(lambda c, x: np.where(c, x, x))
    def same_sides(x):
        return x

    assert "effect" in canonical(trace(ctx, lambda x: toy.total(x, axis=2), (2, 3, 4)))
    assert "effect" not in canonical(trace(ctx, lambda x: toy.total(x, axis=1), (3, 3, 3)))
    assert canonical(trace(ctx, toy.div, (3,), (3,))) == ["mul"]
    assert canonical(trace(ctx, toy.div, (3,), (3,), dtype="int32")) == ["div"]
    assert canonical(trace(ctx, lambda c, x: np.where(c, x, x), (3,), (3,))) == []


def test_attributes_and_ops_are_bound(ctx, dialect):
    seen = []

    @dialect.rewrite(lambda x, axis: toy.total(toy.total(x, axis=axis), axis=axis))
    def look(axis: int, match: lect.Match):
        seen.append((axis, [op.name for op in match.ops]))

    @dialect.rewrite(lambda x: toy.total(toy.cast(x, to="float64")))
    def default_axis(x):
        seen.append(x.shape)

    for inner, outer in [(1, 1), (1, 0)]:
        canonical(trace(ctx, lambda x: np.sum(np.sum(x, axis=inner), axis=outer), (2, 3, 4)))  # noqa: B023
    for axis, to in [(0, "float64"), (1, "float64"), (0, "float16")]:
        canonical(trace(ctx, lambda x: np.sum(toy.cast(x, to=to), axis=axis), (2, 3)))  # noqa: B023
    assert seen == [(1, ["toy.total", "toy.total"]), (2, 3)]


def test_optional_operands_and_several_results(ctx, dialect):
    @dialect.rewrite(lambda x, s, b, c: toy.affine(x, s, b) + c)
    def absorb(x: Tensor, s: Tensor, b: Tensor | None, c: np.ndarray):
        return toy.affine(x, s, c if b is None else b + c)

    @dialect.rewrite(lambda x, a: toy.two_snakes(-x, a))
    def swap(x, a):
        return toy.two_snakes(x, a)[::-1]

    program = trace(ctx, lambda x, a: toy.two_snakes(-(toy.affine(x, a) + 1 + 2), a), (2, 3), (3,))
    expected = run(program, X, ALPHA)
    assert canonical(program) == ["affine", "two_snakes"]
    np.testing.assert_allclose(run(program, X, ALPHA), expected, rtol=1e-5)


def test_what_a_declining_rewrite_built_is_removed(ctx, dialect):
    @dialect.rewrite(toy.sin, phase="hesitate")
    def hesitate(op):
        toy.effect(Tensor(op.operands[0]) + 1)

    program = trace(ctx, np.sin, (3,))
    assert not lect.apply_passes(program, ["hesitate"])
    assert len(program) == 1


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda op: toy.total(op.operands[0]), "gave tensor<f32> in place of tensor<3xf32>"),
        (lambda op: np.zeros(3), "gave tensor<3xf64> in place of"),
        (lambda op: [op.operands[0]] * 2, "gave 2 values for 1 results"),
        (lambda op: toy.neg(op.result), "uses the op that it replaces"),
        (lambda op: "text", "neither a tensor nor an array"),
        (lambda op: (toy.effect(op.operands[0]), 1 / 0), "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_rewrite_is_named_and_leaves_the_program(ctx, dialect, replacement, message):
    @dialect.rewrite("toy.sin")
    def faulty(op):
        return replacement(op)

    program = trace(ctx, np.sin, (3,))
    before = str(program)
    with pytest.raises(LectError, match=f"the rewrite mine.faulty failed: .*{message}"):
        canonical(program)
    assert str(program) == before


def test_benefit_then_name_decides(ctx, dialect):
    def declare(name, benefit, op):
        def function(root):
            return op(*root.operands * 2)

        function.__name__ = name
        dialect.rewrite(toy.sin, benefit=benefit)(function)

    declare("c", 1, toy.add)
    declare("a", 0, toy.div)
    declare("b", 1, toy.mul)
    assert canonical(trace(ctx, np.sin, (3,))) == ["mul"]


def test_phases_and_targets(ctx, dialect):
    @dialect.rewrite(toy.sin, phase="small-angles")
    def small_angle(op):
        return op.operands

    @dialect.rewrite(toy.neg, phase=("optimize", "no-negation"), target="reference")
    def by_product(op):
        return Tensor(op.operands[0]) * -1

    for passes, target, expected in [
        ("canonicalize,optimize", None, ["sin", "neg"]),
        ("canonicalize", "reference", ["sin", "neg"]),
        ("optimize", "reference", ["sin", "mul"]),
        ("no-negation,small-angles", "reference", ["mul"]),
    ]:
        program = trace(ctx, lambda x: -np.sin(x), (3,))
        lect.apply_passes(program, passes, target=target)
        assert names(program) == expected
    assert "mine.small_angle" in lect.available_passes(ctx)["small-angles"].__doc__


def test_a_rewrite_for_a_trait(ctx, dialect):
    @dialect.rewrite(lect.Commutative, when=lambda op: op.operands[0].constant is not None)
    def constant_last(op):
        return op.definition(*op.operands[::-1])

    program = trace(ctx, lambda x: toy.add(1, toy.mul(2, x)), (3,))
    canonical(program)
    assert [op.operands[1].constant for op in program if op.operands] == [2, 1]


def test_rewrites_that_undo_each_other_are_named(ctx, dialect):
    dialect.rewrite(toy.sin)(lambda op: toy.neg(*op.operands))

    @dialect.rewrite(toy.neg)
    def back(op):
        return toy.sin(*op.operands)

    program = trace(ctx, np.sin, (3,))
    with pytest.raises(LectError, match=r"(?s)does not come to an end.*mine.back applied"):
        canonical(program)
    program.verify()


def test_a_long_chain_takes_a_linear_number_of_attempts(ctx, dialect):
    attempts = []

    @dialect.rewrite(toy.neg)
    def negate_twice(op):
        attempts.append(op)
        inner = op.operands[0].op
        return inner.operands if inner and inner.definition is toy.neg else None

    def chain(x):
        for _ in range(3001):
            x = toy.neg(x)
        return x

    assert canonical(trace(ctx, chain, (3,))) == ["neg"]
    assert len(attempts) < 3001 * 2


def test_users_are_not_handed_up_a_chain_one_link_at_a_time(ctx, dialect, monkeypatch):
    @dialect.rewrite(toy.sin)
    def small_angle(op):
        return op.operands

    def chain(x):
        for _ in range(1000):
            toy.effect(x := toy.sin(x))

    program, moves, set_operands = trace(ctx, chain, (3,)), [], lect.Operation.set_operands
    monkeypatch.setattr(lect.Operation, "set_operands", lambda *a: moves.append(set_operands(*a)))
    assert canonical(program) == ["effect"] * 1000
    assert len(moves) < 30 * 1000


def test_a_replacement_takes_over_the_sizes_that_the_op_learned(ctx, dialect):
    @dialect.rewrite(lambda x: toy.positives(x * 2))
    def scale_later(x):
        return toy.positives(x) * 2

    def function(x):
        return (y := toy.positives(x * 2)), toy.expand(1.0, shape=y.shape)

    program = trace(ctx, function, ("n",))
    assert canonical(program) == ["positives", "mul", "expand"]
    np.testing.assert_array_equal(run(program, X.ravel()), [X[1] * 2, np.ones(3)])


@pytest.mark.parametrize(
    ("what", "function", "message"),
    [
        (lambda x: -x, lambda y: y, "its pattern has no 'y'"),
        (lambda x: x, lambda x: x, "must return the result of one op"),
        (lambda x, y: -x, lambda x: x, "does not use its parameter 'y'"),
        (lambda x: x / x.shape[0], lambda x: x, "tensors of every type and shape"),
        (lambda x: toy.total(x, axes=1), lambda x: x, "axes"),
        (toy.sin, lambda: None, r"a function that takes \(op\)"),
        (np.sin, lambda op: None, "np.sin is neither an op nor a pattern"),
        (3, lambda op: None, "must be for a pattern, ops or traits"),
    ],
)
def test_a_mistake_is_reported_where_it_is_declared(dialect, what, function, message):
    with pytest.raises(lect.DeclarationError, match=message) as caught:
        dialect.rewrite(what)(function)
    assert caught.value.location.file == __file__
