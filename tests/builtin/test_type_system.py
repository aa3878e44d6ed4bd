import pickle
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_builtin as builtin
from lect import AbstractType, LectError, TypeId

SCALARS = {
    builtin.BoolType: ("i1", np.bool_),
    builtin.Int8Type: ("i8", np.int8),
    builtin.Int16Type: ("i16", np.int16),
    builtin.Int32Type: ("i32", np.int32),
    builtin.Int64Type: ("i64", np.int64),
    builtin.UInt8Type: ("ui8", np.uint8),
    builtin.UInt16Type: ("ui16", np.uint16),
    builtin.UInt32Type: ("ui32", np.uint32),
    builtin.UInt64Type: ("ui64", np.uint64),
    builtin.IndexType: ("index", np.int64),
    builtin.BFloat16Type: ("bf16", ml_dtypes.bfloat16),
    builtin.Float16Type: ("f16", np.float16),
    builtin.Float32Type: ("f32", np.float32),
    builtin.Float64Type: ("f64", np.float64),
    builtin.Complex64Type: ("complex<f32>", np.complex64),
    builtin.Complex128Type: ("complex<f64>", np.complex128),
    builtin.Float8E4M3FNType: ("f8E4M3FN", ml_dtypes.float8_e4m3fn),
    builtin.Float8E4M3FNUZType: ("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
    builtin.Float8E5M2Type: ("f8E5M2", ml_dtypes.float8_e5m2),
    builtin.Float8E5M2FNUZType: ("f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz),
    builtin.Float8E8M0FNUType: ("f8E8M0FNU", ml_dtypes.float8_e8m0fnu),
    builtin.Float6E2M3FNType: ("f6E2M3FN", ml_dtypes.float6_e2m3fn),
    builtin.Float6E3M2FNType: ("f6E3M2FN", ml_dtypes.float6_e3m2fn),
    builtin.Float4E2M1FNType: ("f4E2M1FN", ml_dtypes.float4_e2m1fn),
}
NARROW = [
    cls for cls, (word, _) in SCALARS.items() if word.startswith(("f16", "bf")) or "E" in word
]


class Shapes(lect.Dialect):
    name = "shapes"


@Shapes.type
class Polygon(lect.Type):
    sides: int


class _FractionStorage(lect.TypeStorage):
    def __init__(self, numerator, denominator):
        common = int(np.gcd(numerator, denominator))
        super().__init__(numerator // common, denominator // common)

    def key(self):
        return "{}/{}".format(*self.parameters)


@Shapes.type
class Ratio(lect.Type):
    Storage = _FractionStorage

    numerator: int
    denominator: int


@pytest.fixture
def ctx():
    return lect.IrContext(["builtin"], autoload=False)


def test_a_type_id_stands_for_one_class_of_any_kind():
    first, second = type("Twin", (), {}), type("Twin", (), {})
    assert TypeId.get(first) == TypeId.get(first) != TypeId.get(second)
    assert len({TypeId.get(cls) for cls in (first, first, second, int)}) == 3
    with pytest.raises(LectError, match="takes a class"):
        TypeId.get(3)


def test_a_type_name_has_the_module_and_the_qualified_name():
    assert lect.get_type_name(Polygon) == f"{__name__}.Polygon"
    assert lect.get_type_name(Polygon.Storage) == "lect.ir.storage.TypeStorage"


def test_an_abstract_type_is_one_object_in_a_context(ctx):
    with pytest.raises(LectError, match="Polygon is not a registered type"):
        AbstractType.lookup(TypeId.get(Polygon), ctx)
    triangle = Polygon.get(ctx, 3)
    abstract = AbstractType.lookup(TypeId.get(Polygon), ctx)
    assert abstract is triangle.abstract_type is Polygon.get(ctx, 4).storage.abstract_type
    assert abstract is AbstractType.get(triangle.type_id, triangle.dialect)
    assert abstract.dialect is ctx.get_registered_dialect(Shapes)
    assert triangle.ir_context is ctx


def test_equal_keys_give_the_identical_type(ctx):
    assert Polygon.get(ctx, 3) is Polygon.get(ctx, sides=3) is Polygon.get(ctx, np.int8(3))
    assert Polygon.get(ctx, 3) is not Polygon.get(ctx, 4)
    assert Polygon.get(ctx, 3) is not Polygon.get(lect.IrContext(autoload=False), 3)


def test_an_author_may_write_the_storage(ctx):
    half = Ratio.get(ctx, 3, 6)
    assert half is Ratio.get(ctx, 1, 2)
    assert (half.denominator, half.storage.key(), str(half)) == (2, "1/2", "!shapes.ratio<1, 2>")


def test_threads_agree_on_each_type(ctx):
    barrier, found = threading.Barrier(4), []

    def make():
        barrier.wait()
        found.append([Polygon.get(ctx, np.int64(sides)) for sides in range(500)])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=make) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(found) == 4
    assert len({id(type) for types in found for type in types}) == 500


@pytest.mark.parametrize("cls", SCALARS)
def test_each_scalar_has_its_spelling_and_dtype(ctx, cls):
    type = cls.get(ctx)
    assert (str(type), type.dtype) == SCALARS[cls]
    assert type is cls.get(ctx) is lect.Parser(str(type), ctx).type()
    assert type.dialect is ctx.get_registered_dialect("builtin")
    assert type.isa(lect.Type) and type.isa(cls) and cls.classof(type)
    assert type.dyn_cast(cls) is type
    assert [other for other in SCALARS if type.dyn_cast(other)] == [cls]


@pytest.mark.parametrize("cls", NARROW)
def test_narrow_floats_convert_as_ml_dtypes_does(ctx, cls):
    type = cls.get(ctx)
    raw = np.arange(1 << ml_dtypes.finfo(type.dtype).bits).astype(f"uint{type.bits}")
    with np.errstate(all="ignore"):
        values = raw.view(type.dtype).astype(np.float32)
        np.testing.assert_array_equal(type.decode(raw), values)
        finite = np.unique(values[np.isfinite(values)])
        ties = finite[:-1] / 2 + finite[1:] / 2
        edges = np.float32([0, -0.0, -1, 1e-45, np.inf, -np.inf, np.nan, finite[-1] * 2])
        near = [np.nextafter(x, np.float32(to)) for x in (ties, finite) for to in (0, np.inf)]
        probes = np.concatenate([finite, ties, *near, edges])
        np.testing.assert_array_equal(
            type.decode(type.encode(probes)), probes.astype(type.dtype).astype(np.float32)
        )


def test_a_vector_is_a_sequence_of_mixed_types(ctx):
    i32, i64 = builtin.Int32Type.get(ctx), builtin.Int64Type.get(ctx)
    vector = builtin.VectorType.get(ctx, [i32, i64])
    assert vector is builtin.VectorType.get(ctx, (i32, i64))
    assert (len(vector), vector[1], list(vector)) == (2, i64, [i32, i64])
    assert str(vector) == "tuple<i32, i64>"
    assert str(builtin.VectorType.get(ctx, [])) == "tuple<>"
    with pytest.raises(LectError, match="'types' must be"):
        builtin.VectorType.get(ctx, [3])


def test_vectors_combine_slice_and_split(ctx):
    def function(a, b):
        both = builtin.combine(a, b)
        return builtin.slice_(both, index=1), *builtin.split(both)

    a, b = np.arange(3, dtype=np.int32), np.float32(2)
    run = lect.compile(lect.trace(function, a, b, ctx=ctx), target="reference")
    for actual, expected in zip(run(a, b), (b, a, b), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(LectError, match="has no item 2"):
        lect.trace(lambda a: builtin.slice_(builtin.combine(a, a), index=2), a, ctx=ctx)


def test_tensor_and_function_types(ctx):
    f32 = builtin.Float32Type.get(ctx)
    batch = builtin.TensorType.get(ctx, ["batch", 4], f32)
    assert str(batch) == 'tensor<?x4xf32, #lect.dims<["batch", 4]>>'
    assert batch is builtin.TensorType.get(ctx, (lect.sizes.symbol("batch"), np.int32(4)), "f4")
    unary = builtin.FunctionType.get(ctx, [f32], [f32])
    assert str(builtin.FunctionType.get(ctx, [], [unary])) == "() -> ((f32) -> f32)"
    for shape in ([-1], [1 << 63], [1.5], 3):
        with pytest.raises(LectError):
            builtin.TensorType.get(ctx, shape, f32)


def test_a_dialect_needs_no_types_and_registers_once(ctx):
    class Empty(lect.Dialect):
        name = "empty"

    assert ctx.get_registered_dialect(Empty) is ctx.get_registered_dialect("empty") is None
    dialect = ctx.get_or_register_dialect(Empty)
    assert dialect is ctx.get_or_register_dialect(Empty) is ctx.get_registered_dialect("empty")
    assert dialect is ctx.get_registered_dialect(Empty)
    assert dialect.id == TypeId.get(Empty)
    assert dialect in ctx.get_registered_dialects()


def test_attributes_are_uniqued_by_kind_and_bits(ctx):
    make = ctx.foundation.attribute
    values = [1, 1.0, True, "1", 0.0, -0.0, float("nan"), (1,), (1.0,), np.ones(1), np.ones(())]
    assert len({make(value) for value in values}) == len(values)
    assert all(make(value) is make(pickle.loads(pickle.dumps(value))) for value in values)


def test_types_are_immutable_and_stay_in_their_context(ctx):
    with pytest.raises(LectError, match="cannot be changed"):
        Polygon.get(ctx, 3).sides = 4
    with pytest.raises(LectError, match=r"Polygon\.get"):
        Polygon(3)
    with pytest.raises(LectError, match="another context"):
        builtin.VectorType.get(lect.IrContext(autoload=False), [Polygon.get(ctx, 3)])


def test_a_type_unpickles_into_the_default_context(ctx):
    restored = pickle.loads(pickle.dumps(ctx.foundation.tensor_type(["n", 2], "int8")))
    assert restored is lect.IrContext.instance().foundation.tensor_type(["n", 2], "int8")


def test_a_storage_can_be_made_from_an_abstract_type():
    abstract = lect.IrContext.instance().foundation.element_type("float32").abstract_type
    storage = lect.TypeStorage(abstract)
    assert storage.abstract_type is abstract
    assert storage.parameters == ()
