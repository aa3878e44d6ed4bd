"""Any array with DLPack or the buffer protocol is a valid input."""

import array
import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest

import lect

X = np.arange(6, dtype=np.float32)


class Exporter:
    """An array of another library, which has DLPack and nothing else."""

    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class OldExporter:
    """One from before DLPack had versions."""

    def __init__(self, data):
        self.__dlpack__ = lambda stream=None: data.__dlpack__()


def mapped(data):
    memory = mmap.mmap(-1, data.nbytes)
    memory.write(data.tobytes())
    return memoryview(memory).cast("f")


KINDS = [
    Exporter,
    OldExporter,
    mapped,
    lambda x: array.array("f", x),
    lambda x: (ctypes.c_float * 6)(*x),
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_foreign_array_is_an_input_an_example_and_an_output(kind, target):
    executable = lect.compile(lect.trace(lambda x: x * 2, kind(X)), target)
    np.testing.assert_array_equal(executable(kind(X)), X * 2)
    np.testing.assert_array_equal(lect.jit(lambda x: x + 1, target=target)(kind(X)), X + 1)
    output = kind(np.zeros_like(X))
    if kind is not OldExporter:  # Which cannot say that it may be written.
        executable.bind([kind(X)], [output]).run()
        np.testing.assert_array_equal(executable(output), X * 4)


def test_strided_and_read_only_exports_are_read():
    backwards, double = np.frombuffer(X.tobytes(), X.dtype)[::-2], lect.jit(lambda x: x * 2)
    np.testing.assert_array_equal(double(Exporter(backwards)), backwards * 2)
    assert double(b"\1\2").tolist() == double(bytearray(b"\1\2")).tolist() == [2, 4]


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("kind", [lambda x: x, OldExporter])
def test_torchs_tensors_are_inputs_even_where_numpy_cannot_import_them(dtype, kind):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[0.5, -2.0], [3.0, 16.0]]).to(getattr(torch, dtype)).T
    same, wide = lect.jit(lambda x: (x, x.astype(np.float32)))(kind(tensor))
    assert same.dtype == getattr(ml_dtypes, dtype, np.float32)
    assert wide.tolist() == [[0.5, 3.0], [-2.0, 16.0]]


@pytest.mark.xdist_group("torch")
def test_torchs_lazy_flags_are_applied_and_never_bound():
    torch = pytest.importorskip("torch")
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert lect.as_array(conjugate, "x").tolist() == [1 - 2j, 3 + 4j]
    double = lect.compile(lect.trace(lambda x: x * 2, X[:2]))
    assert double(conjugate.imag).tolist() == [-4, 8]
    assert double(torch._efficientzerotensor(2)).tolist() == [0, 0]
    assert lect.as_array(torch.ones(1).bfloat16()._neg_view(), "x").tolist() == [-1]
    negated = torch.ones(2)._neg_view()
    for inputs, outputs in (([negated], [X[:2].copy()]), ([X[:2]], [negated])):
        with pytest.raises(lect.InputError, match="would need a copy"):
            double.bind(inputs, outputs)


def test_an_export_that_fails_names_the_input():
    class Elsewhere:
        def __dlpack__(self, **options):
            raise BufferError("it is on another device")

    with pytest.raises(lect.InputError, match=r"'x' cannot be read .* another device"):
        lect.compile(lect.trace(lambda x: x, X))(Elsewhere())
