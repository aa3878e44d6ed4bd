"""Sizes against Python's own integers: simplifying must keep every value, and proofs must hold."""

import itertools
import operator
import pickle
import random

import pytest

import lect
from lect import sizes
from lect.sizes import bounds, samples

n, m = sizes.symbol("n"), sizes.symbol("m")


def divided(function):
    return lambda a, b: function(a, b) if b != 0 else 0


OPERATIONS = [
    *[(f, f) for f in (operator.add, operator.add, operator.sub, operator.mul)],
    *[(divided(f), divided(f)) for f in (operator.floordiv, operator.mod)],
    (sizes.minimum, min),
    (sizes.maximum, max),
]


def random_size(rng, leaves, depth):
    """A size, and a function that computes it from the symbols' values with plain ints."""
    if depth == 0 or rng.random() < 0.2:
        leaf = rng.choice([*leaves, rng.randint(-2, 8), rng.choice([2, 4, 6])])
        return leaf, lambda values: values[leaf.name] if isinstance(leaf, lect.Dim) else leaf
    symbolic, concrete = rng.choice(OPERATIONS)
    (a, f), (b, g) = random_size(rng, leaves, depth - 1), random_size(rng, leaves, depth - 1)
    if symbolic in (OPERATIONS[4][0], OPERATIONS[5][0]) and not sizes.nonnegative(b - 1):
        b, g = sizes.maximum(b, 1), lambda values, g=g: max(g(values), 1)
    return symbolic(a, b), lambda values: concrete(f(values), g(values))


def environments():
    for size, other in itertools.product(range(1, 6), range(4)):
        for i, k in itertools.product(range(0, 2 * size, max(1, size - 1)), (0, 3)):
            yield {"n": size, "m": other, "i": i, "k": k}
        yield {"n": size, "m": other, "i": 2 * size - 1, "k": 2}


@pytest.mark.parametrize("seed", range(3))
def test_simplified_sizes_keep_their_values_and_proofs_hold(seed):
    rng = random.Random(seed)
    leaves = [n, m, sizes.symbol("i", 2 * n), sizes.symbol("k", 4)]
    proofs = 0
    for _ in range(120):
        size, function = random_size(rng, leaves, 3)
        expected = [function(values) for values in environments()]
        assert [sizes.evaluate(size, values) for values in environments()] == expected, size
        reread = sizes.parse(str(size))
        assert [sizes.evaluate(reread, values) for values in environments()] == expected, size
        assert not sizes.nonnegative(size - min(expected) - 1), size
        assert not sizes.nonnegative(max(expected) - 1 - size), size
        proofs += sizes.nonnegative(size - min(expected))
    assert proofs > 40


def forget_proofs():
    bounds._remembered.clear()
    for function in bounds._proves, bounds._never_negative, bounds._divides_by_positive:
        function.cache_clear()


@pytest.fixture
def fresh_prover():
    forget_proofs()
    yield
    forget_proofs()


