"""The pass `quantize-weights`, which rounds the constant matrices of products to a few bits."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Operation, Value
from lect_integer.ops.quantization import dequantize
from lect_integer.types import IntegerType, Signedness

Array: TypeAlias = np.ndarray[Any, Any]

log = logging.getLogger("lect.integer")


@dataclass(frozen=True)
class Layer:
    """One matrix that was quantised. `error` is the norm of the change over that of the matrix."""

    name: str
    shape: tuple[int, ...]
    bytes_before: int
    bytes_after: int
    error: float


@dataclass(frozen=True)
class Report:
    """What `quantize-weights` did. It prints as a table."""

    layers: tuple[Layer, ...] = ()

    @property
    def bytes_before(self) -> int:
        return sum(layer.bytes_before for layer in self.layers)

    @property
    def bytes_after(self) -> int:
        return sum(layer.bytes_after for layer in self.layers)

    def __str__(self) -> str:
        if not self.layers:
            return "quantize-weights found no matrix to shrink"
        lines = [f"{'shape':>12}{'bytes before':>14}{'after':>14}{'error':>8}  layer"]
        for layer in self.layers:
            shape, sizes = "x".join(map(str, layer.shape)), (layer.bytes_before, layer.bytes_after)
            name = layer.name if layer.name.isprintable() else repr(layer.name)
            lines.append(f"{shape:>12}{sizes[0]:>14,}{sizes[1]:>14,}{layer.error:>8.2%}  {name}")
        before, after = self.bytes_before, self.bytes_after
        lines.append(
            f"saved {before - after:,} bytes: the weights are {before / after:.2f}x smaller"
        )
        return "\n".join(lines)


class QuantizeWeights(lect.Pass):
    """Stores the constant right operands of matmuls in `bits` bits, with a scale a `group`.

    After a run, `report` says what changed. The logger `lect.integer` gets it too, at info level.
    """

    bits: int = 8
    group: int = 32

    def __post_init__(self) -> None:
        if not 2 <= self.bits <= 8:
            raise LectError(f"quantize-weights takes 2 to 8 bits, not {self.bits}")
        if self.group < 1:
            raise LectError(f"a group has at least one element, not {self.group}")
        self.report = Report()

    def run(self, program: lect.Program, target: str | None) -> bool:
        layers = []
        for product in [op for op in program.walk() if op.definition is nn.matmul]:
            if (found := _weights_of(product)) and (layer := self._quantize(product, *found)):
                layers.append(layer)
        self.report = Report(tuple(layers))
        log.info("%s", self.report)
        return bool(layers)

    def _quantize(self, product: Operation, weights: Value[Any], axis: int) -> Layer | None:
        """Replaces the constant for all its users, so that no copy in floats is left."""
        matrix, real, constant = weights.constant, weights.type.element_type, weights.op
        groups = -(-matrix.shape[axis] // self.group) * matrix.shape[1 - axis]
        after = (
            sum(-(-n * self.bits // 8) for n in (matrix.size, groups)) + groups * matrix.itemsize
        )
        if after >= matrix.nbytes or constant is None:
            return None
        down = np.moveaxis(matrix, axis, 0)
        with np.errstate(all="ignore"):
            *parts, error = _rounded(down, self.bits, min(self.group, len(down)))
        if not np.isfinite(error):  # No scale reaches an infinity or a NaN.
            return None
        narrow = IntegerType.get(product.ir_context, self.bits, Signedness.UNSIGNED)
        element = narrow if self.bits < 8 else np.uint8  # Which every file format has.
        with lect.Builder.at(constant):
            operands = [
                lect.constant(np.moveaxis(part, 0, axis), type)
                for part, type in zip(parts, (element, real, element), strict=True)
            ]
            constant.replace_with([dequantize(*operands, axis=axis, group=self.group).value])
        return Layer(str(product.location), matrix.shape, matrix.nbytes, after, error)


def _weights_of(product: Operation) -> tuple[Value[Any], int] | None:
    """The constant matrix of floats that a product sums over, and the axis along which."""
    weights, axis = product.operands[1], 0
    if len(weights.type.shape) != 2 or weights.type.element_type.kind != "f":
        return None
    if (op := weights.op) and op.definition is nn.transpose:
        weights, axis = op.operands[0], op.attribute("axes")[0] % 2
    return None if weights.constant is None else (weights, axis)


def _rounded(matrix: Array, bits: int, group: int) -> tuple[Array, Array, Array, float]:
    """The levels, scales, zero points and error of a matrix, in groups down its columns.

    The levels of a group span its values and zero, which thus stays exact.
    """
    (depth, columns), top = matrix.shape, (1 << bits) - 1
    values = np.pad(matrix.astype(np.float64), [(0, -depth % group), (0, 0)])
    values = values.reshape(-1, group, columns)
    low = values.min(1, keepdims=True, initial=0)
    scale = ((values.max(1, keepdims=True, initial=0) - low) / top).astype(matrix.dtype)
    step = np.where(scale == 0, 1, scale.astype(np.float64))
    zero = np.clip(np.rint(-low / step), 0, top)
    levels = np.clip(np.rint(values / step) + zero, 0, top)
    restored = ((levels - zero) * step).astype(matrix.dtype).astype(np.float64)
    error = np.linalg.norm(restored - values) / (np.linalg.norm(values) or 1)
    levels = levels.reshape(-1, columns)[:depth]
    return levels.astype(np.uint8), scale[:, 0], zero[:, 0].astype(np.uint8), float(error)
