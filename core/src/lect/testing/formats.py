"""`check_format`: the whole test of a block format, in one line."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from lect.arrays.conversion import Array
from lect.compilation.compiler import compile
from lect.errors import LectError
from lect.execution.reference import ReferenceTarget
from lect.ir.context import IrContext, context_or_default
from lect.ir.type_interfaces import ElementType
from lect.program import Program, parse
from lect.testing.comparison import CheckError, assert_close
from lect.testing.targets import available_targets, compile_for_check
from lect.tracing.tensor import constant
from lect.tracing.trace import trace

# Off the widths of vectors and tiles. One row of activations and many take different kernels.
_ROWS, _BATCHES = 83, (1, 3, 37)


def check_format(
    format: Any,
    *,
    reference: Callable[[Array], Any] | None = None,
    max_error: float = 0.9,
    target: str | None = None,
    seed: int = 0,
    ctx: IrContext | None = None,
) -> None:
    """Checks a block type, or its class: its constants, and each target against the reference.

    Random bytes are decoded, looked up as an embedding and multiplied as a matrix. `reference` is
    an independent decoder, from `[N, B]` blocks to their values. If the format has an `encode`,
    that must take zeros, and change normal values by at most `max_error` of their norm.
    """
    __tracebackhide__ = True
    if isinstance(format, type) and issubclass(format, ElementType):
        format = format.get(context_or_default(ctx))
    if not isinstance(format, ElementType) or not hasattr(format, "dequantize"):
        raise LectError(f"check_format takes a block type, not {format!r:.60}")
    checker = _Checker(format, target, np.random.default_rng(seed))
    blocks = checker.random_blocks()
    if reference:
        with np.errstate(all="ignore"):
            expected = np.asarray(reference(blocks), np.float32).reshape(_ROWS, -1)
        checker.compare_values(checker.decode(blocks), expected, "decode against the reference")
    checker.check_copies(blocks)
    checker.check_decoding(blocks)
    if checker.format.can_encode:
        checker.check_encoding(max_error)
    checker.check_products(blocks)


class _Checker:
    def __init__(self, format: Any, target: str | None, random: np.random.Generator) -> None:
        self.format, self._random, self._ctx = format, random, format.ir_context
        self.decode: Callable[[Any], Any] = format.dequantize
        self._targets = [target] if target else available_targets(self._ctx)
        self._count = max(3, -(-256 // format.size))

    def random_blocks(self) -> Array:
        shape = _ROWS, self._count * self.format.dtype.itemsize
        data = self._random.integers(256, size=shape, dtype=np.uint8)
        data[0], data[1] = 0, 255
        blocks: Array = data.view(self.format.dtype)
        return blocks

    def compare_values(self, actual: Array, expected: Array, what: str) -> None:
        """To the last digits of the largest value of each block, as a product may be fused."""
        __tracebackhide__ = True
        if actual.shape == expected.shape:
            scale = _peaks(expected, self.format.size)
            actual, expected = actual / scale, expected / scale
        assert_close(actual, expected, rtol=0, atol=1e-6, name=f"{self.format}: {what}")

    def check_copies(self, blocks: Array) -> None:
        __tracebackhide__ = True
        program = trace(lambda: constant(blocks, self.format), ctx=self._ctx)
        copies = {"text": parse(program.to_text(weights=True), ctx=self._ctx)}
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # Of a local class.
            copies["pickle"] = pickle.loads(pickle.dumps(program))
        for name, copy in copies.items():
            if compile(copy, ReferenceTarget.name)().tobytes() != blocks.tobytes():
                raise CheckError(f"{self.format}: a constant changes on the way through its {name}")

    def check_decoding(self, blocks: Array) -> None:
        __tracebackhide__ = True
        values, rows = self.decode(blocks), np.array([_ROWS - 1, 0, 5, 5, 1])
        as_input = self._ctx.foundation.tensor_type(["rows", self._count], self.format)
        decoding = trace(self.decode, as_input, ctx=self._ctx)
        lookup = self._with_weights(blocks, lambda weights, rows: weights[rows], rows)
        for target in self._targets:
            actual = compile_for_check(decoding, target)(blocks)
            self.compare_values(actual, values, f"decoding on {target}")
            actual = compile_for_check(lookup, target)(rows)
            self.compare_values(actual, values[rows], f"a look-up on {target}")

    def check_encoding(self, max_error: float) -> None:
        __tracebackhide__ = True
        weights = self._random.standard_normal((_ROWS, self._count * self.format.size), np.float32)
        weights[0] = 0
        values = self.decode(self.format.quantize(weights))
        if not np.isfinite(values).all():
            what = "normal values" if np.isfinite(values[0]).all() else "a block of zeros"
            raise CheckError(f"{self.format}: encode turns {what} into NaN or infinities")
        if not (error := np.linalg.norm(values - weights) / np.linalg.norm(weights)) <= max_error:
            message = f"changes normal values by {error:.3g} of their norm, more than {max_error}"
            raise CheckError(f"{self.format}: encode and then decode {message}")

    def check_products(self, blocks: Array) -> None:
        """On the blocks whose values are far from overflow and underflow."""
        __tracebackhide__ = True
        peaks = _peaks(np.nan_to_num(self.decode(blocks), nan=np.inf), self.format.size)
        is_tame = np.abs(np.log2(peaks[:, :: self.format.size])) < 60
        if not is_tame.any():
            raise CheckError(f"{self.format}: no block of random bytes has finite values")
        blocks = self._random.choice(blocks[is_tame], blocks.shape)
        values = self.decode(blocks).astype(np.float64)
        depth = values.shape[1]
        activations = self._ctx.foundation.tensor_type(["batch", depth], np.float32)
        program = self._with_weights(blocks, lambda weights, x: x @ weights.T, activations)
        for target in self._targets:
            executable = compile_for_check(program, target)
            for batch in _BATCHES:
                x = self._random.standard_normal((batch, depth), np.float32)
                bound = np.abs(x) @ _peaks(values, self.format.size).T
                name = f"{self.format}: a matmul of {batch} rows on {target}"
                assert_close(executable(x) / bound, x @ values.T / bound, atol=1e-6, name=name)

    def _with_weights(self, blocks: Array, function: Callable[..., Any], example: Any) -> Program:
        def traced(x: Any) -> Any:
            return function(self.decode(constant(blocks, self.format)), x)

        return trace(traced, example, ctx=self._ctx)


def _peaks(values: Array, size: int) -> Array:
    """For each value, the largest finite magnitude in its block, or else 1."""
    magnitudes = np.abs(values.reshape(len(values), -1, size), dtype=np.float64)
    peaks = magnitudes.max(-1, initial=0, where=np.isfinite(magnitudes))
    return np.repeat(np.where(peaks > 0, peaks, 1), size, -1)
