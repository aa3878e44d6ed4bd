"""An outsider's block format: its meaning, its constants, and the errors for its mistakes."""

import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn

TABLE = np.float32(np.linspace(-1, 1, 16) ** 3)


class Quant(lect.Dialect):
    name = "test_quant"


@Quant.type
class Nf4(nn.BlockType):
    size = 64
    layout = np.dtype([("scale", "<f2"), ("codes", "u1", 32)])

    def decode(self, block, i):
        code = block["codes"][i // 2] >> (i % 2 * 4) & 15
        return block["scale"].astype(np.float32) * TABLE[code]

    def encode(self, values):
        blocks = np.empty(values.shape[:-1], self.layout)
        blocks["scale"] = scale = np.abs(values).max(-1)
        codes = np.abs((values / scale[..., None])[..., None] - TABLE).argmin(-1)
        blocks["codes"] = codes[..., 0::2] | codes[..., 1::2] << 4
        return blocks


@Quant.type
class Pairs(nn.BlockType):
    """A codebook of pairs, with fields of every sort."""

    size = 8
    layout = np.dtype(
        [
            ("head", [("scale", ml_dtypes.bfloat16), ("shift", "<i2")]),
            ("codes", "u1", (2, 2)),
            ("steps", "<f4", 2),
        ]
    )
    BOOK = np.random.default_rng(1).normal(size=(256, 2)).astype(np.float32)

    def decode(self, block, i):
        head, code = block["head"], block["codes"][i // 4, i // 2 % 2]
        level = self.BOOK[code, i & 1] * head["scale"].astype(np.float32)
        return np.where(code > 99, level, head["shift"] - block["steps"][code & 1])


def ctx():
    return lect.IrContext.instance()


def nf4_blocks(*shape, seed=0):
    rng, blocks = np.random.default_rng(seed), np.empty(shape, Nf4.layout)
    blocks["scale"], blocks["codes"] = rng.normal(size=shape), rng.integers(256, size=(*shape, 32))
    return blocks


def nf4_values(blocks):
    codes = np.stack([blocks["codes"] & 15, blocks["codes"] >> 4], -1)
    values = blocks["scale"].astype(np.float32)[..., None, None] * TABLE[codes]
    return values.reshape(*blocks.shape[:-1], blocks.shape[-1] * 64)


def decoded(blocks):
    return nn.decode_blocks(lect.constant(blocks, Nf4.get(ctx())))


def block_tensor(*shape, format=Nf4):
    return ctx().foundation.tensor_type(shape, format.get(ctx()))


def test_a_matmul_reads_constant_blocks(target):
    blocks, x = nf4_blocks(24, 2), np.random.default_rng(0).normal(size=(3, 128)).astype("f4")
    y = lect.jit(lambda x: x @ decoded(blocks).T, target=target)(x)
    np.testing.assert_allclose(y, x.astype("f8") @ nf4_values(blocks).T, atol=1e-5)


def test_blocks_are_inputs_of_any_size(target):
    run = lect.compile(lect.trace(nn.decode_blocks, block_tensor("rows", "count")), target)
    assert not run.host_ops
    for blocks in nf4_blocks(3, 2), nf4_blocks(5, 4)[::-2, 1:], nf4_blocks(0, 2):
        np.testing.assert_array_equal(run(blocks), nf4_values(blocks))


def test_fields_may_be_nested_arrays_and_narrow_floats(target):
    rng, blocks = np.random.default_rng(0), np.empty(5, Pairs.layout)
    head, codes = blocks["head"], rng.integers(256, size=(5, 4))
    head["scale"], head["shift"] = rng.normal(size=5), rng.integers(-999, 999, 5)
    blocks["codes"], blocks["steps"] = codes.reshape(5, 2, 2), rng.normal(size=(5, 2))
    levels = Pairs.BOOK[codes] * head["scale"].astype("f4")[:, None, None]
    others = head["shift"][:, None] - np.take_along_axis(blocks["steps"], codes & 1, 1)
    expected = np.where(codes[..., None] > 99, levels, others[..., None]).ravel()
    program = lect.trace(nn.decode_blocks, block_tensor(5, format=Pairs))
    np.testing.assert_array_equal(lect.compile(program, target)(blocks), expected)


def test_views_move_whole_blocks(target):
    def moved(b):
        return np.concatenate([b.T.reshape(4, 3)[1:], b[:2, ::-1][:, np.int64([0, 3, 1])]])

    blocks = nf4_blocks(3, 4)
    run = lect.compile(lect.trace(lambda b: nn.decode_blocks(moved(b)), block_tensor(3, 4)), target)
    assert not run.host_ops
    np.testing.assert_array_equal(run(blocks), nf4_values(moved(blocks)))
    run = lect.compile(lect.trace(moved, block_tensor(3, 4)), target)
    assert run(blocks).tobytes() == moved(blocks).tobytes()


def test_bytes_become_blocks(target):
    blocks, nf4 = nf4_blocks(3, 2), Nf4.get(ctx())
    data = blocks.view(np.uint8)
    run = lect.jit(lambda data: nn.decode_blocks(nn.as_blocks(data, format=nf4)), target=target)
    np.testing.assert_array_equal(run(data), nf4_values(blocks))
    np.testing.assert_array_equal(lect.jit(lambda: decoded(data), target=target)(), run(data))


def test_an_embedding_decodes_only_the_rows_that_it_reads(target):
    blocks, ids = nf4_blocks(500, 2), np.int64([499, 0, -3])
    program = lect.trace(lambda ids: decoded(blocks)[ids], ctx().foundation.tensor_type("n", "i8"))
    run = lect.compile(program, target)
    np.testing.assert_array_equal(run(ids), nf4_values(blocks)[ids])
    with pytest.raises(lect.LectError, match="out of range"):
        run(np.int64([500]))
    if target != "reference":
        assert "500x128xf32" not in str(run.plan.program)


@pytest.mark.parametrize("rows", [2, 300])
def test_constants_print_save_and_pickle_at_their_packed_size(rows, tmp_path):
    blocks = nf4_blocks(rows, 2)
    program = lect.trace(lambda: decoded(blocks))
    text, pickled = program.to_text(weights=True), pickle.dumps(program)
    lect.save(program, tmp_path / "model.mlir")
    assert len(text) < 2 * blocks.nbytes + 1000
    assert len(pickled) < blocks.nbytes + 2000
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < blocks.nbytes + 2000
    loaded = lect.load(tmp_path / "model.mlir")
    assert len(loaded.mapped_weights()) == (rows == 300)
    for copy in lect.parse(text), pickle.loads(pickled), loaded:
        np.testing.assert_array_equal(lect.compile(copy, "reference")(), nf4_values(blocks))


@pytest.mark.cpu
def test_each_stage_parses_back():
    blocks = nf4_blocks(20, 2)
    program = lect.trace(lambda b: nn.decode_blocks(b) + decoded(blocks), block_tensor(20, 2))
    for stage in "canonicalize,optimize", "lower", "fuse", "schedule", "bufferize":
        lect.apply_passes(program, stage, target="cpu")
        text = program.to_text(weights=True)
        assert lect.parse(text).to_text(weights=True) == text


def test_quantize_and_dequantize_work_on_arrays():
    nf4, blocks = Nf4.get(ctx()), nf4_blocks(3, 2)
    np.testing.assert_array_equal(nf4.dequantize(blocks), nf4_values(blocks))
    weights = nf4_values(blocks)
    np.testing.assert_allclose(nf4.dequantize(nf4.quantize(weights)), weights, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b: b + b, "test_quant.nf4"),
        (lambda b: b.astype(np.float32), "test_quant.nf4"),
        (lambda b: b.sum(), "test_quant.nf4"),
        (lambda b: kernel.compute([2], lambda i: b[i] * 0.5), "decode it first"),
        (lambda b: nn.decode_blocks(np.ones(3)), "needs a BlockType, not f64"),
        (lambda b: nn.decode_blocks(nf4_blocks(1)), "name its type"),
        (lambda b: decoded(np.ones((2, 64), np.float32)), "not of float32"),
        (lambda b: decoded(np.ones(35, np.uint8)), "multiple of 34 bytes"),
        (lambda b: nn.as_blocks(np.ones(35, "u1"), format=b.element_type), "not whole blocks"),
        (lambda b: b.element_type.quantize(np.ones(65)), "whole blocks of 64"),
    ],
)
def test_misuse_is_refused(function, message):
    with pytest.raises(lect.LectError, match=message):
        lect.trace(function, block_tensor(2))


