"""The CPU's quantised products against NumPy, around the edges of tiles, on every instruction."""

import dataclasses

import numpy as np
import pytest
from cpu.guard_pages import guard_pages
from intrinsics import emulated
from plans import only_segment, prepared_bytes

import lect
import lect_integer as integer
from lect import LectError
from lect.testing import assert_relative_error
from lect_cpu import jit
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_integer import IntegerType
from lect_kernel import experimental as kx
from lect_kernel.targets import PlanExecutable, make_plan

CTX = lect.IrContext.instance()
I8, U8 = (CTX.foundation.element_type(dtype) for dtype in (np.int8, np.uint8))
INT4 = IntegerType.get(CTX, 4, 1)
slow = pytest.mark.slow


def tensor(shape, element):
    return CTX.foundation.tensor_type(shape, element)


def draw(element, *shape):
    """Seeded values, of which half are the extremes: those are what would saturate."""
    random = np.random.default_rng([element.bits, *shape])
    low = -(1 << element.bits - 1) if element.kind == "i" else 0
    high = low + (1 << element.bits) - 1
    values = random.integers(low, high + 1, shape), random.choice([low, high], shape)
    return np.where(random.random(shape) < 0.5, *values).astype(element.dtype)


def exact(a, b, a_zero=0, b_zero=0):
    return ((a.astype(int) - a_zero) @ (b.astype(int) - b_zero)).astype(np.int32)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def with_features(level, *features):
    processor = Processor.named(level)
    return dataclasses.replace(processor, features=processor.features | set(features))


PROCESSORS = {
    "avx512-vnni": (with_features("avx512", "avx512vnni"), "vpdpbusd", "%zmm"),
    "avx-vnni": (with_features("avx2", "avxvnni"), "vpdpbusd", "%ymm"),
    "neon-dotprod": (with_features("neon", "dotprod"), "sdot", ".16b"),
    "avx512": (with_features("avx512"), "vpmaddwd", "%zmm"),
    "avx2": (with_features("avx2"), "vpmaddwd", "%ymm"),
    "sse2": (with_features("sse2"), "pmaddwd", "%xmm"),
    "neon": (with_features("neon"), "smull", ".4s"),
}


@pytest.fixture(params=["host", *[pytest.param(name, marks=slow) for name in PROCESSORS]])
def compile_(request, monkeypatch):
    """Compiles for the host, or lays the loops out for another processor and runs them here."""
    if request.param == "host":
        return lect.compile
    monkeypatch.setattr(kx, "intrinsic", emulated)

    def compile_(program):
        backend = CpuBackend(lect.CompileOptions())
        backend.machine = CpuBackend(lect.CompileOptions(), PROCESSORS[request.param][0]).machine
        return PlanExecutable(program, backend)

    return compile_


def test_one_integer_product_serves_every_size(compile_):
    types = tensor(["m", "k"], U8), tensor(["k", "n"], I8), tensor([], U8), tensor(["n"], I8)
    product = compile_(lect.trace(integer.matmul, *types))
    for m in (0, 1, 2, 3, 5, 7, 150):
        for k, n in ((0, 3), (1, 1), (34, 64), (8, 65), (71, 0), (1027, 17)):
            operands = draw(U8, m, k), draw(I8, k, n), draw(U8), draw(I8, n)
            assert_equal(product(*operands), exact(*operands))


@pytest.mark.parametrize("largest", [64, 65])
def test_constant_weights_never_saturate(compile_, largest):
    a, b = draw(U8, 9, 96), np.clip(draw(I8, 96, 40), -largest, largest)
    a[0], b[:, 0], b[:, 1] = 255, largest, -largest
    assert_equal(compile_(lect.trace(lambda a: integer.matmul(a, b), a))(a), exact(a, b))


@pytest.mark.parametrize(
    ("left", "right"), [(I8, U8), (IntegerType.get(CTX, 5, 1), IntegerType.get(CTX, 3, 2))]
)
def test_either_sign_in_batches_with_zero_points_by_row(compile_, left, right):
    operands = draw(left, 2, 1, 5, 13), draw(right, 3, 13, 18), draw(left, 5, 1)
    types = [tensor(x.shape, t) for x, t in zip(operands, (left, right, left), strict=True)]
    assert_equal(compile_(lect.trace(integer.matmul, *types))(*operands), exact(*operands))


@pytest.mark.parametrize("name", PROCESSORS)
def test_each_processor_gets_its_instruction(name):
    processor, instruction, registers = PROCESSORS[name]
    backend = CpuBackend(lect.CompileOptions(), processor)
    program = lect.trace(integer.matmul, tensor([2, 64], U8), tensor([64, 64], I8))
    segment = only_segment(make_plan(program, backend))
    text = "".join(jit.assembly(backend.source(x.code), processor) for x in segment.launches)
    assert any(instruction in line and registers in line for line in text.splitlines())


def test_sums_wrap_and_zero_points_of_zero_are_dropped():
    a, b = np.full((1, 70_000), 255, np.uint8), np.full((70_000, 1), 127, np.int8)
    program = lect.trace(lambda a, b: integer.matmul(a, b, np.uint8(0), np.int8([1])), a, b)
    lect.apply_passes(program, ["canonicalize"])
    assert len(program[-1].operands) == 3
    for target in ("reference", "cpu"):
        assert_equal(lect.compile(program, target)(a, b), exact(a, b, 0, 1))


