"""The kernels of nn ops, other plugins' ops and types, and kernels that are given as CUDA C."""

import ml_dtypes
import numpy as np
import pytest
from cuda_emulator.architectures import compile_for_gpus

import lect
import lect_cuda
import lect_integer as integer
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect.testing import assert_close, check_op, random_tensor
from lect_cuda.devices import KernelSource
from lect_cuda.nvrtc import header_folder
from lect_kernel import experimental as kx

slow = pytest.mark.slow


def tensors(*shapes, dtype="float32"):
    return [random_tensor(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


def test_products_that_gemm_reads_in_place(emulator, agrees):
    def function(a, b, stack, other):
        plain = [a @ b, b.T @ a.T, a.T @ a, b @ b.T, stack @ b, a @ stack.mT, stack.mT @ other]
        return *plain, stack.reshape(2, 2, 3, 5) @ b

    arrays = tensors((3, 5), (5, 7), (4, 3, 5), (4, 3, 2))
    agrees(function, *arrays, tolerance=1e-5)
    assert (emulator.counts["multiply"], emulator.counts["launch"]) == (8, 0)
    assert [product.batch for product in emulator.products[-8:]] == [1, 1, 1, 1, 1, 4, 4, 1]


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(t, marks=slow) for t in ["float64", "float16", "bfloat16"])]
)
def test_products(dtype, agrees):
    def function(a, b, stack):
        weights = lect.constant(random_tensor((7, 5), dtype))
        broadcast = stack[:, None] @ stack.mT
        return a @ weights.T, broadcast, a[:, :0] @ b[:0], a[:0] @ b, a[:, 1:] @ b[1:] + 1, b.T @ b

    arrays = tensors((3, 5), (5, 7), (4, 3, 5), dtype=dtype)
    agrees(function, *arrays, tolerance=16 * float(ml_dtypes.finfo(dtype).eps))


def test_tf32_is_allowed_only_by_a_lower_precision(precision, emulator, agrees):
    agrees(np.matmul, *tensors((3, 5), (5, 7)), tolerance=1e-5, precision=precision)
    assert emulator.products[-1].allows_tf32 == (precision != "full")