def declared(**members):
    """A type like `Nf4`, in a context of its own."""
    dialect = type("Faulty", (lect.Dialect,), {"name": "faulty"})
    return dialect.type(type("Faulty", (Nf4,), members)).get(lect.IrContext())


def checked_second(self, block, i):
    low = block["codes"][i // 2]
    return low + block["codes"][i // 2 + 1]  # Here


def looks_past_the_table(self, block, i):
    code = block["codes"][i // 2] & 31
    level = TABLE[code]  # Here
    return block["scale"] * level


def branches(self, block, i):
    if i < 32:  # Here
        return block["scale"]
    return 0


def line_of(function):
    lines, first = inspect.getsourcelines(function)
    return first + next((at for at, line in enumerate(lines) if "# Here" in line), 0)


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        (checked_second, r"outside the field 'codes' of shape \[32\]"),
        (looks_past_the_table, "outside a table"),
        (branches, "use np.where"),
        (lambda self, block, i: block["codes"][i // 2 - 1], "outside the field 'codes'"),
        (lambda self, block, i: block["codes"][32], "outside the field 'codes'"),
        (lambda self, block, i: block["codes"][block["codes"][0]], "outside the field"),
        (lambda self, block, i: block["code"][0], r"has the fields \['scale', 'codes'\]"),
        (lambda self, block, i: block["codes"][i / 2], "indexed by integers"),
        (lambda self, block, i: block["codes"].astype("f4"), "down to a number"),
        (lambda self, block, i: block["codes"] & 15, "down to a number"),
        (lambda self, block, i: block["codes"], "down to a number"),
        (lambda self, block, i: np.float32([1, 2])[i % 2], "use lect.constant"),
        (lambda self, block, i: self.scale, "AttributeError"),
        (lambda self, block, i: None, "not on None"),
    ],
)
def test_a_mistake_in_decode_is_reported_at_its_line(decode, message):
    with pytest.raises(lect.DeclarationError, match=message) as caught:
        declared(decode=decode)
    assert caught.value.location == lect.Location(__file__, line_of(decode))


def test_a_read_that_where_discards_may_be_outside_its_field():
    def decode(self, block, i):
        return np.where(i < 32, block["codes"][i], block["codes"][i - 32] >> 4)

    blocks = nf4_blocks(1)
    expected = np.concatenate([blocks["codes"][0], blocks["codes"][0] >> 4])
    np.testing.assert_array_equal(declared(decode=decode).dequantize(blocks), expected)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"size": 0}, "`size` must be"),
        ({"layout": [("scale", "<f2")]}, "must be a dtype with fields"),
        ({"layout": np.dtype([("a", "u1"), ("b", "<f2")], align=True)}, "gap or an overlap"),
        ({"layout": np.dtype([("scale", ">f2")])}, "little-endian"),
        ({"layout": np.dtype([("scale", "?")])}, "holds bool"),
        ({"decode": nn.BlockType.decode}, "needs a method `decode"),
    ],
)
def test_a_mistake_in_a_declaration_is_reported_at_its_class(members, message):
    with pytest.raises(lect.DeclarationError, match=message) as caught:
        declared(**members)
    assert caught.value.location == lect.Location(__file__, line_of(declared) + 3)


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (lambda self, values: values, r"an array of its layout with shape \[2\], not float32"),
        (lambda self, values: np.zeros(3, self.layout), r"with shape \[2\]"),
        (lambda self, values: values[:, 64], "IndexError"),
    ],
)
def test_a_mistake_in_encode_is_reported_at_its_line(encode, message):
    with pytest.raises(lect.DeclarationError, match=message) as caught:
        declared(encode=encode).quantize(np.ones(128))
    assert caught.value.location == lect.Location(__file__, line_of(encode))
