import copy
from collections.abc import Callable

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import lect
from lect import InputError, LectError
from lect.host import (
    DenseHostTensor,
    DeviceTensor,
    Function,
    TensorMap,
    TensorShape,
    Value,
    ValueRef,
    Vector,
    copy_to,
    register_kind,
)

WIDTHS = ["int16", "int32", "int64", "uint16", "uint32", "uint64", "float32", "float64"]


class OnDevice:
    def __dlpack_device__(self):
        return 2, 0


class Stream:
    pass


class Cursor(list):
    pass


register_kind(Stream, "test.stream")
register_kind(Cursor, "test.cursor", copy=Cursor)

KINDS = [
    (True, "bool", bool),
    (7, "int64", int),
    (0.5, "float64", float),
    *[(np.dtype(width).type(7), width, np.dtype(width).type) for width in WIDTHS],
    ("text", "string", str),
    (TensorShape([2, 3]), "TensorShape", TensorShape),
    (np.ones(3), "DenseHostTensor", DenseHostTensor),
    (OnDevice(), "DeviceTensor", DeviceTensor),
    ([1, 2], "vector<int64>", Vector),
    (Vector([0.5], "float32"), "vector<float32>", Vector),
    ({"w": np.ones(3)}, "TensorMap", TensorMap),
    (np.sin, "function", Callable),
    (Cursor([1]), "test.cursor", Cursor),
]


@pytest.mark.parametrize(("payload", "name", "cls"), KINDS, ids=[kind[1] for kind in KINDS])
def test_a_value_holds_exactly_one_kind_and_copies_it(payload, name, cls):
    source, destination = Value(payload), ValueRef(Stream())
    copy_to(source, destination)
    for value in (source, destination):
        assert value.valid and value.type_info == name
        assert value.get(cls) is value.get(name) is value.get()
        for _, other_name, other in KINDS:
            if other_name != name and other is not cls:
                assert not value.holds(other) and not value.holds(other_name)
                with pytest.raises(LectError, match=f"holds {name}, not"):
                    value.get(other)


def test_extreme_numbers_keep_their_bits():
    for number in (np.uint64(2**64 - 1), np.int64(-(2**63)), np.float32(-0.0), np.float64("nan")):
        destination = Value()
        copy_to(ValueRef(number), destination)
        assert destination.get(number.dtype).tobytes() == number.tobytes()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Value(2**63),
        lambda: Value(np.int8(1)),
        lambda: Value(1j),
        lambda: Value(object()),
        lambda: Value(Value(1)),
        lambda: Value([[1]]),
        lambda: Value(["a"]),
        lambda: Value({1: np.ones(1)}),
        lambda: Value({"w": "text"}),
        lambda: Value().get(),
        lambda: Vector([1.5], "int32"),
        lambda: Vector([70000], "int16"),
        lambda: Vector(np.array([70000]), "int16"),
        lambda: TensorShape([-1]),
        lambda: TensorShape([1.5]),
        lambda: register_kind(Stream, "again"),
        lambda: register_kind(OnDevice, "int32"),
        lambda: register_kind(object, "anything"),
    ],
)
def test_what_cannot_be_held_is_refused(make):
    with pytest.raises(LectError):
        make()


def test_handles_share_one_mutable_value():
    value = Value()
    first = ValueRef(value)
    handles = [first, ValueRef(first), copy.copy(first)]
    assert not first.valid and first.type_info == "empty"
    handles[1].set(np.int32(3))
    assert [handle.get(np.int32) for handle in (value, *handles)] == [3] * 4
    with pytest.raises(LectError):
        first.set(object())
    assert value.get(np.int32) == 3


def test_what_copies_share():
    def copied(source):
        copy_to(source, destination := Value())
        return destination.get()

    vector = Value([1, 2])
    copied(vector)[0] = 9
    assert vector.get() == [1, 2]
    array = np.zeros(3)
    copied(Value(array)).array[0] = 5
    assert array[0] == 5
    tensors = Value({"w": array})
    twin = copied(tensors)
    twin["b"] = array
    assert twin["w"] is tensors.get()["w"] and list(tensors.get()) == ["w"]
    assert copied(Value(np.sin)) is np.sin


def test_a_failed_copy_names_the_kind_and_keeps_the_destination():
    destination = ValueRef(1)
    for source, message in [(Value(), "empty"), (Value(Stream()), "test.stream"), (3, "source")]:
        with pytest.raises(LectError, match=message):
            copy_to(source, destination)
        assert destination.get(int) == 1
    with pytest.raises(LectError, match="no destination to copy float32"):
        copy_to(Value(np.float32(1)), None)


class TestFiles:
    @pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ml_dtypes.bfloat16])
    def test_tensors_load_and_save(self, tmp_path, dtype):
        arrays = {
            "big": np.arange(4096).reshape(4, -1),
            "é/x": np.array(1),
            "none": np.ones((0, 2)),
        }
        arrays = {name: array.astype(dtype) for name, array in arrays.items()}
        safetensors.numpy.save_file(arrays, theirs := tmp_path / "theirs.safetensors")
        tensors = TensorMap.load(theirs)
        assert tensors.keys() == arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(tensors[name].array, array, strict=True)
        tensors.save(ours := tmp_path / "ours.safetensors")
        assert ours.read_bytes() == theirs.read_bytes()

    def test_a_damaged_or_missing_file_is_an_error(self, tmp_path):
        path = tmp_path / "w.safetensors"
        with pytest.raises(LectError, match="cannot read"):
            TensorMap.load(path)
        path.write_bytes(safetensors.numpy.save({"w": np.ones(9)})[:-1])
        with pytest.raises(LectError, match="not a safetensors file"):
            TensorMap.load(path)

    def test_a_failed_save_keeps_the_earlier_file(self, tmp_path):
        TensorMap({"w": np.ones(2)}).save(path := tmp_path / "w.safetensors")
        with pytest.raises(LectError, match="complex128"):
            TensorMap({"w": np.ones(2, complex)}).save(path)
        assert TensorMap.load(path)["w"].array.tolist() == [1, 1]


