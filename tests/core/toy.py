"""A small tensor dialect, so that core's passes are tested without any real one."""

import sys
import types

import numpy as np

import lect
from lect import Region, Tensor, Value


class Toy(lect.Dialect):
    name = "toy"


def _broadcast(*tensors):
    rank = max(tensor.ndim for tensor in tensors)
    padded = [(1,) * (rank - tensor.ndim) + tensor.shape for tensor in tensors]
    shape = [next((n for n in column if n != 1), 1) for column in zip(*padded, strict=True)]
    return tensors[0].ir_context.foundation.tensor_type(shape, tensors[-1].element_type)


@Toy.op(traits=[lect.Pure, lect.Commutative])
def add(a: Tensor, b: Tensor) -> lect.Type:
    return _broadcast(a, b)


@Toy.op(traits=[lect.Pure, lect.Commutative])
def mul(a: Tensor, b: Tensor) -> lect.Type:
    return _broadcast(a, b)


@Toy.op(traits=[lect.Pure])
def div(a: Tensor, b: Tensor) -> lect.Type:
    return _broadcast(a, b)


@Toy.op(traits=[lect.Pure])
def power(a: Tensor, b: Tensor) -> lect.Type:
    return _broadcast(a, b)


@Toy.op(traits=[lect.Pure])
def select(condition: Tensor, a: Tensor, b: Tensor) -> lect.Type:
    return _broadcast(condition, a, b)


@Toy.op(traits=[lect.Pure])
def sin(x: Tensor) -> lect.Type:
    return x.type


@Toy.op(traits=[lect.Pure])
def neg(x: Tensor) -> lect.Type:
    return x.type


@Toy.op(traits=[lect.Pure])
def cast(x: Tensor, *, to: lect.ElementType) -> lect.Type:
    return x.ir_context.foundation.tensor_type(x.shape, to)


@cast.folder
def same_type(x, *, to):
    return x if x.element_type is to else None


@Toy.op(traits=[lect.Pure])
def total(x: Tensor, *, axis: int = 0) -> lect.Type:
    return x.type.with_shape(x.shape[:axis] + x.shape[axis + 1 :])


@Toy.op(traits=[lect.Pure])
def expand(x: Tensor, *, shape: tuple[lect.Size, ...]) -> lect.Type:
    return x.type.with_shape(shape)


@Toy.op(traits=[lect.Pure])
def affine(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> lect.Type:
    return x.type


@Toy.op(traits=[lect.Pure])
def positives(x: Tensor) -> lect.Type:
    return x.type.with_shape([lect.sizes.fresh()])


@Toy.op(traits=[lect.Pure])
def repeat(x: Tensor, *, body: Region, times: int) -> lect.Type:
    return x.type


@Toy.op(traits=[lect.Pure, lect.LowLevel])
def opaque(x: Tensor, *, body: Region) -> lect.Type:
    return x.type


@Toy.op
def effect(x: Tensor) -> lect.Type:
    return x.type


@Toy.op(traits=[lect.Terminator, lect.Pure])
def branch(*values: Value) -> None:
    pass


@Toy.op
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return x + np.sin(alpha * x) ** 2 / alpha


@Toy.op
def two_snakes(x: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    return snake(x, alpha), snake(-x, alpha)


def _repeat(x, *, body, times):
    for _ in range(times):
        (x,) = body(x)
    return x


KERNELS = [
    lect.Kernel(add, np.add),
    lect.Kernel(mul, np.multiply),
    lect.Kernel(div, lambda a, b: (a / b).astype(b.dtype)),
    lect.Kernel(power, np.power),
    lect.Kernel(select, np.where),
    lect.Kernel(sin, np.sin),
    lect.Kernel(neg, np.negative),
    lect.Kernel(cast, lambda x, to: x.astype(to.dtype)),
    lect.Kernel(total, np.sum),
    lect.Kernel(expand, np.broadcast_to),
    lect.Kernel(affine, lambda x, scale, bias: x * scale if bias is None else x * scale + bias),
    lect.Kernel(positives, lambda x: x[x > 0]),
    lect.Kernel(repeat, _repeat),
    lect.Kernel(opaque, lambda x, body: body(x)[0]),
    lect.Kernel(effect, lambda x: x),
]


def _as(x, dtype):
    return cast(x, to=dtype) if isinstance(x, Tensor) and x.dtype != dtype else x


def _divide(a, b):
    return div(a, b) if a.dtype.kind == "f" else div(_as(a, "float64"), _as(b, "float64"))


@lect.hookimpl
def lect_dialects():
    return [Toy]


@lect.hookimpl
def lect_kernels(target):
    return KERNELS if target == "reference" else []


@lect.hookimpl
def lect_array_functions():
    return {
        np.add: add,
        np.multiply: mul,
        np.divide: _divide,
        np.power: power,
        np.sin: sin,
        np.negative: neg,
        np.where: lambda condition, a, b: select(_as(condition, "bool"), a, b),
        np.sum: lambda x, axis: total(x, axis=axis % x.ndim),
    }


def context(*dialects, plugins=()):
    ctx = lect.IrContext(["builtin", sys.modules[__name__], *plugins], autoload=False)
    for dialect in dialects:
        ctx.get_or_register_dialect(dialect)
    return ctx


def plugin(**hooks):
    module = types.ModuleType("extra")
    vars(module).update({name: lect.hookimpl(hook) for name, hook in hooks.items()})
    return module


def trace(ctx, function, *shapes, dtype="float32"):
    return lect.trace(function, *[ctx.foundation.tensor_type(s, dtype) for s in shapes], ctx=ctx)


def names(program):
    """The ops of `main` that are not constants, without their dialect."""
    return [op.name.partition(".")[2] for op in program if not op.has(lect.ConstantLike)]


def run(program, *arrays):
    return lect.compile(program, target="reference")(*arrays)
