"""The CPU's convolution and pooling kernels, against the reference in float64."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from cpu.guard_pages import guard_pages
from plans import only_segment

import lect
import lect_nn_ops as nn
from lect import testing
from lect_cpu import jit
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_kernel import experimental as kx
from lect_kernel.targets import PlanExecutable, make_plan

AVX512, NEON = Processor.named("avx512"), Processor.named("neon")
BF16 = dataclasses.replace(AVX512, features=AVX512.features | {"avx512bf16"})


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def cases(names, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def traced(op, shape, *weights, **attributes):
    """Sizes that are given as names are dynamic."""
    type = lect.IrContext.instance().foundation.tensor_type(shape, np.float32)
    return lect.trace(lambda x: op(x, *weights, **attributes), type)


def agree(op, shapes, *weights, declared=None, build=lect.compile, **attributes):
    with guard_pages():
        run = build(traced(op, declared or shapes[0], *weights, **attributes))
    for shape in shapes:
        x = normal(*shape, seed=1)
        expected = op(*(a.astype(np.float64) for a in (x, *weights)), **attributes)
        testing.assert_relative_error(run(x), expected, 1e-5)


def laid_out_for(processor, precision="full"):
    """Compiles for the host, with the loops and tiles that another processor would get."""

    def build(program):
        options = lect.CompileOptions(precision)
        backend = CpuBackend(options)
        backend.machine = CpuBackend(options, processor).machine
        return PlanExecutable(program, backend)

    return build


CONVOLUTIONS = {
    "pointwise": ((2, 19, 5, 7), (70, 19, 1, 1), {}),
    "strided pointwise": ((1, 16, 7, 8), (48, 16, 1, 1), {"strides": [2, 2]}),
    "image": ((1, 3, 17, 15), (24, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "uneven": ((2, 9, 8, 9), (5, 9, 2, 3), {"pads": [0, 3, 2, 1], "dilations": [3, 2]}),
    "grouped": ((1, 20, 6, 5), (68, 10, 3, 1), {"groups": 2, "strides": [1, 2]}),
    "narrow groups": ((1, 24, 5, 5), (12, 6, 1, 1), {"groups": 4}),
    "one pixel": ((1, 40, 1, 1), (24, 40, 1, 1), {}),
    "bands and chunks": ((1, 300, 17, 19), (200, 300, 1, 1), {}),
    "line": ((2, 12, 300), (130, 12, 7), {"dilations": [5], "pads": [15, 15]}),
    "volume": ((1, 8, 4, 5, 6), (17, 8, 3, 2, 3), {"pads": [1, 0, 1, 1, 0, 1]}),
    "depthwise": ((2, 21, 6, 7), (21, 1, 3, 3), {"groups": 21, "pads": [1, 1, 1, 1]}),
    "strided depthwise": (
        (1, 32, 9, 8),
        (32, 1, 5, 5),
        {"groups": 32, "strides": [2, 2], "pads": [2, 2, 2, 2]},
    ),
    "dilated depthwise": ((1, 9, 150), (9, 1, 4), {"groups": 9, "dilations": [2], "pads": [7, 0]}),
    "multiplied depthwise": ((1, 8, 5, 5), (24, 1, 3, 3), {"groups": 8}),
    "winograd": ((2, 32, 19, 22), (64, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "ragged winograd": ((1, 35, 13, 14), (70, 35, 3, 3), {"pads": [0, 2, 1, 0]}),
    "small winograd": ((1, 128, 7, 7), (144, 128, 3, 3), {"pads": [1, 1, 1, 1]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    shape, filters, attributes = CONVOLUTIONS[name]
    agree(nn.conv, [shape], normal(*filters), normal(filters[0]), **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_of_any_size(name):
    shape, filters, attributes = CONVOLUTIONS[name]
    declared = ["batch", "channels", *"dhw"[: len(shape) - 2]]
    shapes = [shape, (3, shape[1], *(n + 3 for n in shape[2:])), (0, *shape[1:])]
    agree(nn.conv, shapes, normal(*filters), declared=declared, **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("processor", [AVX512, NEON], ids=["avx512", "neon"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_tiles_of_other_processors(name, processor):
    shape, filters, attributes = CONVOLUTIONS[name]
    agree(nn.conv, [shape], normal(*filters), build=laid_out_for(processor), **attributes)


def dot_pairs(name, sums, a, b, *, dtype, lanes):
    """What the manual says that `vdpbf16ps` does."""
    halves = [[(v << 16).view(dtype), (v >> 16 << 16).view(dtype)] for v in (a, b)]
    return sums + sum(x * y for x, y in zip(*halves, strict=True))


@pytest.mark.parametrize("name", cases(["strided pointwise", "grouped", "line"], "grouped"))
def test_bf16_rounds_the_operands_and_nothing_else(name, monkeypatch):
    monkeypatch.setattr(kx, "intrinsic", dot_pairs)
    shape, filters, attributes = CONVOLUTIONS[name]
    x, w = normal(*shape), normal(*filters)
    run = laid_out_for(BF16, "bf16")(traced(nn.conv, shape, w, **attributes))
    rounded = [a.astype(ml_dtypes.bfloat16).astype(np.float64) for a in (x, w)]
    testing.assert_relative_error(run(x), nn.conv(*rounded, **attributes), 1e-5)


@pytest.mark.parametrize(
    ("processor", "precision", "instruction"),
    [(BF16, "bf16", "vdpbf16ps"), (BF16, "full", "vfmadd"), (NEON, "bf16", "fmla")],
)
def test_each_processor_gets_its_instruction(processor, precision, instruction):
    backend = CpuBackend(lect.CompileOptions(precision), processor)
    program = traced(nn.conv_channels_last, [1, 6, 8, 32], normal(64, 32, 1, 1))
    segment = only_segment(make_plan(program, backend))
    assert instruction in jit.assembly(backend.source(segment.launches[-1].code), processor)


def test_without_bf16_instructions_a_lower_precision_runs_the_same_code():
    program = traced(nn.conv, [1, 32, 9, 9], normal(32, 32, 3, 3), strides=[2, 2])

    def code(precision):
        backend = CpuBackend(lect.CompileOptions(precision), Processor.named("avx2"))
        return [launch.code.name for launch in only_segment(make_plan(program, backend)).launches]

    assert code("bf16") == code("f16") == code("full")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_with_filters_that_are_inputs(dtype):
    x, w = normal(1, 16, 9, 9).astype(dtype), normal(20, 16, 3, 3).astype(dtype)
    expected = nn.conv(x.astype(np.float64), w.astype(np.float64))
    result = lect.jit(lambda x, w: nn.conv(x, w), target="cpu")(x, w)
    assert result.dtype == dtype
    testing.assert_relative_error(
        result, expected, 50 * np.finfo(dtype).eps if dtype is np.float64 else 1e-3
    )


TRANSPOSED = {
    "upsampling": ((1, 16, 21), (16, 12, 20), {"strides": [10], "pads": [5, 5]}),
    "uneven": ((2, 9, 4, 5), (9, 7, 3, 3), {"strides": [2, 2], "output_padding": [1, 0]}),
    "gaps": ((1, 8, 4, 3), (8, 3, 2, 5), {"strides": [3, 2], "pads": [-1, 2, 0, 1], "groups": 2}),
    "dilated": ((1, 10, 6, 5), (10, 4, 3, 2), {"dilations": [2, 1], "strides": [1, 2]}),
    "depthwise": ((1, 18, 9), (18, 1, 3), {"strides": [2], "groups": 18, "pads": [1, 0]}),
}


@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases(TRANSPOSED, "upsampling", "depthwise"))
def test_transposed_convolution(name, is_dynamic):
    shape, filters, attributes = TRANSPOSED[name]
    bias = normal(filters[1] * attributes.get("groups", 1))
    declared = [shape[0], "channels", *shape[2:-1], "length"] if is_dynamic else shape
    agree(nn.conv_transpose, [shape], normal(*filters), bias, declared=declared, **attributes)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("op", [nn.conv, nn.conv_transpose])
def test_a_narrow_float_is_rounded_only_after_the_bias(op, is_constant):
    x, w, bias = np.float16([[[2048], [1]]]), np.ones((2, 2, 1), np.float16), np.float16([-2048, 1])
    result = lect.jit(lambda x, given: op(x, w if is_constant else given, bias), target="cpu")(x, w)
    assert result.dtype == np.float16
    assert result.ravel().tolist() == [1, 2050]  # The sum, 2049, would round to 2048.


POOLS = {
    "overlapping": ((2, 9, 10, 21), {"kernel": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "overhanging": ((1, 8, 7, 16), {"kernel": [3, 2], "strides": [2, 2], "ceil_mode": True}),
    "line": ((1, 140, 5), {"kernel": [4], "dilations": [2], "strides": [2], "pads": [3, 2]}),
    "volume": ((1, 4, 5, 6, 17), {"kernel": [2, 3, 2], "pads": [0, 1, 1, 1, 1, 0]}),
}


@pytest.mark.parametrize("name", cases(POOLS, "overlapping", "overhanging"))
def test_pooling(name):
    shape, attributes = POOLS[name]
    agree(nn.max_pool_channels_last, [shape], **attributes)
    for counts in (False, True):
        agree(nn.avg_pool_channels_last, [shape], count_include_pad=counts, **attributes)


class Outside(lect.Dialect):
    name = "outside_layout"


@Outside.op
def wave(x: lect.Tensor, alpha: lect.Tensor) -> lect.Tensor:
    return x + np.sin(alpha * x) / x.shape[-1]


@pytest.mark.parametrize("has_kernel", [False, True])
def test_channels_stay_last_through_a_plugins_op_unless_it_has_a_kernel(has_kernel):
    class Plugin:
        @lect.hookimpl
        def lect_dialects(self):
            return [Outside]

        @lect.hookimpl
        def lect_kernels(self, target):
            return (
                [lect.Kernel(wave, lambda x, a: x + np.sin(a * x) / x.shape[-1])]
                if has_kernel
                else []
            )

    x, w, alpha = normal(1, 16, 9), normal(16, 16, 3), normal(16, 1)
    program = lect.trace(
        lambda x: nn.conv(wave(nn.conv(x, w), alpha), w), x, ctx=lect.IrContext([Plugin()])
    )
    expected = lect.compile(program, "reference")(x)
    lect.apply_passes(program, ["canonicalize", "optimize"], target="cpu")
    names = [op.name for op in program]
    first, last = (at for at, name in enumerate(names) if name == "nn.conv_channels_last")
    between = set(names[first:last])
    assert ("nn.transpose" in between, wave.name in between) == (has_kernel, has_kernel)
    testing.assert_relative_error(lect.compile(program, "reference")(x), expected, 1e-5)
