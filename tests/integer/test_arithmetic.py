"""Every op against Python's integers: all pairs up to 8 bits, and seeded ones up to 64."""

import math
import operator
import random

import numpy as np
import pytest

import lect
import lect_integer as integer
import lect_nn_ops as nn
from lect import LectError
from lect.testing import check_op
from lect_integer import IntegerType, Signedness

CTX = lect.IrContext.instance()
TARGETS = ["reference", "cpu"]


def tensor(shape, element):
    return CTX.foundation.tensor_type(shape, element)


def bounds(element):
    half = 1 << (element.width - 1)
    return (-half, half - 1) if element.signedness == Signedness.SIGNED else (0, 2 * half - 1)


def wrapped(value, element):
    low, _ = bounds(element)
    return (value - low) % (1 << element.width) + low


def saturated(value, element):
    low, high = bounds(element)
    return np.clip(value, low, high)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def by_nonzero(function):
    return np.frompyfunc(lambda a, b: function(a, b) if b else 0, 2, 1)


def shifting(function):
    return np.frompyfunc(lambda a, b: function(a, b if 0 <= b < 64 else 64), 2, 1)


def exact(value, element):
    return value


# Arrays of objects hold Python's integers.
ANY_SIGN = {
    integer.add: (operator.add, wrapped),
    integer.subtract: (operator.sub, wrapped),
    integer.multiply: (operator.mul, wrapped),
    integer.left_shift: (shifting(operator.lshift), wrapped),
    integer.right_shift: (shifting(operator.rshift), exact),
    integer.bitwise_and: (operator.and_, exact),
    integer.bitwise_or: (operator.or_, exact),
    integer.bitwise_xor: (operator.xor, exact),
    integer.equal: (operator.eq, exact),
    integer.not_equal: (operator.ne, exact),
}
ORDERED = {
    integer.saturating_add: (operator.add, saturated),
    integer.saturating_subtract: (operator.sub, saturated),
    integer.saturating_multiply: (operator.mul, saturated),
    integer.floor_divide: (by_nonzero(operator.floordiv), wrapped),
    integer.trunc_divide: (by_nonzero(truncated), wrapped),
    integer.remainder: (by_nonzero(operator.mod), exact),
    integer.fmod: (by_nonzero(lambda a, b: a - truncated(a, b) * b), exact),
    integer.less: (operator.lt, exact),
    integer.less_equal: (operator.le, exact),
    integer.greater: (operator.gt, exact),
    integer.greater_equal: (operator.ge, exact),
}


def values(element):
    """All the values of a narrow type. Of a wide one, the edges and some of every length."""
    low, high = bounds(element)
    if element.width <= 8:
        return np.array(range(low, high + 1), object)
    draw, root = random.Random(element.width), math.isqrt(high)
    found = {low, low + 1, high - 1, high, root, root + 1, -root, -root - 1, *range(-2, 3)}
    found |= {element.width - 1, element.width}
    found |= {draw.randint(low, high) >> draw.randrange(element.width) for _ in range(60)}
    return np.array(sorted(v for v in found if low <= v <= high), object)


QUICK = {(1, Signedness.SIGNLESS), (3, Signedness.UNSIGNED), (4, Signedness.SIGNED)}
TYPES = [
    pytest.param(
        IntegerType.get(CTX, width, sign),
        marks=[] if (width, sign) in QUICK else [pytest.mark.slow],
        id=f"{sign.name}{width}",
    )
    for width in [*range(1, 10), 16, 17, 32, 33, 63, 64]
    for sign in Signedness
    if sign or width <= 8 or width == 33
]


def check_binary_ops(element, targets):
    ops = ANY_SIGN | (ORDERED if element.signedness else {})
    a, b = values(element)[:, None], values(element)
    program = lect.trace(
        lambda a, b: [integer.invert(b), *[op(a, b) for op in ops]],
        tensor(a.shape, element),
        tensor(b.shape, element),
    )
    expected = [wrapped(~b, element), *[fit(f(a, b), element) for f, fit in ops.values()]]
    for target in targets:
        results = lect.compile(program, target)(a.astype(element.dtype), b.astype(element.dtype))
        for op, result, wanted in zip(program, results, expected, strict=True):
            assert result.tolist() == wanted.tolist(), f"{op.name} on {target}"


@pytest.mark.parametrize("element", TYPES)
def test_binary_ops_are_pythons(element):
    check_binary_ops(element, TARGETS)


@pytest.mark.slow
def test_the_formulas_hold_at_every_other_width():
    for width in range(10, 63):
        check_binary_ops(IntegerType.get(CTX, width, 1 + width % 2), ["reference"])


@pytest.mark.parametrize("element", TYPES)
def test_casts_among_widths(element):
    widths = [*range(1, 9), 20, 64] if element.width <= 8 else [3, 16, 40, 64]
    others = [IntegerType.get(CTX, width, sign) for width in widths for sign in (1, 2)]
    x = values(element)

    def casts(x):
        ops = integer.cast, integer.saturating_cast
        return np.stack([op(x, to=to).astype(np.uint64) for op in ops for to in others])

    program = lect.trace(casts, tensor(x.shape, element))
    expected = np.stack([fit(x, to) % (1 << 64) for fit in (wrapped, saturated) for to in others])
    for target in TARGETS:
        assert lect.compile(program, target)(x.astype(element.dtype)).tolist() == expected.tolist()