def test_convolution_is_a_product(emulator, agrees):
    x, w, pointwise, bias = tensors((2, 6, 9, 8), (8, 3, 3, 2), (5, 6, 1, 1), (8,))
    attributes = {"groups": 2, "strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
    agrees(lambda *xs: nn.conv(*xs, **attributes), x, w, bias, tolerance=1e-5)
    assert emulator.counts["multiply"] == 1
    emulator.counts.clear()
    agrees(nn.conv, x, pointwise, tolerance=1e-5)
    assert (emulator.counts["multiply"], emulator.counts["launch"]) == (1, 0)


@pytest.mark.parametrize("dtype", ["int32", pytest.param("float16", marks=slow)])
def test_long_reductions_take_two_steps(dtype, agrees):
    def function(x):
        return nn.reduce_sum(x, axes=[0]), x.max(), x.T.min(1, keepdims=True), x.mean()

    executable = agrees(function, random_tensor((33_001, 3), dtype), tolerance=1e-3)
    assert len(executable.steps) >= 8


@slow
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatters_apply_their_updates_in_order(reduction, agrees, and_for_gpus):
    def function(x, indices, updates):
        return (
            nn.scatter_elements(x, indices, updates, axis=0, reduction=reduction),
            nn.scatter_elements(x.T, indices.T, updates.T, axis=1, reduction=reduction),
            nn.scatter_nd(x, indices[:, :1], updates[:, :1] + x[0], reduction=reduction),
            nn.scatter_nd(x, indices % 5, updates[:, 0], reduction=reduction),
        )

    x, updates = tensors((70, 5), (200, 2), dtype="int32")
    indices = random_tensor((200, 2), "int64", -70, 69)
    executable = agrees(function, x, indices, updates, allow_host_steps=False)
    with pytest.raises(LectError, match=r"scatter.*out of range"):
        executable(x, indices + 1, updates)


@pytest.mark.parametrize(
    ("op", "dtype", "axis", "options"),
    [
        (nn.cumsum, "float32", 1, {}),
        pytest.param(nn.cumsum, "float16", 0, {"exclusive": True}, marks=slow),
        pytest.param(nn.cumprod, "int8", 1, {"exclusive": True, "reverse": True}, marks=slow),
    ],
)
def test_a_long_running_sum_has_a_block_for_each_line(
    agrees, and_for_gpus, op, dtype, axis, options
):
    x = (2 * random_tensor((3, 2500), "int8", -3, 3) + 1).astype(dtype)
    x, shape = (x, [3, "n"]) if axis else (x.T, ["n", 3])
    executable = agrees(lambda x: op(x, axis=axis, **options), x, shapes=[shape])
    assert [launch.code.tasks for launch in executable.only_segment.launches] == [3 * 256]


@pytest.mark.parametrize(
    ("dtype", "axis", "count"), [("float32", 1, 700), pytest.param("int8", 0, 513, marks=slow)]
)
def test_a_long_sort_has_a_block_for_each_line(agrees, and_for_gpus, dtype, axis, count):
    x = random_tensor((2, count), "int8", -40, 40).astype(dtype)
    if dtype == "float32":
        x[:, ::97] = np.nan
    x, shape = (x, [2, "n"]) if axis else (x.T, [count, 2])
    executable = agrees(lambda x: nn.argsort(x, axis=axis, descending=not axis), x, shapes=[shape])
    assert executable.plan.launches[0].code.tasks == 2 * 256


@pytest.mark.parametrize("name", ["Q4_0", pytest.param("Q8_0", marks=slow)])
def test_blocks_stay_packed_on_the_device(agrees, and_for_gpus, name):
    type = getattr(pytest.importorskip("lect_gguf"), name).get(lect.IrContext.instance())
    blocks = type.encode(random_tensor((12, 8, type.size)))

    def function(rows, x):
        table = nn.decode_blocks(lect.constant(blocks, type))
        return nn.gather(table, rows), x @ table.T

    x = random_tensor((3, 8 * type.size))
    executable = agrees(function, np.array([11, 0]), x, tolerance=1e-5)
    assert (
        max(value.type.element_type.bits * np.prod(value.type.shape) for value in executable.data)
        == 8 * blocks.nbytes
    )


@slow
def test_ops_that_have_only_loop_kernels(agrees, and_for_gpus):
    def function(x, w, r):
        layer = nn.recurrent(x, w, r, cell="lstm", direction="bidirectional")
        return *layer, *nn.top_k(x, k=3), nn.cumsum(x, axis=0), nn.cumprod(x, axis=2)

    arrays = tensors((4, 3, 70), (2, 24, 70), (2, 24, 6))
    agrees(function, *arrays, tolerance=1e-5, allow_host_steps=False)


@slow
def test_packed_integers(agrees, and_for_gpus):
    int3 = integer.IntegerType.get(lect.IrContext.instance(), 3, 1)
    levels, scale = random_tensor((64, 10), "int8", -4, 3), random_tensor((2, 10))

    def function(rows, x):
        table = integer.dequantize(lect.constant(levels, int3), scale, axis=0, group=32)
        return nn.gather(table, rows), x @ table

    agrees(function, np.array([63, 0, 17]), random_tensor((3, 64)), tolerance=1e-5)


def test_a_device_tensor_must_hold_values_of_its_type(device):
    ctx = lect.IrContext.instance()
    type = ctx.foundation.tensor_type([3], integer.IntegerType.get(ctx, 3, 1))
    double = lect.compile(lect.trace(lambda x: integer.add(x, x), type), "cuda")
    assert double(lect_cuda.to_device(np.int8([1, 2, -4]))).numpy().tolist() == [2, -4, 0]
    with pytest.raises(lect.InputError, match="'x'"):
        double(lect_cuda.to_device(np.int8([1, 2, 4])))


class Audio(lect.Dialect):
    name = "audio"


@Audio.op
def frame_energy(x: Tensor, *, width: int) -> Tensor:
    frames = x.shape[0] // width
    return kernel.compute((frames,), lambda i: kernel.sum(width, lambda k: x[i * width + k] ** 2))


@Audio.op(traits=[lect.Pure])
def mute(x: Tensor, keep: Tensor) -> lect.Type:
    return x.type


MUTE = """
extern "C" __global__ void mute(const float *x, const bool *keep, float *y, long long width) {
  const long long column = blockIdx.x * blockDim.x + threadIdx.x, at = blockIdx.y * width + column;
  if (column < width) y[at] = keep[column] ? x[at] : 0;
}
"""


def mute_in_cuda_c(x, keep):
    rows, width = x.shape
    grid = (width + 63) // 64, rows
    return lect_cuda.launch(
        MUTE, "mute", x, keep, results=x.type, grid=grid, block=64, sizes=[width]
    )


def context(**kernels):
    class Plugin:
        @lect.hookimpl
        def lect_dialects(self):
            return [Audio]

        @lect.hookimpl
        def lect_kernels(self, target):
            function = {"reference": lambda x, keep: np.where(keep, x, 0), **kernels}.get(target)
            return [lect.Kernel(mute, function)] if function else []

    return lect.IrContext(plugins=[Plugin()])


@slow
def test_an_outsiders_formula_passes_the_kit(device, and_for_gpus):
    check_op(frame_energy, random_tensor((400,)), width=40, target="cuda", ctx=context())


def test_a_kernel_given_as_cuda_c(agrees, and_for_gpus):
    ctx, keep = context(cuda=lect.traced(mute_in_cuda_c)), random_tensor((70,), "bool")
    function = lambda x: mute(x[:, ::-1], lect.constant(keep)) * 2  # noqa: E731
    executable = agrees(function, *tensors((3, 70)), shapes=[["n", 70]], ctx=ctx)
    assert executable.host_ops == ()
    assert executable(np.zeros((0, 70), np.float32)).shape == (0, 70)


def test_cuda_c_has_the_headers_of_narrow_floats_from_the_wheel():
    text = """#include <cuda_fp16.h>
        #include <cuda_bf16.h>
        extern "C" __global__ void add(__half *a, __nv_bfloat16 *b) { *a += __half(float(*b)); }"""
    assert "site-packages" in header_folder()
    compile_for_gpus([KernelSource("add", text, generated=False)])


def test_a_mistake_in_cuda_c_is_shown():
    with pytest.raises(LectError, match=r"(?s)cannot compile.*oops"):
        compile_for_gpus([KernelSource("f", "__global__ void f() { oops; }", generated=False)])


@pytest.mark.cpu
def test_a_routine_that_the_target_lacks_is_refused():
    ctx = context(cpu=lect.traced(mute_in_cuda_c))
    program = lect.trace(mute, *tensors((3, 70)), np.ones(70, bool), ctx=ctx)
    with pytest.raises(LectError, match=r"audio\.mute.*cpu has no routine 'cuda_c'"):
        lect.compile(program, "cpu")


def test_a_program_cannot_bring_cuda_c_of_its_own(device):
    program = lect.trace(mute_in_cuda_c, *tensors((3, 70)), np.ones(70, bool))
    with pytest.raises(LectError, match=r"only a lect\.Kernel may"):
        lect.compile(lect.parse(str(program)), "cuda")


def test_a_loop_kernel_with_vectors(agrees):
    def by_loops(x, keep):
        def task(result, row):
            own = kx.scratch([8], np.float32)
            own[kx.lanes(8)] = 0
            bits = kx.memory(x)[row, kx.lanes(8)].view(np.uint64).view(np.float32)
            own.write([7 - kx.lanes(8)], kx.shuffle([bits], range(7, -1, -1)), keep[kx.lanes(8)])
            result[row, kx.lanes(8)] = own[kx.lanes(8)]

        return kx.launch(task, x.type, tasks=x.shape[:1], work=x.size)

    keep = np.array([1, 0, 1, 0, 0, 1, 0, 1], bool)
    agrees(mute, *tensors((300, 8)), keep, ctx=context(cuda=lect.traced(by_loops)))


def test_an_intrinsic_of_another_target_is_refused(device):
    def task(result):
        kx.intrinsic("llvm.x86.sse2.pause")

    ctx = context(cuda=lect.traced(lambda x, keep: kx.launch(task, x.type, tasks=[], work=1)))
    with pytest.raises(LectError, match="pause"):
        lect.compile(lect.trace(mute, *tensors((3, 7)), np.ones(7, bool), ctx=ctx), "cuda")


def test_host_steps_must_be_allowed(agrees, monkeypatch):
    monkeypatch.delenv("LECT_ALLOW_HOST_STEPS")
    ctx, (x,), keep = context(), tensors((3, 7)), random_tensor((7,), "bool")

    def function(x, keep):
        return mute(x + 1, keep) + 1

    with pytest.raises(LectError, match=r"audio\.mute.*allow_host_steps=True"):
        agrees(function, x, keep, ctx=ctx)
    executable = agrees(function, x, keep, ctx=ctx, allow_host_steps=True)
    assert executable.host_ops == ("audio.mute",)
    assert_close(executable(lect_cuda.to_device(x), keep).numpy(), np.where(keep, x + 1, 0) + 1)
    check_op(mute, x, keep, target="cuda", awkward=False, ctx=ctx)