def test_a_zero_point_cannot_vary_along_the_sum():
    a, b = draw(U8, 2, 3), draw(I8, 3, 3)
    with pytest.raises(LectError, match="varies along the axis that is summed"):
        integer.matmul(a, b, draw(U8, 3))


def packed_case(element, depth, columns, group, has_zero_points):
    """A function for products with packed weights, and those weights in float64."""
    groups = -(-depth // group)
    q, zeros = draw(element, depth, columns), draw(element, groups, columns) * has_zero_points
    scale = np.random.default_rng(0).uniform(0.5, 2, zeros.shape).astype(np.float32)
    weights = (q.astype(float) - zeros.repeat(group, 0)[:depth]) * scale.repeat(group, 0)[:depth]

    def product(a):
        zero_point = lect.constant(zeros, element) if has_zero_points else None
        levels = lect.constant(q, element)
        return integer.dequantize_matmul(a, levels, scale, zero_point, group=group)

    return product, weights


def check_rows(executable, weights):
    for rows in (1, 2, 3, 6, 149):
        a = np.random.default_rng(rows).standard_normal((rows, len(weights)), np.float32)
        assert_relative_error(executable(a).astype(float), a @ weights, 2e-6)
    assert executable(a[:0]).shape == (0, weights.shape[1])
    one = np.eye(len(weights), dtype=np.float32)
    assert_equal(executable(one), weights.astype(np.float32))
    assert_equal(executable(one[-1:]), weights[-1:].astype(np.float32))


@pytest.mark.parametrize(
    ("bits", "sign", "depth", "group", "has_zero_points"),
    [
        (3, 1, 70, 32, True),
        (8, 1, 37, 37, False),
        pytest.param(1, 2, 64, 64, False, marks=slow),
        pytest.param(2, 2, 48, 16, True, marks=slow),
        pytest.param(5, 2, 50, 1000, True, marks=slow),
        pytest.param(6, 1, 40, 12, True, marks=slow),
        pytest.param(7, 2, 9, 1, True, marks=slow),
        pytest.param(8, 2, 64, 32, True, marks=slow),
    ],
)
def test_packed_weights_of_every_width(bits, sign, depth, group, has_zero_points):
    element = IntegerType.get(CTX, bits, sign)
    product, weights = packed_case(element, depth, 35, group, has_zero_points)
    check_rows(lect.compile(lect.trace(product, tensor(["m", depth], np.float32))), weights)


def test_packed_weights_in_any_registers(compile_):
    product, weights = packed_case(IntegerType.get(CTX, 4, 2), 96, 70, 32, True)
    check_rows(compile_(lect.trace(product, tensor(["m", 96], np.float32))), weights)


def test_weights_stay_packed_in_the_executable():
    product, weights = packed_case(IntegerType.get(CTX, 3, 2), 256, 64, 128, True)
    executable = lect.compile(lect.trace(product, tensor([1, 256], np.float32)))
    prepared = prepared_bytes(executable)
    assert prepared == weights.size * 3 // 8 + weights.size // 128 * 5


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "group", "summed"),
    [
        ((), None, None, {0, 1}),
        ((8,), 1, None, {0}),
        ((2, 8), -2, 4, {0}),
        ((8, 1), None, None, {1}),
    ],
)
def test_dequantised_weights_are_found(shape, axis, group, summed, is_transposed):
    q, zero_point = draw(I8, 8, 8), draw(I8, *shape)
    scale = np.random.default_rng(0).random(shape, np.float32)

    def product(a, q):
        weights = integer.dequantize(q, scale, zero_point, axis=axis, group=group)
        return a @ (weights.T if is_transposed else weights)

    a = np.random.default_rng(1).standard_normal((2, 3, 8), np.float32)
    program = lect.trace(product, a, q)
    lect.apply_passes(program, ["optimize"])
    assert (program[-1].name == "integer.dequantize_matmul") == (is_transposed in summed)
    assert_relative_error(lect.compile(program, "reference")(a, q), product(a, q), 1e-6)


@slow
@pytest.mark.parametrize("rows", [1, 7])
def test_no_kernel_reads_past_its_buffers(rows):
    packed, weights = packed_case(IntegerType.get(CTX, 3, 2), 37, 19, 16, True)
    a, b = draw(U8, rows, 37), draw(I8, 37, 19)
    x = a.astype(np.float32)

    def products(a, b, x):
        return (
            integer.matmul(a, b),
            integer.matmul(a, b.astype(INT4)),
            packed(x),
            *integer.value_range(x),
        )

    types = tensor(["m", 37], U8), b, tensor(["m", 37], np.float32)
    with guard_pages():
        whole, narrow, real, _, high = lect.compile(lect.trace(products, *types))(a, b, x)
    assert_equal(whole, exact(a, b))
    assert_equal(narrow, exact(a, b << 4 >> 4))
    assert_relative_error(real.astype(float), x @ weights, 2e-6)
    assert high == x.max()
