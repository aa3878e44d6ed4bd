import gc
import mmap
import os
import pickle
import random
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from core.random_programs import DTYPES, random_bits, random_program, structure

import lect
from lect import LectError, Tensor


class Narrow(lect.Dialect):
    name = "narrow"
    version = 2


@Narrow.type
class Int(lect.ElementType):
    bits: int

    @property
    def dtype(self):
        return np.min_scalar_type(-(1 << (self.bits - 1)))

    @property
    def carrier(self):
        return self.ir_context.foundation.element_type(self.dtype)

    def encode(self, value):
        return value.view(f"u{value.itemsize}") & ((1 << self.bits) - 1)

    def decode(self, raw):
        spare = 8 * raw.itemsize - self.bits
        return (raw << spare).view(self.dtype) >> spare


@Narrow.op
def keep(x: Tensor) -> lect.Type:
    return x.type


CTX = lect.IrContext(["builtin"], autoload=False)


def holding(*arrays, element=None):
    return lect.trace(lambda: [lect.constant(array, element) for array in arrays], ctx=CTX)


def first_constant(path):
    return lect.load(path, ctx=CTX)[0].result.constant


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mlir"


def weights_of(path):
    (weights,) = path.parent.glob(f"{path.stem}.*.safetensors")
    return weights


def test_random_programs_survive_with_their_locations(path):
    for seed in range(25):
        program = random_program(seed, CTX)
        before = str(program)
        lect.save(program, path, generic=seed % 2)
        loaded = lect.load(path, ctx=CTX)
        assert structure(loaded) == structure(program)
        assert str(loaded) == str(program) == before
        assert len(list(path.parent.iterdir())) <= 2


def test_every_dtype_is_kept_to_the_bit_and_mapped(path):
    arrays = [random_bits(random.Random(0), dtype, (41, 27)) for dtype in DTYPES]
    lect.save(holding(*arrays), path)
    assert path.stat().st_size < 12_000
    for op, array in zip(lect.load(path, ctx=CTX), arrays, strict=True):
        base = read = op.result.constant
        assert (read.dtype, read.shape, read.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )
        assert read.flags.aligned and not read.flags.writeable
        while isinstance(base, np.ndarray):
            base = base.base
        assert isinstance(base.obj, mmap.mmap)


def test_the_weights_are_a_plain_safetensors_file_that_holds_a_shared_array_once(path):
    array = np.arange(600, dtype=np.float32).reshape(20, 30).copy()
    array.flags.writeable = False
    lect.save(holding(array, array, array.reshape(-1)), path)
    (stored,) = safetensors.numpy.load_file(weights_of(path)).values()
    np.testing.assert_array_equal(stored, array, strict=True)
    assert lect.load(path, ctx=CTX)[2].result.constant.shape == (600,)
    assert weights_of(path).stat().st_mode == path.stat().st_mode


