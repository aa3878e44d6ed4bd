"""Each way of laying formulas over threads, at the sizes where it changes or has remainders.

Many cases share one program, since each program costs a run of the compiler.
"""

import re

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import nvrtc

import lect
import lect_cuda
import lect_kernel as kernel
import lect_nn_ops as nn
from lect.testing import assert_close, random_tensor
from lect_cuda import launchers
from lect_cuda.codegen import prelude
from lect_cuda.devices import KernelSource
from lect_cuda.nvrtc import cubin

slow = pytest.mark.slow


def tensors(*shapes, dtype="float32"):
    return [random_tensor(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


def on_each(function):
    return lambda *xs: [function(x) for x in xs]


def typed(shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def only_kernel(function, *types):
    (text,) = lect_cuda.sources(lect.trace(function, *types)).values()
    return text.removeprefix(prelude())


def test_elementwise(agrees):
    def function(x, row, column, small, flags):
        shared = np.tanh(x)
        return shared + row, shared * column, x[1:, ::-1], small + 1, np.where(flags, x[0], -0.0)

    arrays = tensors((9, 131), (131,), (9, 1), ())
    agrees(function, *arrays, random_tensor((131,), "bool"), tolerance=1e-6)


def test_sizes_that_vary(agrees):
    def function(x, row):
        return x * row, x.T + 1, nn.softmax(x), nn.layer_norm(x), x.sum(0), x.max(1)

    executable = agrees(
        function, *tensors((3, 8), (8,)), shapes=[["m", "n"], ["n"]], tolerance=1e-5
    )
    for m, n in (1, 1), (0, 5), (37, 67), (2, 2051):
        x, row = tensors((m, n), (n,))
        for actual, expected in zip(executable(x, row), function(x, row), strict=True):
            assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("function", [nn.softmax, pytest.param(nn.layer_norm, marks=slow)])
def test_rows(function, agrees):
    shapes = (70, 3), (5, 2, 24), (3, 131), (2, 1024), (2, 12_296)
    agrees(on_each(function), *tensors(*shapes), tolerance=1e-5)


@slow
@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float64"])
def test_rows_of_other_floats(dtype, agrees):
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    agrees(on_each(nn.softmax), *tensors((9, 64), (3, 50), dtype=dtype), tolerance=tolerance)


def test_a_row_whose_parts_are_results_too(agrees):
    def function(x):
        largest = x.max(-1, keepdims=True)
        shifted = x - largest
        return largest, shifted, shifted[:, ::-1] * shifted.sum(-1, keepdims=True)

    agrees(function, random_tensor((11, 260), "int32"))


@pytest.mark.parametrize("dtype", ["int32", *(pytest.param(t, marks=slow) for t in "?Bqf")])
def test_reductions(dtype, agrees):
    def function(wide, tall, cube):
        return [
            *(wide.max(1), wide.min(0), tall.max(0), tall.min(), np.argmax(wide, 1)),
            *(cube.max((0, 2)), cube.min((0, 1)), cube[:0].max(1), np.argmin(tall, 0)),
        ]

    agrees(function, *tensors((5, 700), (300, 37), (150, 3, 20), dtype=dtype))


def test_sums_count_each_term_once(agrees):
    def function(x):
        return [
            kernel.compute([7], lambda i: kernel.sum(x.shape[1], lambda k: x[i, 0])),
            kernel.compute([7], lambda i: kernel.sum(i * 20, lambda k: x[i, k])),
            x.sum(),
            x.sum(1),
        ]

    agrees(function, random_tensor((7, 203), "int64"), shapes=[[7, "n"]])


@pytest.mark.parametrize("dtype", ["float32", *(pytest.param(t, marks=slow) for t in "?Bed")])
def test_transposes(dtype, agrees):
    def function(square, odd, narrow, batch):
        return square.T, odd.T, narrow.T, batch.transpose(0, 2, 1), batch.transpose(2, 1, 0)

    agrees(function, *tensors((64, 128), (133, 71), (3, 1501), (70, 5, 7), dtype=dtype))


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("uint32", marks=slow)])
def test_channel_shuffles(dtype, agrees):
    def function(a, b, c, planes):
        last = [nn.channel_shuffle(x, groups=g, axis=-1) for x, g in ((a, 2), (b, 3), (c, 8))]
        return *last, nn.channel_shuffle(planes, groups=4)

    agrees(function, *tensors((196, 116), (49, 60), (150, 96), (2, 8, 7, 7), dtype=dtype))


def test_a_missing_barrier_shows(emulator, agrees, monkeypatch):
    generate = launchers.codegen.generate
    without = lambda *given: generate(*given).replace("__syncthreads();", "")  # noqa: E731
    monkeypatch.setattr(launchers.codegen, "generate", without)
    with pytest.raises(lect.testing.CheckError):
        agrees(np.transpose, *tensors((64, 128)))


@pytest.mark.parametrize(
    ("statement", "failure"),
    [
        ("x[4] = 0;", "illegal address"),
        ("f32 v[4]; load(v, x + 1);", "misaligned"),
        ("if (threadIdx.x % 2) __syncthreads();", "different places"),
    ],
)
def test_the_emulator_is_as_strict_as_hardware(statement, failure, emulator):
    name = failure.replace(" ", "_")
    text = f'extern "C" __global__ void {name}(f32 *x) {{ {statement} }}'
    (function,) = emulator.load([KernelSource(name, text)])
    address, free = emulator.allocate(16, 1)
    with pytest.raises(AssertionError, match=failure):
        emulator.launch(function, (1, 1, 1), (32, 1, 1), [address], 1)
    free()


def test_a_bad_index_names_its_op(device):
    table, rows = random_tensor((50, 64)), np.array([3, 49, 0])
    function = lect.jit(lambda t, i: nn.softmax(nn.gather(t, i)), target="cuda")
    for _ in range(3):  # The last time, from a graph.
        with pytest.raises(lect.LectError, match=r"nn\.gather.*out of range"):
            function(table, rows + 1)
    assert_close(function(table, rows), nn.softmax(table[rows]), rtol=1e-5)


def test_indices_are_wide_only_where_the_sizes_need_it():
    assert "typedef i32 Index" in only_kernel(np.negative, typed([2**30]))
    assert "typedef i64 Index" in only_kernel(np.negative, typed([2**31]))
    assert "typedef i64 Index" in only_kernel(lambda x: x[::2], typed([2**31 + 2]))
    assert "typedef i32 Index" in only_kernel(np.negative, typed(["n"]))


def test_a_call_whose_sizes_need_wide_indices_gets_them(agrees):
    def function(x):
        return kernel.compute(x.shape, lambda i: i * i * i * i // 7)

    executable = agrees(function, np.zeros(5, bool), shapes=[["n"]])
    np.testing.assert_array_equal(executable(np.zeros(900, bool)), np.arange(900) ** 4 // 7)


@slow
def test_a_tensor_of_more_than_two_gibibytes(device):
    count, step = 2**31 + 2**21, 2**20
    every = lect.compile(lect.trace(lambda x: x[::step], typed(["n"], "uint8")), "cuda")
    # Made on the device, where only the pages that are written take up any room.
    x = lect_cuda.CudaTensor._empty(device, [count], np.dtype(np.uint8))
    mark = np.array([77], np.uint8)
    device.copy(x._memory.address + 2**31 + step, mark.ctypes.data, 1, 1)
    assert every(x).numpy()[-1] == 77


def test_the_names_of_sizes_stay_out_of_the_code():
    assert "boom" not in only_kernel(np.negative, typed(["*/ boom(); /*\n"]))


@slow
@pytest.mark.parametrize(
    ("function", "types"),
    [
        (nn.select, [typed([4096], "bool"), typed([4096]), typed([4096])]),
        (nn.softmax, [typed([4096, 1024])]),
        (nn.layer_norm, [typed([4096, 384], "float16")]),
        (np.transpose, [typed([1024, 1024])]),
        (lambda x: nn.channel_shuffle(x, groups=2, axis=-1), [typed([784, 116], "uint8")]),
    ],
    ids=["select", "softmax", "layer_norm", "transpose", "channel_shuffle"],
)
def test_memory_moves_in_packets_and_vectors_stay_in_registers(function, types):
    text = prelude() + only_kernel(function, *types)
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_80"]) == (0,)
    written = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, written)
    ptx = written.decode()
    accesses = re.findall(r"\b(?:ld|st)\.global(?:\.nc)?\.(?:v(\d)\.)?[a-z](\d+)", ptx)
    widths = sorted(int(lanes or 1) * int(bits) // 8 for lanes, bits in accesses)
    assert set(widths[function is nn.select :]) == {16}  # Four bools go with four floats.
    assert ".local" not in ptx


def test_cubins_are_cached(monkeypatch):
    source = KernelSource("kernel", 'extern "C" __global__ void kernel(f32 *x) { *x = 1; }')
    first = cubin(source, "sm_80")
    assert first.startswith(b"\x7fELF") and cubin(source, "sm_90") != first
    monkeypatch.delattr("cuda.core.Program")
    assert cubin(source, "sm_80") == first
