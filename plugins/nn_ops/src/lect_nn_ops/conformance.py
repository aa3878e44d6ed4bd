"""The conformance suite: small programs that between them use all that a target must implement."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import IrContext, Tensor
from lect.testing import CheckError, assert_close, check_op, random_tensor

CHECKS: dict[str, Callable[..., None]] = {}

_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e30, -1e30, np.inf, -np.inf, np.nan]


_floats = functools.partial(np.array, dtype=np.float32)


def _check(function: Callable[..., None]) -> None:
    CHECKS[function.__name__] = function


def _agrees(
    *operands: Any, name: str = "", atol: float | None = None
) -> Callable[[Callable[..., Any]], None]:
    """A check that a function agrees with the reference. A tuple stands for random floats."""

    def register(function: Callable[..., Any]) -> None:
        def check(target: str, ctx: IrContext) -> None:
            arrays = [
                random_tensor(x, seed=seed) if isinstance(x, tuple) else x
                for seed, x in enumerate(operands)
            ]
            check_op(function, *arrays, target=target, atol=atol, awkward=False, ctx=ctx)

        CHECKS[name or function.__name__] = check

    return register


def _pairs(values: Sequence[Any], dtype: Any) -> Sequence[Any]:
    return [x.ravel() for x in np.meshgrid(*[np.array(values, dtype)] * 2)]


def _integer_arithmetic(a: Tensor, b: Tensor) -> Any:
    arithmetic = a + b, a - b, a * b, -a, abs(a), a // b, a % b, np.fmod(a, b), np.maximum(a, b)
    return *arithmetic, a & b, a | b, a ^ b, ~a, a << b, a >> b, a < b, np.minimum(a, b)


for _dtype in "int8", "uint16", "int32", "uint64":
    _limits = np.iinfo(_dtype)
    _values = [0, 1, 2, 7, 64, _limits.max, _limits.min, *([-1, -7] if _limits.min else [])]
    _agrees(*_pairs(_values, _dtype), name=f"{_dtype}_arithmetic")(_integer_arithmetic)


@_agrees(*_pairs(_SPECIAL, np.float32), atol=0)
def float_arithmetic(a: Tensor, b: Tensor) -> Any:
    rounded = np.floor(a), np.ceil(a), np.rint(a), np.trunc(a)
    others = abs(a), np.sqrt(a), np.maximum(a, b), np.minimum(a, b), np.where(a <= b, a, b)
    return a + b, a - b, a * b, a / b, -a, *rounded, *others, a == b, a != b, ~(a < b) & (b < 1)


@_agrees(np.linspace(-0.9, 0.9, 37, dtype=np.float32), np.linspace(0.1, 9, 37))
def transcendental_functions(x: Tensor, y: Tensor) -> Any:
    odd = np.sin, np.tan, np.arcsin, np.arctan, np.sinh, np.tanh, np.arcsinh, np.arctanh
    of_x = [f(x) for f in (*odd, np.cos, np.arccos, np.cosh, np.exp, np.expm1, np.log1p, nn.erf)]
    return *of_x, np.log(y), np.log2(y), np.log10(y), np.exp2(y), y**y, np.arctan2(y, y - 1)


@_agrees(
    _floats([*_SPECIAL, 300.7, -129.2, 6e4, 1e-6]),
    np.array([-(2**40), -1, 0, 300], np.int64),
    atol=0,
)
def casts(x: Tensor, n: Tensor) -> Any:
    types = bool, np.uint8, np.int32, np.int64, np.float16, "bfloat16", np.float64
    return [value.astype(type) for value in (x, n) for type in types]


@_agrees(np.linspace(-4, 4, 21, dtype=np.float16))
def half_precision(x: Tensor) -> Any:
    return x * x, x.astype("bfloat16") + 1, x.sum()


@_agrees((5, 7, 19))
def views(x: Tensor) -> Any:
    joined = np.concatenate([x, x[:, :2]], axis=1)
    return x.transpose(2, 0, 1), x[1:, ::-1, ::3], joined, np.pad(x, 2), x + x[:, :1]


@_agrees((3, 37, 45))
def reductions(x: Tensor) -> Any:
    return x.sum(), x.sum(0), x.max(1), x.min(2), x.mean((0, 2)), x.argmax(2), (x > 0).any(1)


@_agrees((9, 70), (70,))
def normalizations(x: Tensor, scale: Tensor) -> Any:
    return nn.softmax(x), nn.softmax(x, axes=[0]), nn.layer_norm(x, scale, scale)


@_agrees((2, 19, 33), (33, 29), (29,))
def matmul(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    constant = random_tensor((33, 21))
    return np.maximum(x @ w + bias, 0), x @ constant, x[0, 0] @ w


@_agrees((1, 5, 9, 11))
def convolution(x: Tensor) -> Any:
    y = nn.conv(x, random_tensor((6, 5, 3, 3)), pads=[1] * 4)
    return nn.max_pool(y, kernel=[2, 2], strides=[2, 2])


@_agrees((1, 4, 9, 16), (1, 2, 21, 16), (1, 2, 21, 16))
def attention(q: Tensor, k: Tensor, v: Tensor) -> Any:
    return nn.attention(q, k, v, scale=0.25, causal=True)


@_agrees((6, 11), np.array([4, -1, 0], np.int64))
def indexing(x: Tensor, rows: Tensor) -> Any:
    return x[rows], nn.scatter_nd(x, rows[:, None], x[:3] * 2), np.sort(x), x[x > 0]


@_agrees((23, 10))
def recurrences(x: Tensor) -> Any:
    return x.cumsum(0), x.cumsum(1), kernel.scan(x.shape, lambda h, t, c: h / 2 + x[t, c])


@_agrees((5, 3))
def control_flow(x: Tensor) -> Any:
    final, rows = nn.scan(lambda h, row: (np.tanh(h + row), h * 2), x[0], x)
    more, less = lect.trace_region(lambda: x + 1), lect.trace_region(lambda: x - 1)
    return final, rows, *nn.if_(x.sum() > 0, then=more, otherwise=less)


def _compile(
    target: str,
    ctx: IrContext,
    function: Callable[..., Any],
    *shapes: Sequence[Any],
    **options: Any,
) -> lect.Executable:
    types = [ctx.foundation.tensor_type(shape, np.float32) for shape in shapes]
    return lect.compile(lect.trace(function, *types, ctx=ctx), target, **options)


def _must_fail(call: Callable[[], Any], what: str) -> None:
    try:
        call()
    except lect.LectError:
        return
    raise CheckError(f"{what} is not an error")


@_check
def free_sizes(target: str, ctx: IrContext) -> None:
    def function(x: Any) -> Any:
        return x[:, ::2].sum(1) + (x @ x.T).sum(0)

    executable = _compile(target, ctx, function, ["m", "n"])
    for shape in (3, 17), (18, 1), (0, 4), (2, 0):
        x = random_tensor(shape)
        assert_close(executable(x), function(x.astype(np.float64)), rtol=1e-5, atol=1e-5)


@_check
def errors(target: str, ctx: IrContext) -> None:
    executable = _compile(target, ctx, lambda x, i: x[i.astype(np.int64)] + x[2], ["n"], [1])
    x = _floats([1, 2, 3])
    _must_fail(functools.partial(executable, x, _floats([3])), "an index out of range")
    _must_fail(functools.partial(executable, x[:2], _floats([0])), "a size that is too small")
    _must_fail(functools.partial(executable, x, _floats([0, 0])), "a wrong shape")
    assert_close(executable(x, _floats([1])), _floats([5]))


@_check
def outputs_are_new_arrays(target: str, ctx: IrContext) -> None:
    def function(x: Tensor) -> Any:
        return x, (y := x + 1), y, lect.constant(_floats([7]))

    executable, x = _compile(target, ctx, function, [1]), _floats([1])
    for _ in range(2):
        for output, expected in zip(executable(x), [1, 2, 2, 7], strict=True):
            assert_close(output, _floats([expected]))
            output[...] = 0


@_check
def sessions(target: str, ctx: IrContext) -> None:
    def step(past: Tensor, x: Tensor) -> dict[str, Tensor]:
        return {"present": (present := np.concatenate([past, x])), "total": present.sum(0)}

    session = _compile(target, ctx, step, ["n", 3], [1, 3], state={"past": "present"}).session()
    rows = random_tensor((20, 3))
    totals = [session.run({"x": row[None]})["total"] for row in rows]
    assert_close(np.stack(totals), rows.astype(np.float64).cumsum(0), atol=1e-5)


@_check
def concurrent_calls(target: str, ctx: IrContext) -> None:
    executable = _compile(target, ctx, lambda x: (x + 1) @ (x + 1).T, [48, 48])
    inputs = [np.full((48, 48), n, np.float32) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(executable, inputs), strict=True):
            assert_close(result, (x + 1) ** 2 * 48)