T = 'tensor<?xf32, #lect.dims<["n"]>>'
UNARY = f"({T}) -> {T}"
MODULE = f"""
func.func @square(%x: {T}) -> {T} {{
  %y = nn.multiply(%x, %x) : {T}
  return %y : {T}
}}
func.func @twice(%f: {UNARY} {{lect.name = "f"}}, %x: {T}) -> {T} {{
  %y = func.call_indirect %f(%x) : {UNARY}
  %z = func.call_indirect %f(%y) : {UNARY}
  return %z : {T}
}}
func.func @main(%x: {T}) -> {T} {{
  %f = func.constant @square : {UNARY}
  %y = func.call @twice(%f, %x) : ({UNARY}, {T}) -> {T}
  return %y : {T}
}}
func.func @layer(%w: {T} {{lect.name = "w"}}, %x: {T} {{lect.name = "x"}}) -> {T} {{
  %y = func.call @main(%x) : {UNARY}
  %z = nn.add(%y, %w) : {T}
  return %z : {T}
}}
func.func @pick() -> ({UNARY}) {{
  %f = func.constant @main : {UNARY}
  return %f : {UNARY}
}}
"""
X, W = np.float32([1, -2, 3]), np.float32([10, 20, 30])


class TestFunctions:
    @pytest.fixture
    def function(self, target):
        program = lect.parse(MODULE)
        return lambda name: Function(program, name, target=target)

    def test_a_function_calls_others_and_passes_one_on(self, function):
        result = function("main")(ValueRef(X))
        assert result.type_info == "DenseHostTensor"
        np.testing.assert_array_equal(result, X**4)
        np.testing.assert_array_equal(function("square")(result), X**8)

    def test_the_host_passes_functions_in_and_gets_them_back(self, function):
        twice, fourth = function("twice"), function("pick")()
        assert fourth.type_info == "function"
        np.testing.assert_array_equal(twice(function("square"), X), X**4)
        np.testing.assert_array_equal(twice(fourth, X[:2]), X[:2] ** 16)
        np.testing.assert_array_equal(twice(X, f=lambda x: x + 1), X + 2)

    def test_only_an_unknown_callee_takes_a_host_step(self):
        program = lect.parse(MODULE)
        assert not Function(program, "layer", target="cpu").executable.host_ops
        twice = Function(program, "twice", target="cpu").executable
        assert set(twice.host_ops) == {"func.call_indirect"}
        np.testing.assert_array_equal(twice(ValueRef(Function(program, "square")), X), X**4)

    def test_parameters_come_from_a_file(self, function, tmp_path):
        safetensors.numpy.save_file({"w": W, "other": X}, tmp_path / "w.safetensors")
        tensors, layer = TensorMap.load(tmp_path / "w.safetensors"), function("layer")
        np.testing.assert_array_equal(layer(ValueRef(tensors), X), X**4 + W)
        bound = layer.with_parameters(tensors)
        assert str(bound.type) == "(tensor<3xf32>) -> tensor<3xf32>"
        np.testing.assert_array_equal(bound(X), X**4 + W)

    def test_executables_take_host_values(self, function):
        executable = function("layer").executable
        np.testing.assert_array_equal(executable(ValueRef(W), Vector(X)), X**4 + W)
        (result,) = executable.run(TensorMap({"w": W, "x": X})).values()
        np.testing.assert_array_equal(result, X**4 + W)
        output = DenseHostTensor.zeros([3])
        executable.bind([DenseHostTensor(W), ValueRef(X)], [output]).run()
        np.testing.assert_array_equal(output, X**4 + W)

    def test_a_scalar_keeps_its_width(self, target):
        square = Function(lect.trace(lambda x: x * x, np.int32(0)), target=target)
        assert square(ValueRef(np.int32(3))).get(DenseHostTensor).array == 9
        with pytest.raises(InputError, match="'x' must have dtype int32, not int64"):
            square(ValueRef(3))

    def test_a_function_can_be_traced(self, function, target):
        layer = function("layer")
        np.testing.assert_array_equal(
            lect.jit(lambda x: layer(W, x + x), target=target)(X), 16 * X**4 + W
        )

    @pytest.mark.parametrize(
        ("misuse", "message"),
        [
            (lambda f: f("sqare"), "did you mean 'square'"),
            (lambda f: f("layer")(X), r"needs the inputs \['w', 'x'\], but got 1"),
            (lambda f: f("layer")(X, W=W), "no input 'W'"),
            (lambda f: f("layer")(ValueRef(), X), "'w' is empty"),
            (lambda f: f("layer")(ValueRef("text"), X), "'w' is not an array"),
            (lambda f: f("layer").with_parameters({"v": W}), "no tensor is named"),
            (lambda f: f("layer").with_parameters({"w": np.ones(3)}), "'w' must have dtype"),
            (lambda f: f("twice")(X, X), "'f' must be a function"),
            (lambda f: f("twice")(f("layer"), X), "'f' must be a function"),
            (lambda f: f("twice")(lambda x: x[:1], X), r"func.call_indirect: .* gave float32\[1\]"),
        ],
    )
    def test_misuse_is_named(self, function, misuse, message):
        with pytest.raises(LectError, match=message):
            misuse(function)
