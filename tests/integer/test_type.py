"""`IntegerType`: its identity, text and storage, and life without the plugin."""

import numpy as np
import pytest

import lect
import lect_integer as integer
from lect import LectError
from lect_integer import IntegerDialect, IntegerType, Signedness

CTX = lect.IrContext.instance()
INT3 = IntegerType.get(CTX, 3, Signedness.SIGNED)


def test_equal_parameters_give_the_identical_type():
    ctx = lect.IrContext()
    dialect = ctx.get_or_register_dialect(IntegerDialect)
    assert dialect is ctx.get_or_register_dialect("integer")
    assert dialect.id == lect.TypeId.get(IntegerDialect)
    t = IntegerType.get(ctx, 8, 0)
    assert t is IntegerType.get(ctx, 8, Signedness.SIGNLESS)
    assert len({t, IntegerType.get(ctx, 8, 1), IntegerType.get(ctx, 1, 0), INT3}) == 4
    assert (t.dialect, t.type_id) == (dialect, lect.TypeId.get(IntegerType))
    assert t.abstract_type is lect.AbstractType.lookup(t.type_id, ctx)
    assert t.dyn_cast(IntegerType) is t
    assert IntegerType.get(ctx, 2**30 - 1, 2).width == 2**30 - 1


@pytest.mark.parametrize(
    ("width", "sign"), [(0, 0), (-1, 1), (2**30, 1), (8, 3), (8, -1), (2.5, 1)]
)
def test_parameters_out_of_range_are_refused(width, sign):
    with pytest.raises(LectError):
        IntegerType.get(CTX, width, sign)


def test_the_spelling():
    tensor = "tensor<2x!integer.int<3, signed>>"
    program = lect.parse(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}")
    assert program.main.block.arguments[0].type.element_type is INT3
    assert tensor in str(program)


@pytest.mark.parametrize("sign", [1, 2])
def test_pack_and_unpack_lay_bits_out_as_a_python_integer_does(sign):
    for width in range(1, 65):
        element, random = IntegerType.get(CTX, width, sign), np.random.default_rng(width)
        low = -(1 << width - 1) * (sign == 1)
        values = random.integers(low, low + (1 << width), (3, 7), element.dtype)
        whole = sum(int(v) % (1 << width) << k * width for k, v in enumerate(values.flat))
        packed = integer.pack(values, element)
        assert integer.pack(values.tolist(), element).tobytes() == packed.tobytes()
        assert packed.tobytes() == whole.to_bytes(-(-21 * width // 8), "little")
        np.testing.assert_array_equal(integer.unpack(packed, element, (3, 7)), values, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: integer.pack([3, 4], INT3), "4 is out of range"),
        (lambda: integer.pack([2**70], INT3), "out of range"),
        (lambda: looking_up(np.int64([257]), INT3), "257 is out of range"),
        (lambda: integer.pack([1], np.int8), "needs an IntegerType"),
        (lambda: integer.pack([0.5], INT3), "only integers"),
        (lambda: integer.unpack(b"\0", INT3, 3), "are 2 of uint8, not 1"),
        (lambda: integer.unpack(b"", INT3, (-1, 0)), "not a possible shape"),
    ],
)
def test_what_cannot_be_packed_is_refused(call, message):
    with pytest.raises(LectError, match=message):
        call()


def looking_up(values, element):
    return lect.trace(lambda i: lect.constant(values, element)[i], np.arange(len(values)))


@pytest.mark.parametrize("width", [1, 3, 13, 27, 59, 63])
def test_constants_take_their_bits_in_memory_and_in_files(width, tmp_path):
    element, count = IntegerType.get(CTX, width, 1), 20_000
    values = np.random.default_rng(0).integers(-(1 << width - 1), 1 << width - 1, count)
    lect.save(looking_up(values, element), tmp_path / "table.mlir")
    (weights,) = tmp_path.glob("*.safetensors")
    assert 0 < weights.stat().st_size - count * width // 8 < 200
    program = lect.load(tmp_path / "table.mlir")
    assert program[0].interface(lect.ConstantLike).storage.nbytes == count * width // 8
    for target in ("reference", "cpu"):
        assert lect.compile(program, target)(np.arange(count)).tolist() == values.tolist()


def test_without_the_plugin_only_what_needs_it_fails(tmp_path, monkeypatch):
    lect.save(looking_up([1, 2], INT3), tmp_path / "table.mlir")
    monkeypatch.setenv("LECT_DISABLE_PLUGINS", "integer")
    ctx = lect.IrContext()
    assert "integer" not in ctx.available_dialects
    assert lect.jit(lambda x: x @ x, ctx=ctx)(np.int8([[3]])).tolist() == [[9]]
    with pytest.raises(LectError, match="dialect 'integer'"):
        lect.load(tmp_path / "table.mlir", ctx=ctx)
