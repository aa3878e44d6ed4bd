"""Which kernel an op gets: by family, by context, and by the operands that it takes."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect.testing import assert_close, random_tensor
from lect_cpu.plugin import CpuTarget
from lect_kernel import experimental as kx

X = random_tensor((8,))


class Marks(lect.Dialect):
    name = "marks"


@Marks.op
def mark(x: Tensor, y: Tensor) -> Tensor:
    return x * 0


@Marks.rewrite(lambda x: np.arctan(x), phase="optimize", target="accelerator")
def drop_arctan(x):
    return x


def giving(number, **options):
    return lect.Kernel(mark, lect.traced(lambda x, y: x * 0 + number), **options)


def context(*targets, **kernels):
    class Plugin:
        @lect.hookimpl
        def lect_kernels(self, target):
            return kernels.get(target)

        @lect.hookimpl
        def lect_targets(self):
            return targets

        @lect.hookimpl
        def lect_dialects(self):
            return [Marks]

    return lect.IrContext([Plugin()])


def chosen(ctx, target="cpu"):
    return lect.jit(lambda x: mark(x, X), target=target, ctx=ctx)(X)[0]


def test_the_most_special_family_wins_unless_a_priority_is_higher():
    assert chosen(context(gpu=[giving(1)])) == 0
    assert chosen(context(generic=[giving(1)])) == 1
    assert chosen(context(generic=[giving(1)], simd=[giving(2)])) == 2
    assert chosen(context(simd=[giving(2)], cpu=[giving(3)])) == 3
    assert chosen(context(simd=[giving(2)], cpu=[giving(3, when=lambda op: False)])) == 2
    assert chosen(context(simd=[giving(2)], cpu=[giving(3, priority=-1)])) == 2


class Board(CpuTarget):
    name = "board"
    families = ("accelerator", "simd", "generic")
    priority = 0

    def backend(self, options):
        backend = super().backend(options)
        backend.name = self.name
        return backend


def test_a_new_target_inherits_tuned_kernels_and_rewrites():
    ctx = context(Board(), board=[giving(4)], cpu=[giving(3)])
    assert chosen(ctx, "board") == 4
    a = random_tensor((32, 32))
    program = lect.trace(lambda a: np.arctan(a @ a), a, ctx=ctx)
    assert_close(lect.compile(program, "board")(a), a @ a, rtol=1e-4, atol=1e-5)
    lect.apply_passes(program, "lower", target="board")
    assert "kernel.launch" in str(program)


def test_a_kernel_and_its_condition_get_the_context():
    @lect.traced
    def by_width(x, y, *, context):
        return x * 0 + context.machine.vector_bytes

    def has_constant_rhs(op, *, context):
        return [context.is_constant(operand) for operand in op.operands] == [False, True]

    ctx = context(cpu=[lect.Kernel(mark, by_width, when=has_constant_rhs)])
    assert chosen(ctx) == CpuTarget().backend(lect.CompileOptions()).machine.vector_bytes
    assert lect.jit(mark, ctx=ctx)(X, X)[0] == 0


def test_a_kernel_without_that_parameter_asks_for_the_same():
    implicit = lect.traced(lambda x, y: x * 0 + kx.machine().vector_registers)
    ctx = context(cpu=[lect.Kernel(mark, implicit, when=lambda op: kx.is_constant(op.operands[1]))])
    assert chosen(ctx) in (16, 32)
    assert lect.jit(mark, ctx=ctx)(X, X)[0] == 0


def test_decompose_passes_over_kernels_that_need_a_context():
    a = random_tensor((32, 32))
    program = lect.trace(np.matmul, a, a)
    lect.apply_passes(program, "decompose", target="cpu")
    assert [op.name for op in program] == ["nn.matmul"]


@pytest.mark.parametrize("wrap", [lambda f: f, lect.traced], ids=["numpy", "traced"])
def test_a_kernel_need_not_know_of_what_is_optional(wrap):
    def values_only(query, key, value, mask, *, scale):
        return value * 2

    ctx = context(cpu=[lect.Kernel(nn.attention, wrap(values_only), priority=1)])
    q, visible = random_tensor((4, 4)), np.tri(4, dtype=bool)
    assert_close(lect.jit(lambda q: nn.attention(q, q, q), ctx=ctx)(q), 2 * q)
    for options in {"mask": visible}, {"causal": True}:
        hidden = lect.jit(lambda q: nn.attention(q, q, q, **options), ctx=ctx)(q)  # noqa: B023
        assert_close(hidden, nn.attention(q, q, q, visible), atol=1e-6)
