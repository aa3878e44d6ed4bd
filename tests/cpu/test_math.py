"""The vectorised elementary functions, against NumPy and libm in a wider type."""

import ctypes
import functools
import math

import numpy as np
import pytest
from llvmlite import ir

import lect
import lect_nn_ops as nn
from lect_cpu import jit
from lect_cpu.math import FUNCTIONS, emit
from lect_cpu.processor import Processor

LEVELS = [
    level
    for level in ("sse2", "avx2", "avx512", "neon")
    if Processor.named(level).features <= Processor.host().features
]
CASES = [(name, dtype.name) for name, dtype in FUNCTIONS]
BINARY = {"pow", "atan2", "fmod"}
REFERENCES = {"erf": np.vectorize(math.erf, otypes=[float])}


def source(name, dtype, processor, lanes):
    """`apply(x, y, out, count)` as LLVM IR; no `lanes` means scalars."""
    element = ir.FloatType() if dtype == "float32" else ir.DoubleType()
    kind, index = ir.VectorType(element, lanes) if lanes else element, ir.IntType(64)
    signature = ir.FunctionType(ir.VoidType(), [element.as_pointer()] * 3 + [index])
    function = ir.Function(ir.Module(), signature, "apply")
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    ir.IRBuilder(done).ret_void()
    builder = ir.IRBuilder(loop)
    i = builder.phi(index)
    *arrays, count = function.args
    x, y, out = (builder.bitcast(builder.gep(array, [i]), kind.as_pointer()) for array in arrays)
    operands = [builder.load(p, align=4) for p in ((x, y) if name in BINARY else (x,))]
    builder.store(emit(builder, processor, name, *operands), out, align=4)
    following = builder.add(i, index(lanes or 1))
    i.add_incoming(index(0), entry)
    i.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, count), loop, done)
    return str(function.module)


@functools.cache
def compiled(name, dtype, level, lanes=16):
    processor = Processor.named(level)
    code = jit.compile_object(source(name, dtype, processor, lanes), processor)
    library = jit.load([code], ["apply"])

    def apply(*operands):
        count = len(operands[0])
        x, y = (np.append(operands[k], np.zeros(64)).astype(dtype) for k in (0, -1))
        out = np.empty_like(x)
        native = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(library["apply"])
        native(x.ctypes.data, y.ctypes.data, out.ctypes.data, count)
        return out[:count]

    return apply


def neighbours(points, dtype, reach):
    """The floats within `reach` ulp of each point, with both signs."""
    bits = np.array(points, dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(dtype).ravel()
    near = near[~np.isnan(near)]
    return np.concatenate([near, -near])


@functools.cache
def arguments(dtype, arity, count=30_000, seed=0):
    """Special values, the edges of every reduction, and samples of all scales."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    special = np.append(
        neighbours([0, 0.5, 1, 2, 3, 2**24, info.smallest_normal, np.inf], dtype, 2), np.nan
    )
    overflow, underflow = math.log(info.max), -math.log(info.smallest_subnormal)
    edges = [0.75, 1, 1.5, 2**17, 2**20, overflow, overflow + math.log(2), underflow, info.max**0.5]
    quadrants = np.append(np.arange(1, 400), rng.integers(400, 700_000, count // 10))
    patterns = np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype)
    spread = [
        patterns[~np.isnan(patterns)],
        *(rng.uniform(-reach, reach, count) for reach in (1, 10, 1.5 * underflow)),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 22, count),
        neighbours(edges, dtype, 50),
        neighbours(np.arange(1, 200) / 16, dtype, 2),
        neighbours(quadrants * np.pi / 2, dtype, 1),
    ]
    x = np.concatenate(spread).astype(dtype)
    if arity == 1:
        return (np.append(x, special).astype(dtype),)
    with np.errstate(all="ignore"):
        # The last of these makes x ** y span the whole range.
        ys = [rng.permutation(x), rng.integers(-9, 9, len(x))]
        ys.append(rng.uniform(-underflow, overflow, len(x)) / np.log(abs(x)))
        pairs = zip([np.tile(x, 3), np.concatenate(ys)], np.meshgrid(special, special), strict=True)
        return tuple(np.append(*pair).astype(dtype) for pair in pairs)


def reference(name, operands):
    wider = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        return (REFERENCES.get(name) or getattr(np, name))(*(x.astype(wider) for x in operands))


def ulp_errors(result, exact):
    """The error in each result; infinite if a NaN, an infinity or a sign is wrong."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(result.dtype)
        binade = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1] - 1
        errors = np.ldexp(abs(result - exact), info.nmant - binade)
    errors = np.where(np.isinf(rounded), np.where(result == rounded, 0, np.inf), errors)
    errors = np.where(np.isnan(errors) | (np.signbit(result) != np.signbit(exact)), np.inf, errors)
    return np.where(np.isnan(exact), np.where(np.isnan(result), 0, np.inf), errors)


