"""The contraction's blocking, through its users. Tiny caches bring small shapes to every path."""

import dataclasses
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from cpu.guard_pages import guard_pages
from nn_ops.test_cpu_convolution import BF16, dot_pairs
from plans import only_segment

import lect
import lect_integer as integer
import lect_nn_ops as nn
from lect.testing import assert_relative_error
from lect_cpu import jit
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_kernel import experimental as kx
from lect_kernel.contraction import Blocking, Dot, Tile, packing
from lect_kernel.targets import PlanExecutable, make_plan

slow = pytest.mark.slow
CTX = lect.IrContext.instance()
LEVELS = ["avx2", *[pytest.param(level, marks=slow) for level in ("sse2", "avx512", "neon")]]


def machine_of(processor, precision="full"):
    return CpuBackend(lect.CompileOptions(precision), processor).machine


def compiled(function, *types, like, precision="full"):
    """For the host, with the tiles of another processor whose caches are tiny."""
    backend = CpuBackend(lect.CompileOptions(precision))
    backend.machine = machine_of(dataclasses.replace(like, l1_bytes=1024, l2_bytes=8192), precision)
    with guard_pages():
        return PlanExecutable(lect.trace(function, *types), backend)


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def typed(*shape):
    return CTX.foundation.tensor_type(shape, np.float32)


@pytest.fixture
def blockings():
    """Gives the blocking of each matmul that has been compiled."""
    with mock.patch.object(packing, "gemm", wraps=packing.gemm) as gemm:
        yield lambda: [call.args[0] for call in gemm.call_args_list]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("is_constant", [False, True], ids=["fed", "constant"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "is_split"),
    [
        (49, 301, 21, True),
        pytest.param(7, 203, 150, False, marks=slow),
        pytest.param(599, 101, 533, False, marks=slow),
    ],
)
def test_blocks_and_splits_of_the_sum(
    rows, depth, columns, is_split, is_constant, level, blockings
):
    a, b, bias = whole(rows, depth), whole(depth, columns), whole(columns)

    def layer(a, fed):
        return np.maximum(a @ (b if is_constant else fed) + bias, 0)

    run = compiled(layer, a, b, like=Processor.named(level))
    np.testing.assert_array_equal(run(a, b), layer(a, b))
    (blocking,) = blockings()
    assert blocking.step_blocks > 1
    assert blocking.splits > 1 or not is_split


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("is_transposed", [False, pytest.param(True, marks=slow)])
def test_blocks_of_any_size(is_transposed, level):
    def product(a, b):
        return a @ (b.mT if is_transposed else b)

    right = typed(2, "n", "k") if is_transposed else typed(2, "k", "n")
    run = compiled(product, typed("m", "k"), right, like=Processor.named(level))
    for m, k, n in [(0, 9, 3), (3, 0, 5), (1, 8, 64), (5, 9, 0), (7, 17, 65), (301, 50, 300)]:
        a, b = whole(m, k), whole(2, n, k) if is_transposed else whole(2, k, n)
        np.testing.assert_array_equal(run(a, b), product(a, b))


@pytest.mark.parametrize("is_constant", [False, pytest.param(True, marks=slow)])
def test_bf16_pairs_in_blocks_of_an_odd_depth(is_constant, monkeypatch, blockings):
    monkeypatch.setattr(kx, "intrinsic", dot_pairs)
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in [(7, 151), (151, 19)])
    run = compiled(lambda a, x: a @ (b if is_constant else x), a, b, like=BF16, precision="bf16")
    rounded = [x.astype(ml_dtypes.bfloat16).astype(float) for x in (a, b)]
    assert_relative_error(run(a, b), np.matmul(*rounded), 1e-6)
    assert blockings()[0].step_blocks > 1


def test_integers_in_blocks(blockings):
    a, b = (whole(9, 1203) * 40 + 130).astype(np.uint8), (whole(1203, 37) * 42).astype(np.int8)
    run = compiled(lambda a: integer.matmul(a, b), a, like=Processor.current())
    np.testing.assert_array_equal(run(a), a.astype(int) @ b)
    assert blockings()[0].step_blocks > 1


@pytest.mark.parametrize("level", LEVELS)
def test_packed_weights_are_decoded_a_block_at_a_time(level):
    levels, scales = whole(600, 21).astype(np.int8), whole(25, 21) / 4

    def product(x):
        weights = lect.constant(levels, integer.IntegerType.get(CTX, 3, 1))
        return x @ integer.dequantize(weights, scales, axis=0, group=24)

    run = compiled(product, typed("m", 600), like=Processor.named(level))
    for x in (whole(rows, 600) for rows in (1, 2, 7, 150)):
        np.testing.assert_array_equal(run(x), x @ (levels * scales.repeat(24, 0)))


def test_a_long_sum_is_accurate_and_the_same_on_any_number_of_threads():
    a, b = (np.random.default_rng(0).random(s, np.float32) for s in [(4, 1 << 18), (1 << 18, 8)])
    one, three = (lect.compile(lect.trace(nn.matmul, a, b), threads=n)(a, b) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, a.astype(float) @ b, rtol=1e-6)


@pytest.mark.parametrize(
    ("level", "height", "width"), [("sse2", 6, 8), ("avx2", 6, 16), ("avx512", 6, 64)]
)
def test_tiles_and_blocks_follow_the_machine(level, height, width):
    machine = machine_of(Processor.named(level))
    tile = Tile.fitting(machine, Dot.fma(np.float32), 2048)
    assert (tile.height, tile.width) == (height, width)
    for l2_bytes in (256 << 10, 2 << 20):
        sized = dataclasses.replace(tile, machine=dataclasses.replace(machine, l2_bytes=l2_bytes))
        blocking = Blocking.choose(sized, [8192, 8192], 1 << 16)
        block_bytes = 4 * blocking.block_steps * blocking.block_panels * width
        assert l2_bytes // 4 < block_bytes <= l2_bytes // 2


@slow
@pytest.mark.parametrize(
    ("level", "name", "feature", "dtype", "instruction"),
    [
        ("avx2", "znver3", "fma", np.float32, "vfmadd"),
        ("avx2", "haswell", "fma", np.int8, "vpmaddwd"),
        ("avx512", "skylake-avx512", "fma", np.float32, "vfmadd"),
        ("avx512", "icelake-server", "avx512vnni", np.int8, "vpdpbusd"),
        ("avx512", "znver4", "avx512bf16", np.float32, "vdpbf16ps"),
    ],
)
@pytest.mark.parametrize("columns", [24, 48, 512])
def test_the_inner_loop_spills_no_vector(columns, level, name, feature, dtype, instruction):
    generic = Processor.named(level)
    features = generic.features | {feature, "64bit"}  # Under the host's name, the rest are off.
    processor = dataclasses.replace(generic, name=name, features=features)
    backend = CpuBackend(lect.CompileOptions("bf16"), processor)
    operands = np.zeros((48, 1024), dtype), np.zeros((1024, columns), dtype)
    program = lect.trace(nn.matmul if dtype is np.float32 else integer.matmul, *operands)
    segment = only_segment(make_plan(program, backend))
    text = "".join(jit.assembly(backend.source(x.code), processor) for x in segment.launches)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1$", text, re.MULTILINE)
    inner = [body for _, body in loops if instruction in body]
    assert inner
    assert not [line for body in inner for line in body.splitlines() if re.search("mm.*rsp", line)]
