"""The pass `quantize-weights`, which rounds a program's constant matrices to a few bits."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError
from lect_integer.matrices import Matrix, find_matrices
from lect_integer.ops.quantization import dequantize
from lect_integer.types import IntegerType, Signedness

Array: TypeAlias = np.ndarray[Any, Any]

log = logging.getLogger("lect.integer")

_CHUNK_VALUES = 1 << 20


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
    skipped: tuple[str, ...] = ()
    """A line for each matrix that does not fit the format."""

    @property
    def bytes_before(self) -> int:
        return sum(layer.bytes_before for layer in self.layers)

    @property
    def bytes_after(self) -> int:
        return sum(layer.bytes_after for layer in self.layers)

    def __str__(self) -> str:
        if not self.layers:
            return "\n".join([*self.skipped, "quantize-weights found no matrix to shrink"])
        lines = [f"{'shape':>12}{'bytes before':>14}{'after':>14}{'error':>8}  layer"]
        for layer in self.layers:
            shape, sizes = "x".join(map(str, layer.shape)), (layer.bytes_before, layer.bytes_after)
            name = layer.name if layer.name.isprintable() else repr(layer.name)
            lines.append(f"{shape:>12}{sizes[0]:>14,}{sizes[1]:>14,}{layer.error:>8.2%}  {name}")
        lines += self.skipped
        before, after = self.bytes_before, self.bytes_after
        lines.append(
            f"saved {before - after:,} bytes: the weights are {before / after:.2f}x smaller"
        )
        return "\n".join(lines)


class QuantizeWeights(lect.Pass):
    """Stores the constant right operands of matmuls in `bits` bits, with a scale a `group`.

    With a `format`, a block type or its name such as `gguf.q4_0`, it stores them and the embedding
    tables in that. After a run, `report` says what changed. The logger `lect.integer` gets it too,
    at info level.
    """

    bits: int = 8
    group: int = 32
    format: str | nn.BlockType | type[nn.BlockType] | None = None

    def __post_init__(self) -> None:
        if not 2 <= self.bits <= 8:
            raise LectError(f"quantize-weights takes 2 to 8 bits, not {self.bits}")
        if self.group < 1:
            raise LectError(f"a group has at least one element, not {self.group}")
        if self.format is not None and (self.bits, self.group) != (8, 32):
            raise LectError("quantize-weights takes a format, or bits and a group, but not both")
        self.report = Report()

    def run(self, program: lect.Program, target: str | None) -> bool:
        format = None if self.format is None else _block_type(self.format, program.ir_context)
        matrices = find_matrices(program, tables=format is not None)
        layers, skipped = [], []
        for matrix in matrices:
            if format is None:
                layer = self._to_levels(matrix)
            elif (depth := matrix.value.type.shape[matrix.axis]) % format.size:
                reason = f"{depth} is not a multiple of {format.size}"
                skipped.append(f"skipped {str(matrix.user.location)!r}: {reason}")
                continue
            else:
                layer = _to_blocks(matrix, format)
            layers += [layer] if layer else []
        self.report = Report(tuple(layers), tuple(skipped))
        log.info("%s", self.report)
        return bool(layers)

    def _to_levels(self, found: Matrix) -> Layer | None:
        matrix, axis, real = found.value.constant, found.axis, found.value.type.element_type
        groups = -(-matrix.shape[axis] // self.group) * matrix.shape[1 - axis]
        after = (
            sum(-(-n * self.bits // 8) for n in (matrix.size, groups)) + groups * matrix.itemsize
        )
        if after >= matrix.nbytes:
            return None
        down = np.moveaxis(matrix, axis, 0)
        with np.errstate(all="ignore"):
            *parts, error = _rounded(down, self.bits, min(self.group, len(down)))
        narrow = IntegerType.get(real.ir_context, self.bits, Signedness.UNSIGNED)
        element = narrow if self.bits < 8 else np.uint8  # Which every file format has.

        def decoded() -> lect.Tensor:
            operands = [
                lect.constant(np.moveaxis(part, 0, axis), type)
                for part, type in zip(parts, (element, real, element), strict=True)
            ]
            return dequantize(*operands, axis=axis, group=self.group)

        return _replace(found, decoded, after, error)


def _block_type(format: Any, ctx: lect.IrContext) -> nn.BlockType:
    if isinstance(format, str):
        known = {
            f"{dialect.name}.{name}": declared
            for dialect in ctx.dialect_classes()
            for name, declared in dialect.types.items()
            if issubclass(declared, nn.BlockType)
        }
        if (name := format.removeprefix("!")) not in known:
            raise ctx.plugins.unknown("block format", name, known)
        format = known[name]
    if isinstance(format, type) and issubclass(format, nn.BlockType):
        format = format.get(ctx)
    if not isinstance(format, nn.BlockType):
        raise LectError(f"a format is a block type or the name of one, not {format!r:.60}")
    if not format.can_encode:
        raise LectError(f"quantize-weights cannot write {format}, which has no `encode`")
    return format


def _to_blocks(found: Matrix, format: nn.BlockType) -> Layer | None:
    rows = np.moveaxis(found.value.constant, found.axis, 1)
    if rows.size // format.size * format.layout.itemsize >= rows.nbytes:
        return None
    if not np.isfinite(rows).all():
        return None
    blocks, change, whole = format.quantize(rows), 0.0, 0.0
    for start in range(0, len(rows), step := -(-_CHUNK_VALUES // rows.shape[1])):
        part = rows[start : start + step].astype(np.float64)
        change += np.square(format.dequantize(blocks[start : start + step]) - part).sum()
        whole += np.square(part).sum()

    def decoded() -> lect.Tensor:
        values = nn.decode_blocks(lect.constant(blocks, format))
        return (values if found.axis else values.T).astype(found.value.type.element_type)

    return _replace(found, decoded, blocks.nbytes, float(np.sqrt(change / (whole or 1))))


def _replace(
    found: Matrix, decoded: Callable[[], lect.Tensor], after: int, error: float
) -> Layer | None:
    """Replaces the constant for all its users, so that no copy in floats is left."""
    matrix, constant = found.value.constant, found.value.op
    if constant is None or not np.isfinite(error):  # No scale reaches an infinity or a NaN.
        return None
    with lect.Builder.at(constant):
        constant.replace_with([decoded().value])
    return Layer(str(found.user.location), matrix.shape, matrix.nbytes, after, error)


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
