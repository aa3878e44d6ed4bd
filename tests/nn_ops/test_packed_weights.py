"""Matmuls and look-ups on weights that stay packed, against NumPy in float64."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from cpu.guard_pages import guard_pages
from intrinsics import emulated
from plans import only_segment

import lect
import lect_gguf as gguf
import lect_integer as integer
import lect_kernel as kernel
import lect_nn_ops as nn
from lect_cpu import jit
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_kernel import experimental as kx
from lect_kernel.targets import PlanExecutable, make_plan

pytestmark = pytest.mark.cpu
slow = pytest.mark.slow
CTX = lect.IrContext.instance()
RANDOM = np.random.default_rng(0)
TABLE = np.sinh(np.arange(-8, 8, dtype=np.float32) / 5)
BOOK = RANDOM.standard_normal((256, 2), np.float32)
LAYOUT = np.dtype([("scale", "<f2"), ("codes", "u1", 32)])
WORDS = np.dtype([("scale", "<f2"), ("codes", "<u4", 8)])


def f32(x):
    return x.astype(np.float32)


def nibble(block, i):
    return block["codes"][i // 2] >> (i % 2 * 4) & 15


def by_halves(block, i):
    low, high = block["codes"][i % 32] & 15, block["codes"][i % 32] >> 4
    return np.where(i < 32, block["scale"] * TABLE[low], block["scale"] * TABLE[high])


def by_arithmetic(block, i):
    code = nibble(block, i)
    exponent, mantissa = code >> 1 & 3, f32(code & 1)
    magnitude = np.where(exponent == 0, mantissa / 2, (1 + mantissa / 2) * 2 ** (f32(exponent) - 1))
    return np.where(code > 7, -magnitude, magnitude) * block["scale"]


def by_sign(block, i):
    value = block["scale"] * TABLE[nibble(block, i) & 7]
    return np.where(nibble(block, i) & 8, -value, value)


SPELLINGS = {
    "table": lambda b, i: f32(b["scale"]) * TABLE[nibble(b, i)],
    "halves": by_halves,
    "arithmetic": by_arithmetic,
    "sign": by_sign,
    "division": lambda b, i: (b["codes"][i // 2] // (1 + i % 2 * 15) % 16 - 7.5) * b["scale"] / 7,
    "signed": lambda b, i: f32(b["codes"][i >> 1].view("i1") << i % 2 * 4 >> 4) * b["scale"],
    "words": lambda b, i: (f32(b["codes"][i // 8] >> i % 8 * 4 & 15) - 8) * b["scale"],
    "reversed": lambda b, i: b["scale"] - f32(nibble(b, i)) * b["scale"] * 0.25,
    "zero": lambda b, i: (nibble(b, i).astype("i4") - (b["codes"][0] & 15)) * b["scale"],
    "wrapping": lambda b, i: (nibble(b, i) - np.uint8(8)) * b["scale"],
}
UNSTRUCTURED = {
    "pairs": lambda b, i: f32(b["scale"]) * BOOK[b["codes"][i // 2], i % 2],
    "wraps by data": lambda b, i: (nibble(b, i) - (b["codes"][0] & 15)) * np.tanh(b["scale"] + i),
    "indirect": lambda b, i: f32(b["codes"][b["codes"][i // 2] & 31]) + b["scale"] * i,
    "loop": lambda b, i: kernel.sum(2, lambda k: f32(b["codes"][i // 4 + k])) * b["scale"],
}


class Outside(lect.Dialect):
    name = "test_packed"


def declared(name, decode):
    members = {"size": 64, "layout": WORDS if name == "words" else LAYOUT}
    members["decode"] = lambda self, block, i: decode(block, i)
    return Outside.type(type(name.title().replace(" ", ""), (nn.BlockType,), members))


FORMATS = {name: declared(name, f) for name, f in (SPELLINGS | UNSTRUCTURED).items()}
GGUF = [name for name in gguf.exports.__all__ if name.isupper()]


def format_of(name):
    return (FORMATS.get(name) or getattr(gguf, name)).get(CTX)


def blocks_of(name, columns, depth):
    """A function that traces the `[columns, depth]` weights, their values, and their bytes."""
    format = format_of(name)
    if format.can_encode:
        blocks = format.quantize(RANDOM.standard_normal((columns, depth)))
    else:
        data = RANDOM.integers(256, size=(columns, depth // 64 * 34), dtype=np.uint8)
        blocks = data.view(format.layout)
        blocks["scale"] = RANDOM.uniform(-2, 2, blocks.shape)
    weights = format.dequantize(blocks)
    return lambda: nn.decode_blocks(lect.constant(blocks, format)), weights, blocks.nbytes


def typed(*shape, dtype=np.float32):
    return CTX.foundation.tensor_type(shape, dtype)


def held_bytes(executable):
    return sum(array.nbytes for array in executable.data.values())


def assert_product(actual, x, weights):
    x, weights = x.astype(float), weights.astype(float)
    assert (abs(actual - x @ weights.T) <= 2e-6 * (abs(x) @ abs(weights).T)).all()


def check_tied(matrix, weights, packed_bytes, rows="rows"):
    """Multiplies by `matrix()` and looks up in it, with one copy that is about its packed size."""
    depth, ids = weights.shape[1], np.int64([len(weights) - 1, 0, -3])

    def tied(x, ids):
        w = matrix()
        return x @ w.T, w[ids]

    executable = lect.compile(lect.trace(tied, typed(rows, depth), ids))
    assert held_bytes(executable) <= 1.25 * packed_bytes
    for count in (1, 2, 7, 20) if rows == "rows" else [rows]:
        x = RANDOM.standard_normal((count, depth), np.float32)
        product, picked = executable(x, ids)
        assert_product(product, x, weights)
        np.testing.assert_allclose(picked, weights[ids], rtol=3e-7, atol=3e-7 * abs(weights).max())
    with pytest.raises(lect.LectError, match="out of range"):
        executable(x, ids + 1)


@pytest.mark.parametrize("name", [*SPELLINGS, *GGUF])
def test_the_structure_is_found_however_it_is_spelt(name):
    structure = format_of(name).decoder.structure
    bits = 4 if name in SPELLINGS or "4" in name else 2 if "TQ" in name else int(name[1])
    assert structure.code.bits == bits


@pytest.mark.parametrize(
    "name",
    [
        *["table", "pairs", "Q4_K"],
        *[pytest.param(name, marks=slow) for name in ("indirect", "Q3_K", "Q8_0")],
    ],
)
def test_blocks_stay_packed_when_they_are_tied(name):
    check_tied(*blocks_of(name, 125, 512))


@slow
@pytest.mark.parametrize("name", [*list(SPELLINGS)[1:], "wraps by data", "loop"])
def test_each_spelling_multiplies_right(name):
    assert (format_of(name).decoder.structure is None) == (name in UNSTRUCTURED)
    check_tied(*blocks_of(name, 64, 256), rows=1)


def numbers(dtype, *shape):
    return (RANDOM.standard_normal(shape) * 3).astype(dtype)


HALVES, BF16, FP4, BYTES = (
    numbers(dtype, 512, 288) for dtype in ("f2", ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn, "i1")
)
SCALES, BY_ROW = numbers("f2", 512, 9, 1), numbers("f4", 512, 1)
UINT4 = integer.IntegerType.get(CTX, 4, integer.Signedness.UNSIGNED)
NIBBLES = BYTES.view(np.uint8) & 15


def in_groups(w, scales):
    return (f32(w).reshape(512, 9, 32) * f32(scales) + f32(scales)).reshape(512, 288)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (f32, [HALVES]),
        pytest.param(f32, [BF16], marks=slow),
        (lambda w, s: f32(w) * s, [FP4, BY_ROW]),
        pytest.param(lambda w, s: (f32(w) - 3) / s, [BYTES, BY_ROW], marks=slow),
        pytest.param(lambda w, s: s * f32(w), [BYTES, BY_ROW[:288, 0]], marks=slow),
    ],
    ids=["f16", "bf16", "f4", "divided", "by input"],
)
def test_narrow_numbers_stay_packed(function, arrays):
    def product(x):
        return x @ function(*map(lect.constant, arrays)).T

    executable = lect.compile(lect.trace(product, typed("rows", 288)))
    assert held_bytes(executable) <= 1.05 * sum(array.nbytes for array in arrays)
    for rows in 1, 9:
        x = numbers("f4", rows, 288)
        assert_product(executable(x), x, function(*arrays))


@pytest.mark.parametrize("kind", ["f16", "groups", "integer"])
def test_tied_numbers_are_held_once(kind):
    scales = f32(SCALES[..., 0])
    matrix, weights, size = {
        "f16": (lambda: f32(lect.constant(HALVES)), f32(HALVES), HALVES.nbytes),
        "groups": (
            lambda: in_groups(lect.constant(BYTES), lect.constant(SCALES)),
            in_groups(BYTES, SCALES),
            BYTES.nbytes + 2 * SCALES.nbytes,
        ),
        "integer": (
            lambda: integer.dequantize(lect.constant(NIBBLES, UINT4), scales, axis=1, group=32),
            NIBBLES * scales.repeat(32, 1),
            NIBBLES.size // 2 + scales.nbytes,
        ),
    }[kind]
    check_tied(matrix, weights, size, rows=1)


def test_the_weights_may_come_first_and_the_rest_be_f16():
    matrix, weights, size = blocks_of("table", 64, 256)
    x = numbers("f2", 2, 256, 3)
    executable = lect.compile(lect.trace(lambda x: matrix().astype("f2") @ x, x))
    assert held_bytes(executable) <= 1.25 * size
    np.testing.assert_allclose(executable(x), weights @ x.astype(float), rtol=1e-3, atol=1e-3)


def processor(level, *features):
    named = Processor.named(level)
    return dataclasses.replace(named, features=named.features | set(features))


VNNI, ARM = processor("avx512", "avx512vnni"), processor("neon", "dotprod")


def compiled_for(processor, program, precision, monkeypatch):
    """With caches so small that each sum takes several blocks, and emulated instructions."""
    processor = dataclasses.replace(processor, l2_bytes=8192)
    backend = CpuBackend(lect.CompileOptions(precision), processor)
    if not processor.features <= Processor.host().features:
        monkeypatch.setattr(kx, "intrinsic", emulated)
        machine, backend = backend.machine, CpuBackend(lect.CompileOptions(precision))
        backend.machine = machine
    lect.apply_passes(program, "canonicalize,optimize", target="cpu")
    return PlanExecutable(program, backend)


@pytest.mark.parametrize(
    ("processor", "name"),
    [
        pytest.param(VNNI, "Q4_0", id="vnni-Q4_0"),
        pytest.param(processor("avx2"), "Q8_0", id="avx2-Q8_0"),
        pytest.param(VNNI, "table", id="vnni-table", marks=slow),
        pytest.param(VNNI, "Q5_K", id="vnni-Q5_K", marks=slow),
        pytest.param(processor("avx512"), "IQ4_NL", id="avx512-IQ4_NL", marks=slow),
        pytest.param(processor("avx2"), "Q4_1", id="avx2-Q4_1", marks=slow),
        pytest.param(processor("avx2"), "Q6_K", id="avx2-Q6_K", marks=slow),
        pytest.param(ARM, "Q8_0", id="arm-Q8_0", marks=slow),
        pytest.param(ARM, "NVFP4", id="arm-NVFP4", marks=slow),
    ],
)
def test_int8_is_within_its_bound(processor, name, monkeypatch):
    matrix, weights, _ = blocks_of(name, 37, 512)
    program = lect.trace(lambda x: x @ matrix().T, typed("rows", 512))
    executable = compiled_for(processor, program, "int8", monkeypatch)
    # Levels that are no multiples of a unit are rounded too, by 1/254 of the largest.
    largest = abs(weights).reshape(37, -1, 64).max(-1).repeat(64, 1) if name == "table" else 0
    rounding = np.broadcast_to(largest * 1.3 / 254, weights.shape)
    for rows in 1, 2, 3, 13:
        x = f32(RANDOM.standard_normal((rows, 512)) * 10.0 ** RANDOM.integers(-9, 9, (rows, 1)))
        steps = abs(x).reshape(rows, -1, 32).max(-1).repeat(32, 1) / 254
        error = abs(executable(x) - x.astype(float) @ weights.T)
        assert (error <= steps @ abs(weights).T + (abs(x) + steps) @ rounding.T).all()
        assert (error > 1e-5 * (abs(x) @ abs(weights).T)).any(), "nothing was rounded"
        if name != "table":  # These lose nothing, and would saturate what can saturate.
            x = f32(RANDOM.choice([-127, 127, 127, 127, 5], (rows, 512)))
            x[0], x[:, ::8] = 127 * np.sign(weights[0]), -127
            assert_product(executable(x), x, weights)
    x[0], x[1, 3], x[2, 500] = 0, np.nan, np.inf
    result = executable(x)
    assert not result[0].any() and not np.isfinite(result[1:3]).any() and result[3:].all()


def test_int8_stays_inside_its_buffers_at_ragged_sizes():
    levels, scales = NIBBLES[:70, :19], abs(f32(SCALES[:5, 0])).repeat(19, 1)

    def product(x):
        q, zero = (lect.constant(array, UINT4) for array in (levels, levels[:5]))
        return x @ integer.dequantize(q, scales, zero, axis=0, group=16)

    x = f32(RANDOM.choice([-127, 127], (7, 70)))
    weights = (f32(levels) - levels[:5].repeat(16, 0)[:70]) * scales.repeat(16, 0)[:70]
    with guard_pages():
        assert_product(lect.compile(lect.trace(product, x), precision="int8")(x), x, weights.T)


@pytest.mark.parametrize(
    "level", ["avx2", *[pytest.param(level, marks=slow) for level in ("sse2", "avx512", "neon")]]
)
def test_floats_on_each_processor(level, monkeypatch):
    (table, first, _), (pairs, second, _) = (blocks_of(n, 37, 256) for n in ("table", "pairs"))
    program = lect.trace(lambda x: (x @ table().T, x @ pairs().T), typed(7, 256))
    x = numbers("f4", 7, 256)
    results = compiled_for(processor(level), program, "full", monkeypatch)(x)
    for result, weights in zip(results, (first, second), strict=True):
        assert_product(result, x, weights)


def assembly(processor, program, precision="full"):
    lect.apply_passes(program, "canonicalize,optimize", target="cpu")
    backend = CpuBackend(lect.CompileOptions(precision), processor)
    launches = only_segment(make_plan(program, backend)).launches
    return [jit.assembly(backend.source(launch.code), processor) for launch in launches]


@pytest.mark.parametrize(
    ("processor", "instructions"),
    [
        pytest.param(VNNI, ["vpdpbusd", "vpshufb", "vcvtph2ps"], id="vnni", marks=slow),
        pytest.param(processor("avx2", "avxvnni"), ["vpdpbusd"], id="avx-vnni", marks=slow),
        pytest.param(ARM, ["sdot", "tbl", "fcvtl"], id="arm"),
    ],
)
def test_int8_gets_each_processors_instructions(processor, instructions):
    matrix, *_ = blocks_of("table", 32, 256)
    program = lect.trace(lambda x: x @ matrix().T, typed(1, 256))
    _, product = assembly(processor, program, "int8")
    assert all(instruction in product for instruction in instructions)


def test_products_of_one_input_quantise_it_once():
    matrices = [blocks_of("table", columns, 64)[0] for columns in (32, 64)]
    program = lect.trace(lambda x: [x @ matrix().T for matrix in matrices], typed(1, 1, 64))
    lect.apply_passes(program, "canonicalize,optimize", target="cpu")
    plan = make_plan(program, CpuBackend(lect.CompileOptions("int8"), VNNI))
    assert len(only_segment(plan).launches) == 3


@pytest.mark.parametrize(
    ("level", "shuffle"), [("avx512", "vperm"), ("avx2", "vperm"), ("neon", "tbl")]
)
def test_a_small_table_is_a_shuffle(level, shuffle):
    (text,) = assembly(
        processor(level), lect.trace(lambda c: TABLE[c & 15], typed(256, dtype="u1"))
    )
    assert shuffle in text and "gather" not in text


@pytest.mark.parametrize("level", ["host", "avx2"])
def test_tables_of_every_length(level, monkeypatch):
    tables = [numbers(t, n) for t in ("f4", "i1") for n in (3, 16, 17, 33, 200, 256, 257)]
    codes = RANDOM.integers(1 << 16, size=333, dtype=np.uint16)
    program = lect.trace(lambda c: [lect.constant(t)[c % len(t)] for t in tables], codes)
    chosen = Processor.host() if level == "host" else processor(level)
    results = compiled_for(chosen, program, "full", monkeypatch)(codes)
    for result, table in zip(results, tables, strict=True):
        np.testing.assert_array_equal(result, table[codes % len(table)])


@pytest.mark.parametrize("rows", [1, 7])
def test_padding_does_not_turn_an_infinite_weight_into_nan(rows, target):
    x = np.ones((rows, 3), np.float16)
    weights = np.float16([[1, 1, 1], [2, 2, 2], [np.inf, -np.inf, 3]])
    found = lect.jit(lambda x: x @ weights, target=target)(x)
    assert found.tolist() == [[np.inf, -np.inf, 6]] * rows