@pytest.mark.parametrize("element", TYPES)
def test_casts_to_and_from_floats(element):
    x = values(element)
    reals = [float(v) + part for v in x for part in (-0.75, 0, 0.5)]
    reals = np.array([*reals, 300, -300, 1e30, -1e30, np.inf, -np.inf, np.nan])
    low, high = bounds(element)
    expected = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in reals.tolist()]
    program = lect.trace(
        lambda x, reals: (integer.cast(x, to=np.float64), integer.cast(reals, to=element)),
        tensor(x.shape, element),
        reals,
    )
    for target in TARGETS:
        floats, integers = lect.compile(program, target)(x.astype(element.dtype), reals)
        assert floats.tolist() == [float(v) for v in x]
        assert integers.dtype == element.dtype
        assert integers.tolist() == expected


def test_the_ops_fuse_and_each_step_wraps():
    int3 = IntegerType.get(CTX, 3, Signedness.SIGNED)

    def chain(a, b):
        return integer.cast(integer.floor_divide(integer.add(a, b), 2), to=np.float32) * 0.5

    executable = lect.compile(lect.trace(chain, tensor([2], int3), tensor([2], int3)), "cpu")
    assert executable(np.int8([3, 1]), np.int8([3, 1])).tolist() == [-0.5, 0.5]
    assert len(executable.steps) == 1 and not executable.host_ops


def test_constants_fold():
    uint3 = IntegerType.get(CTX, 3, Signedness.UNSIGNED)

    def constants():
        x = lect.constant([1, 5, 7], uint3)
        return integer.saturating_add(integer.multiply(x, x), x)

    program = lect.trace(constants)
    lect.apply_passes(program, ["canonicalize"])
    (op,) = program
    assert op.result.type.element_type is uint3
    assert op.result.constant.tolist() == [2, 6, 7]


def test_the_ops_take_builtin_integers():
    a, b = np.int8([100, -100, 5]), np.int8([100, 100, 5])
    assert integer.saturating_multiply(a, b).tolist() == [127, -128, 25]
    check_op(integer.saturating_add, a, b)


@pytest.mark.parametrize("op", ORDERED, ids=lambda op: op.name)
def test_signless_integers_have_no_order(op):
    x = tensor([2], IntegerType.get(CTX, 4, Signedness.SIGNLESS))
    with pytest.raises(LectError, match=r"depends on the sign, and !integer.int<4, signless>"):
        lect.trace(op, x, x)


@pytest.mark.parametrize(
    "op",
    [
        *(operator.lt, operator.floordiv, np.maximum),
        *(lambda a, b: a.max(), lambda a, b: a.argmax(), lambda a, b: np.sort(a)),
    ],
)
def test_nor_have_they_for_the_operators(op):
    x = tensor([2], IntegerType.get(CTX, 4, Signedness.SIGNLESS))
    with pytest.raises(LectError, match="signless> cannot be ordered"):
        lect.trace(lambda a, b: op(a, b), x, x)


@pytest.mark.parametrize("target", TARGETS)
def test_the_operators_keep_the_type_and_wrap(target):
    def model(a):
        return (a + 3) * a // 2, (a.astype(np.float32) * 3).astype(a.element_type), a[:0].max()

    program = lect.trace(model, tensor([3], IntegerType.get(CTX, 3, Signedness.SIGNED)))
    results = lect.compile(program, target)(np.int8([-4, 2, 3]))
    assert [result.tolist() for result in results] == [[-2, 1, 1], [-4, 3, 3], -4]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_constant", [False, True])
def test_ops_without_a_formula_wrap_too(is_constant, target):
    int4, values = IntegerType.get(CTX, 4, Signedness.SIGNED), np.int8([-3, -5, -7])

    def model(x):
        x = lect.constant(values, int4) if is_constant else x
        gathered = nn.scatter_elements(x, np.int64([0, 0, 2]), x, reduction="add")
        return [y.astype(np.int32) for y in (nn.cumsum(x), nn.cumprod(x), gathered)]

    results = lect.compile(lect.trace(model, tensor([3], int4)), target)(values)
    assert [result.tolist() for result in results] == [[-3, -8, 1], [-3, -1, 7], [5, -5, 2]]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (IntegerType.get(CTX, 65, 1), IntegerType.get(CTX, 65, 1), "the most is 64 bits"),
        (IntegerType.get(CTX, 4, 1), IntegerType.get(CTX, 5, 1), "cast them first"),
        (np.float32, np.float32, "takes integers, not f32"),
    ],
)
def test_wrong_types_are_refused(a, b, message):
    with pytest.raises(LectError, match=message):
        lect.trace(integer.add, tensor([2], a), tensor([2], b))


@pytest.mark.parametrize("target", TARGETS)
def test_a_value_out_of_range_is_refused(target):
    int4 = IntegerType.get(CTX, 4, Signedness.SIGNED)
    executable = lect.compile(lect.trace(lambda x: integer.add(x, 1), tensor([2], int4)), target)
    assert executable(np.int8([7, -8])).tolist() == [-8, -7]
    with pytest.raises(LectError, match="'x': 8 is out of range"):
        executable(np.int8([0, 8]))
    with pytest.raises(LectError, match="9 is out of range"):
        lect.trace(lambda x: integer.add(x, 9), tensor([2], int4))