@pytest.mark.parametrize(("bits", "count"), [(1, 0), (3, 5), (3, 300_001), (12, 999), (33, 999)])
def test_narrow_elements_take_just_their_bits(path, bits, count):
    element = Int.get(CTX, bits)
    values = np.random.default_rng(0).integers(-(1 << bits - 1), 1 << bits - 1, count)
    program = holding(values, element=element)
    stream = "".join(f"{int(v) % (1 << bits):0{bits}b}" for v in values[::-1])
    expected = int(stream or "0", 2).to_bytes((count * bits + 7) // 8, "little")
    lect.save(program, path)
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < 2 * len(expected) + 1500
    for twin in (program, lect.load(path, ctx=CTX), lect.parse(program.to_text(weights=True), CTX)):
        constant = twin[0].interface(lect.ConstantLike)
        assert constant.storage.tobytes() == expected and constant.storage.dtype == np.uint8
        assert not constant.storage.flags.writeable
        np.testing.assert_array_equal(constant.value, values.astype(element.dtype), strict=True)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_constant_does_not_follow_the_array_it_came_from(size):
    array = np.zeros(size)
    view = array[::-1]
    view.flags.writeable = False
    program = holding(array, view, array.astype(">f8"))
    array += 1
    for op in program:
        np.testing.assert_array_equal(op.interface(lect.ConstantLike).storage, np.zeros(size))


def test_weights_are_freed_with_their_program():
    program = holding(np.zeros(3000))
    program.verify()
    str(program)
    array = weakref.ref(program[0].result.constant)
    del program
    gc.collect()
    assert array() is None


@pytest.mark.parametrize("failing_step", [0, 1])
def test_an_interrupted_save_leaves_the_earlier_pair(path, monkeypatch, failing_step):
    lect.save(holding(np.arange(500)), path)
    steps, replace = iter(range(2)), os.replace

    def interrupted(source, destination):
        if next(steps) == failing_step:
            raise KeyboardInterrupt
        replace(source, destination)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lect.save(holding(-np.arange(500)), path)
    assert first_constant(path)[7] == 7
    assert not list(path.parent.glob(".*"))


def test_saving_again_removes_only_weights_that_nothing_names(path):
    lect.save(holding(np.arange(500)), path)
    shutil.copy(path, path.with_name("backup.mlir"))
    lect.save(holding(2 * np.arange(500)), path)
    loaded = lect.load(path, ctx=CTX)
    lect.save(loaded, path)
    lect.save(holding(3 * np.arange(500)), path)
    assert len(list(path.parent.glob("*.safetensors"))) == 2
    constants = first_constant(path.with_name("backup.mlir")), loaded[0].result.constant
    assert [array[1] for array in (*constants, first_constant(path))] == [1, 2, 3]


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-1] + b"\x01", lambda raw: raw[:100], lambda raw: b""]
)
def test_other_weights_are_refused(path, damage):
    lect.save(holding(np.arange(500)), path)
    weights_of(path).write_bytes(damage(weights_of(path).read_bytes()))
    with pytest.raises(LectError, match="do not belong to this text"):
        lect.load(path, ctx=CTX)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "format version 2, but this lect reads up to version 1"),
        ("format = 1", 'format = "1"', "does not give the format version"),
        ("narrow = 2", "narrow = 3", "version 3 of the dialect 'narrow', but version 2"),
        ('weights = "', 'weights = "gone.', "cannot read its weights, .*gone"),
        ('weights = "', 'weights = "../', "in the same folder"),
        ("500xi64", "499xi64", "takes 3992 bytes, but 4000 are given"),
        ("<lect_0>", "<lect_1>", "lect_1"),
    ],
)
def test_a_text_that_cannot_be_honoured_is_refused(path, old, new, message):
    lect.save(lect.trace(lambda: keep(np.arange(500)), ctx=CTX), path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(LectError, match=message):
        lect.load(path, ctx=CTX)


def test_a_missing_dialect_is_named(path):
    lect.save(holding(np.arange(5), element=Int.get(CTX, 4)), path)
    with pytest.raises(LectError, match="needs the dialect 'narrow', which is not installed"):
        lect.load(path, ctx=lect.IrContext(["builtin"], autoload=False))


def test_weights_are_not_lost_in_a_context_that_lacks_their_type(path):
    values = np.arange(5000) % 4
    lect.save(holding(values, element=Int.get(CTX, 3)), path)
    bare = lect.IrContext(["builtin"], autoload=False)
    with pytest.raises(LectError, match="narrow"):
        lect.save(lect.load(path, ctx=bare, allow_unregistered=True), path)
    np.testing.assert_array_equal(first_constant(path), values)


def test_nothing_is_written_for_a_program_without_its_weights(path):
    program = lect.parse(holding(np.arange(500)).to_text(weights=False), CTX)
    with pytest.raises(LectError, match="without its weights"):
        lect.save(program, path)
    with pytest.raises(LectError, match="cannot write"):
        lect.save(holding(np.arange(500)), path.parent / "absent" / path.name)
    assert not list(path.parent.iterdir())


def test_an_empty_file_is_refused(path):
    path.write_text("\n")
    with pytest.raises(LectError, match="the file is empty"):
        lect.load(path, ctx=CTX)


def test_a_file_of_format_version_1_loads():
    """This pair of files must never be written again: every later release has to read it."""
    program = lect.load(Path(__file__).parent / "format_1" / "model.mlir", ctx=CTX)
    x = np.ones((5, 2), np.float32)
    outputs = lect.compile(program, target="reference").run({"x": x})
    np.testing.assert_array_equal(outputs["same"], x, strict=True)
    np.testing.assert_array_equal(outputs["table"], np.arange(300, dtype=np.float32), strict=True)
    assert program.values(["small"])[0].constant.tolist() == [-1, 2]
    assert program[0].location == lect.Location("model.py", 3, 0, "first")


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_program_unpickles_into_the_default_context_with_its_weights(path, protocol):
    arrays = [random_bits(random.Random(0), dtype, (1100,)) for dtype in DTYPES]
    lect.save(holding(*arrays), path)
    program = lect.load(path, ctx=CTX)
    restored = pickle.loads(pickle.dumps(program, protocol))
    assert restored.ir_context is lect.IrContext.instance()
    assert restored.to_text(locations=True) == program.to_text(locations=True)
    assert str(restored) == str(program)
    assert [op.result.constant.tobytes() for op in restored] == [a.tobytes() for a in arrays]


def test_unpickling_names_a_missing_dialect():
    class Elsewhere(lect.Dialect):
        name = "elsewhere"

    @Elsewhere.op
    def nothing() -> None: ...

    pickled = pickle.dumps(lect.trace(lambda: nothing() and None, ctx=CTX))
    with pytest.raises(LectError, match=r"cannot unpickle.*'elsewhere'"):
        pickle.loads(pickled)
