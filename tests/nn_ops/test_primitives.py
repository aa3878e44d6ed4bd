"""Each primitive's formula, its NumPy kernel and every target agree, on awkward inputs too."""

import math

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import assert_close, check_op, random_tensor
from lect_nn_ops import reference

BF16, F8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
FLOATS = ["float32", "float64", "float16", BF16]
INTEGERS = ["int8", "uint8", "int32", "int64", "uint64"]
KERNEL_NAMES = {getattr(kernel.op, "name", kernel.op) for kernel in reference.KERNELS}


def by_formula(op):
    """The op's own body, which has no kernel to hide it."""

    def call(*operands, **attributes):
        signature = op.signature
        missing = [None] * (len(signature.operands) - len(operands))
        return op.function(
            *operands, *missing, **signature.keywords(attributes, lect.IrContext.instance())
        )

    return call


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [limits.min, limits.max, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits]
        return np.array([v for v in values if v >= limits.min], dtype)
    values = [0, 1e-40, 0.1, 0.5, 1, 1.5, 2.5, 3, 127.9, 256, 2.0**31, 2.0**63, 1e30, math.inf]
    with np.errstate(over="ignore"):
        return np.array([math.nan, *values, *(-float(v) for v in values)]).astype(dtype)


def takes(op, *arrays, **attributes):
    try:
        return lect.trace(lambda *xs: op(*xs, **attributes), *arrays)
    except lect.LectError:
        return None


def on_edges(op, arrays, target, ulps=0, **attributes):
    """On the reference this runs the formula, and so never compares the kernel with itself."""
    expected = op(*arrays, **attributes)
    body = by_formula(op) if target == "reference" else op
    actual = lect.compile(takes(body, *arrays, **attributes), target)(*arrays)
    assert actual.dtype == expected.dtype
    inexact = ulps and expected.dtype.kind not in "biu"
    limits = ml_dtypes.finfo(expected.dtype) if inexact else None
    assert_close(
        actual,
        expected,
        rtol=ulps * float(limits.eps) if inexact else 0,
        atol=ulps * float(limits.smallest_subnormal) if inexact else 0,
        name=f"{op.name} of {arrays[0].dtype} {attributes or ''}",
    )


EXACT = """add subtract multiply divide floor_divide trunc_divide remainder fmod maximum minimum
copysign bitwise_and bitwise_or bitwise_xor left_shift right_shift equal not_equal less less_equal
greater greater_equal negative absolute sign invert isnan isinf floor ceil trunc rint sqrt"""
LIBRARY = """power atan2 exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh
cosh tanh asinh acosh atanh"""


@pytest.mark.parametrize("name", [*EXACT.split(), *LIBRARY.split()])
def test_elementwise_on_every_pair_of_edge_values(name, target):
    op, checked = getattr(nn, name), 0
    for dtype in ["bool", *INTEGERS, *FLOATS]:
        values = edge_values(dtype)
        arrays = [values[:, None], values][-len(op.signature.operands) :]
        if takes(op, *arrays):
            on_edges(op, arrays, target, ulps=4 * (name in LIBRARY.split()))
            checked += 1
    assert checked >= len(FLOATS)


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS, F8], ids=lambda d: np.dtype(d).name)
def test_casts(source, target):
    for to in ["bool", *INTEGERS, *FLOATS, F8]:
        on_edges(nn.cast, [edge_values(source)], target, to=to)


def run(target, op, *arrays, **attributes):
    return lect.compile(lect.trace(lambda *xs: op(*xs, **attributes), *arrays), target)(*arrays)


LOWEST = np.iinfo("int32").min