def random_claims(seed, count):
    rng = random.Random(seed)
    leaves = [n, m, (n + 1) // 2, sizes.symbol("i", (n + 1) // 2), sizes.symbol("k", 4)]
    return [random_size(rng, leaves, 3)[0] + rng.randrange(9) for _ in range(count)]


def test_sample_points_refute_claims_and_lose_no_proof(monkeypatch, fresh_prover):
    claims = [claim for claim in random_claims(0, 300) if isinstance(claim, lect.Dim)]
    refuted = [claim for claim in claims if samples.has_counterexample(claim)]
    proved = [claim for claim in claims if sizes.nonnegative(claim)]
    assert len(refuted) > 30 and len(proved) > 100
    forget_proofs()
    monkeypatch.setattr(bounds, "has_counterexample", lambda claim: False)
    assert [claim for claim in claims if sizes.nonnegative(claim)] == proved


def test_a_budget_ends_proofs_whatever_was_proved_before(monkeypatch, fresh_prover):
    claims = random_claims(1, 300)
    claims += [claim + 1 for claim in claims]
    with_full_budget = set(filter(sizes.nonnegative, claims))
    monkeypatch.setattr(bounds, "_BUDGET", 6)
    alone = {claim for claim in claims if forget_proofs() or sizes.nonnegative(claim)}
    assert set() < alone < with_full_budget
    for order in claims, claims[::-1]:
        forget_proofs()
        assert set(filter(sizes.nonnegative, order)) == alone


def halved(size, times):
    for _ in range(times):
        size = (size + 1) // 2
    return size


def test_claims_about_nested_halves_take_few_steps(fresh_prover):
    rows = sizes.symbol("b") * halved(n, 5) * halved(m, 5)
    tile = sizes.symbol("t", (rows + 5) // 6)
    assert sizes.nonnegative(rows - 1 - 6 * tile)
    assert not sizes.nonnegative(rows - 2 - 6 * tile)
    assert not sizes.nonnegative(1000 - rows)
    assert sizes.nonnegative(halved(n, 29) - 1 - 2 * sizes.symbol("i", halved(n, 30)))
    assert len(bounds._remembered) < 120


def test_equal_sizes_are_one_object_also_when_unpickled():
    size = halved(n * m, 3) % sizes.symbol("i", n)
    assert pickle.loads(pickle.dumps(size)) is size
    assert sizes.symbol("i", n) != sizes.symbol("i", m)


def test_equal_by_algebra_is_equal():
    assert (n + 1) * (n - 1) == n * n - 1
    assert (n * m * 12) // (m * 4) == 3 * n
    assert n - n == 0
    assert sizes.minimum(n, n + 1) == n


def test_a_reshaped_index_is_put_together_again():
    flat = sizes.symbol("i", n * m * 32)
    assert sizes.flat_index([flat // (m * 32), flat // 32 % m, flat % 32], [n, m, 32]) == flat


def test_frames_are_proved_to_lie_inside_their_signal():
    frame = sizes.symbol("i", n // 7)
    assert sizes.nonnegative(n - 1 - (frame * 7 + sizes.symbol("k", 7)))
    assert not sizes.nonnegative(n - 1 - (frame * 7 + sizes.symbol("k", 8)))


def test_a_remainder_is_not_below_a_divisor_that_may_be_zero():
    assert not sizes.nonnegative(n - 1 - sizes.symbol("i", 5) % n)
    assert sizes.nonnegative(n - 1 - sizes.symbol("i", 5 * n) % n)


def test_an_index_exists_only_if_its_bound_is_positive():
    rows, columns = sizes.maximum(n - 2, 0), m - sizes.minimum(m, 1)
    i, flat = sizes.symbol("i", rows), sizes.symbol("i", (rows + 1) * columns)
    assert sizes.nonnegative(n - 3 - i) and not sizes.nonnegative(n - 4 - i)
    assert sizes.nonnegative(columns - 1 - flat % columns)
    assert sizes.nonnegative(rows - flat // columns)
    assert not sizes.nonnegative(rows - 1 - flat % rows)


@pytest.mark.parametrize("seed", range(2))
def test_proofs_hold_for_an_index_below_any_size(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(60):
        a, b = (random_size(rng, [n, m], 2)[0] for _ in range(2))
        bound, other = sizes.maximum(a, 0), sizes.maximum(b, 0) + rng.randrange(2) * n
        count = rng.choice([bound, bound * other])
        i = sizes.symbol("i", count)
        claims = [a - 1 - i, other - 1 - i % other, bound - 1 - i // other, b - i, a - 2 - i]
        proved = [*filter(sizes.nonnegative, claims)]
        proofs += len(proved)
        for values in ({"n": x, "m": y} for x in range(4) for y in range(3)):
            end = sizes.evaluate(count, values)
            for at in {0, end // 2, end - 1} if end else ():
                assert all(sizes.evaluate(c, values | {"i": at}) >= 0 for c in proved), proved
    assert proofs > 50


def test_facts_help_a_proof():
    goal = m - 1 - sizes.symbol("i", n)
    assert not sizes.nonnegative(goal)
    assert sizes.nonnegative(goal, [m - n])


def test_an_open_ordering_is_an_error():
    assert n + 1 > n
    with pytest.raises(lect.LectError, match="not known until the program runs"):
        assert n > 3


@pytest.mark.parametrize("name", ["batch size", "a+b", "it's", "größe", "min"])
def test_any_name_survives_text(name):
    size = sizes.symbol(name) * 2 + 1
    assert sizes.parse(str(size)) == size


@pytest.mark.parametrize(
    "text",
    ["", "n +", "min(n)", "n m", "n" + "*99999" * 900, "(" * 100 + "n", "(a+b+c+d)*" * 30 + "1"],
)
def test_bad_text_is_refused(text):
    with pytest.raises(lect.LectError, match="cannot read the size"):
        sizes.parse(text)
