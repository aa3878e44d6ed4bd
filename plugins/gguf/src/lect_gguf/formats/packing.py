"""How GGUF lays codes out in bytes, and the rounding that the encoders share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

import lect_nn_ops as nn
from lect_kernel import Scalar

Array: TypeAlias = np.ndarray[Any, Any]


def code(data: Any, i: Scalar, bits: int, run: int) -> Scalar:
    """Code `i` of a field. Each `run` bytes hold `run` codes in their lowest bits, the next `run`
    codes in the bits above those, and so on."""
    planes = 8 // bits
    byte: Scalar = data[i // (run * planes) * run + i % run]
    return byte >> (i // run % planes * bits) & (1 << bits) - 1


def packed(codes: Array, bits: int, run: int) -> Array:
    """The field from which `code` reads the lowest `bits` bits of each of `codes`."""
    planes = (codes.astype(np.uint8) & (1 << bits) - 1).reshape(-1, 8 // bits, run)
    shifted = planes << np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    data: Array = shifted.sum(1, dtype=np.uint8)
    return data.reshape(*codes.shape[:-1], codes.shape[-1] * bits // 8)


def f32(value: Scalar) -> Scalar:
    return value.astype(np.float32)


def blocks(format: nn.BlockType, values: Array, **fields: Array) -> Array:
    """The blocks of `values`, with these fields."""
    result = np.empty(values.shape[:-1], format.layout)
    for name, field in fields.items():
        result[name] = field.reshape(result[name].shape)
    return result


def grouped(values: Array, size: int) -> Array:
    return values.reshape(*values.shape[:-1], values.shape[-1] // size, size)


def extreme(values: Array) -> Array:
    """The value of the largest magnitude, with its sign. Like each scale, it keeps its axis."""
    return np.take_along_axis(values, np.abs(values).argmax(-1, keepdims=True), -1)


def ratio(values: Array, scale: Array) -> Array:
    """`values / scale`, or 0 where the scale is 0."""
    return values / np.where(scale == 0, np.inf, scale).astype(np.float32)


def steps(values: Array, scale: Array, low: int, high: int) -> Array:
    """The multiples of `scale`, from `low` to `high`, that are nearest to `values`."""
    multiples: Array = np.rint(ratio(values, scale)).clip(low, high)
    return multiples.astype(np.int16)


def nearest(values: Array, table: Array) -> Array:
    """The indices of the entries of `table` that are nearest to `values`."""
    levels, indices = np.unique(table, return_index=True)
    codes: Array = indices.astype(np.uint8)[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
    return codes