@pytest.mark.parametrize(
    ("op", "dtype", "operands", "expected"),
    [
        (nn.maximum, "f4", ([0.0, -0.0, math.nan], [-0.0, 0.0, 1]), [0.0, 0.0, math.nan]),
        (nn.minimum, "f4", ([0.0, -0.0, 1], [-0.0, 0.0, math.nan]), [-0.0, -0.0, math.nan]),
        (nn.reduce_max, "f4", ([-0.0, 0.0, -0.0],), 0.0),
        (nn.reduce_min, "f4", ([0.0, -0.0, 0.0],), -0.0),
        (nn.floor_divide, "i4", ([-7, 7, LOWEST], [2, 0, -1]), [-4, 0, LOWEST]),
        (nn.trunc_divide, "i4", ([-7, 7, LOWEST], [2, 0, -1]), [-3, 0, LOWEST]),
        (nn.remainder, "i4", ([-7, 7, LOWEST], [2, 0, -1]), [1, 0, 0]),
        (nn.left_shift, "i4", ([1, 1, 1], [31, 32, -1]), [LOWEST, 0, 0]),
        (nn.right_shift, "i4", ([-8, 8, -8], [32, 99, 1]), [-1, 0, -4]),
        (nn.power, "i4", ([3, 2, 2, -1, 0], [4, 32, -1, -3, 0]), [81, 0, 0, -1, 1]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_rules_on_numbers(op, dtype, operands, expected, target):
    result = run(target, op, *[np.array(operand, dtype) for operand in operands])
    assert_close(result, np.array(expected, dtype), rtol=0, atol=0)


def test_casts_saturate_and_round_once(target):
    floats = np.array([math.nan, 1e30, -1e30, -1.9, 127.9], "float32")
    assert run(target, nn.cast, floats, to="int8").tolist() == [0, 127, -128, -1, 127]
    assert run(target, nn.cast, floats, to="uint64").tolist() == [0, 2**64 - 1, 0, 0, 127]
    near_a_tie = np.array([1 + 2**-8 + 2**-40, 1 + 2**-8])
    assert run(target, nn.cast, near_a_tie, to=BF16).tolist() == [1 + 2**-7, 1]


def test_the_reference_erf_is_that_of_the_c_library():
    x = np.concatenate([np.linspace(-7, 7, 20_001), np.geomspace(1e-300, 1, 1_000)])
    assert_close(nn.erf(x), [math.erf(value) for value in x], rtol=5e-16, atol=0)


def floats(*shape, dtype="float32"):
    return random_tensor(shape, dtype, seed=sum(shape))


def integers(*shape, low=-3, high=2):
    return random_tensor(shape, "int32", low, high)


X = floats(3, 4, 5)
CASES = [
    (nn.select, [integers(4, 1), X, floats(5)], {}),
    (nn.bitcast, [X], {"to": "int32"}),
    (nn.bitcast, [floats(7, dtype=BF16)], {"to": "uint16"}),
    (nn.add, [floats(3, dtype="complex64"), floats(dtype="complex64")], {"awkward": False}),
    (nn.reduce_sum, [X], {"axes": [0, -1]}),
    (nn.reduce_sum, [integers(4, 5)], {"axes": []}),
    (nn.reduce_prod, [integers(4, 5)], {"axes": [1], "keepdims": True}),
    (nn.reduce_mean, [floats(4, 9, dtype="float16")], {}),
    (nn.reduce_max, [X], {"axes": [1]}),
    (nn.reduce_min, [integers(4, 5)], {"axes": [0]}),
    (nn.reduce_min, [X > 0], {"axes": [2]}),
    (nn.argmax, [X], {"axis": 1}),
    (nn.argmax, [integers(4, 9)], {"last": True, "keepdims": True}),
    (nn.argmin, [floats(4, 9, dtype=BF16)], {"axis": 0, "last": True}),
    (nn.matmul, [floats(2, 1, 4, 5), floats(3, 5, 6)], {}),
    (nn.matmul, [integers(4, 5), integers(5, 6)], {}),
    (nn.reshape, [X], {"shape": [-1]}),
    (nn.reshape, [floats()], {"shape": [1, 1]}),
    (nn.transpose, [X], {"axes": [2, 0, 1]}),
    (nn.broadcast_to, [floats(4, 1)], {"shape": [2, 4, 3]}),
    (nn.expand, [floats(4, 1)], {"shape": [2, 4, 3]}),
    (nn.slice_, [X], {"starts": [2, 1, 0], "shape": [3, 2, 2], "steps": [-1, 0, 3]}),
    (nn.concat, [X, floats(3, 2, 5), X], {"axis": 1}),
    (nn.pad, [X, floats()], {"pads": [1, -1, 7, 0, 2, -6]}),
    (nn.pad, [floats()], {"pads": []}),
    *[
        (nn.pad, [X], {"pads": [1, -1, 9, 2, 2, -1], "mode": m})
        for m in ("reflect", "edge", "wrap")
    ],
    (nn.iota, [], {"count": 5}),
    (nn.from_sizes, [], {"values": [3, -1, 2**40]}),
    (nn.gather, [X, integers(2, 6)], {"axis": -2}),
    (nn.gather, [X, np.uint8(2)], {}),
    (nn.gather_elements, [X, integers(3, 7, 2)], {"axis": 1}),
    (nn.gather_nd, [X, integers(6, 2)], {}),
    (nn.gather_nd, [X, integers(3, 6, 1)], {"batch_dims": 1}),
    (nn.gather_nd, [X, integers(2, 0)], {}),
    (nn.conv, [floats(2, 4, 9), floats(6, 2, 3), floats(6)], {"groups": 2, "pads": [2, 1]}),
    (nn.conv, [integers(1, 2, 5, 6), integers(4, 2, 3, 3)], {"strides": [2, 1]}),
    (nn.conv_transpose, [floats(2, 4, 5), floats(4, 6, 3)], {"strides": [2], "pads": [1, -2]}),
    (nn.conv_transpose, [X, floats(4, 2, 2)], {"strides": [2], "dilations": [3], "groups": 2}),
    (nn.max_pool, [X], {"kernel": [2], "strides": [2], "ceil_mode": True}),
    (nn.max_pool, [integers(2, 3, 5, 6)], {"kernel": [2, 3], "pads": [1, 1, 0, 2]}),
    (nn.avg_pool, [X], {"kernel": [3], "strides": [2], "pads": [1, 2], "ceil_mode": True}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[c[0].name for c in CASES])
def test_formula_kernel_and_targets_agree(op, operands, attributes):
    check_op(op, *operands, **attributes)
    kernel_attributes = {name: value for name, value in attributes.items() if name != "awkward"}

    def by_kernel(*widened, **_):
        narrowed = [x.astype(like.dtype) for x, like in zip(widened, operands, strict=True)]
        return op(*narrowed, **kernel_attributes)

    check_op(by_formula(op), *operands, reference=by_kernel, target="reference", **attributes)


def test_every_primitive_has_a_numpy_kernel():
    def is_primitive(op):
        """Whether its function gives only types, or builds a formula itself."""
        names = op.function.__code__.co_names
        return op.signature.results.name != "BODY" or {"compute", "elementwise", "reduction"} & {
            *names
        }

    primitives = {op.name for op in nn.NnDialect.ops.values() if is_primitive(op)}
    assert {"nn.add", "nn.reduce_sum", "nn.conv", "nn.argsort"} <= primitives
    assert primitives - KERNEL_NAMES == set()


@pytest.mark.parametrize(("axis", "largest"), [(1, True), (0, False)])
def test_top_k_of_a_long_line_is_found_without_sorting_it(axis, largest):
    x = random_tensor((40, 75), np.int8, -9, 9).astype(np.float32)
    x[0], x[1, ::7], x[2] = np.arange(75), np.nan, -np.inf
    program = lect.trace(lambda x: nn.top_k(x, k=6, axis=axis, largest=largest), x)
    executable = lect.compile(program)
    np.testing.assert_equal(executable(x), lect.compile(program, "reference")(x))
    written = [value for launch in executable.plan.launches for value in launch.outputs]
    assert max(np.prod(value.type.shape) for value in written) < x.size