def check_accuracy(name, dtype, operands):
    exact = reference(name, operands)
    for level in LEVELS:
        errors = ulp_errors(compiled(name, dtype, level)(*operands), exact)
        worst = errors.argmax()
        assert errors[worst] <= 4, f"{name}{[x[worst] for x in operands]} on {level}"


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_within_four_ulp(name, dtype):
    check_accuracy(name, dtype, arguments(dtype, 1 + (name in BINARY)))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_compiled_program_gets_these_results(monkeypatch, name, dtype, level):
    monkeypatch.setenv("LECT_CPU", level)
    operands = arguments(dtype, 1 + (name in BINARY), 1000)
    op = getattr(nn, "power" if name == "pow" else name)
    result = lect.jit(lambda *xs: op(*xs), target="cpu")(*operands)
    assert ulp_errors(result, reference(name, operands)).max() <= 4
    np.testing.assert_array_equal(result, compiled(name, dtype, level)(*operands))


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n, t in CASES if t == "float32" and n not in BINARY])
def test_within_four_ulp_across_all_float32(name):
    x = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
    check_accuracy(name, "float32", (x[~np.isnan(x)],))


@pytest.mark.parametrize(("name", "dtype"), [("fmod", "float32"), ("pow", "float64")])
def test_other_functions_come_from_libm(name, dtype):
    assert (name, dtype) not in CASES
    check_accuracy(name, dtype, arguments(dtype, 2, 1000))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_that_users_expect_to_be_exact(level, dtype):
    def apply(name, *x):
        return compiled(name, dtype, level)(np.array(x)).tolist()

    assert apply("exp", 0, -1e30, -np.inf) == [1, 0, 0]
    assert apply("expm1", -100, -np.inf) == [-1, -1]
    assert apply("log", 1) == apply("acos", 1) == apply("acosh", 1) == [0]
    assert apply("cos", 0) == apply("cosh", 0) == [1]
    assert apply("erf", 7, -np.inf) == apply("tanh", 25, -np.inf) == [1, -1]
    powers = np.arange(-149.0, 128)
    assert apply("exp2", *powers) == (2**powers).tolist()
    assert apply("log2", *2**powers) == powers.tolist()
    limits = np.finfo(dtype)
    tens = range(math.ceil(math.log10(limits.tiny)), int(math.log10(limits.max)) + 1)
    assert apply("log10", *[float(f"1e{k}") for k in tens]) == list(tens)
    bases, exponents = np.mgrid[-10:11, 0:8].reshape(2, -1)
    assert np.array_equal(compiled("pow", dtype, level)(bases, exponents), bases**exponents)
    for name in ("erf", "tanh", "sin", "cos"):
        assert max(apply(name, *np.linspace(0, 25, 100_000))) <= 1


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["exp", "log", "erf", "sin"])
def test_results_depend_neither_on_the_lane_count_nor_on_other_lanes(level, name):
    x = np.random.default_rng(0).permutation(arguments("float32", 1, 1000)[0])
    expected = compiled(name, "float32", level)(x)
    for lanes in (None, 4, 40, 64):
        np.testing.assert_array_equal(compiled(name, "float32", level, lanes)(x), expected)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_compiles_to_vector_code_for_aarch64(name, dtype):
    neon = Processor.named("neon")
    code = jit.assembly(source(name, dtype, neon, 4), neon)
    assert "fmla" in code
