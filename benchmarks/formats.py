"""Weight formats at 4096x4096, on one thread: an outsider's and GGUF's beside int4 and f32."""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, race

import lect
import lect_gguf as gguf
import lect_integer as integer
import lect_nn_ops as nn

SIDE, GROUP, DISTINCT_ROWS = 4096, 32, 64
CTX, RANDOM = lect.IrContext.instance(), np.random.default_rng(0)
NF4 = runpy.run_path(str(Path(__file__).parents[1] / "examples/lect-nf4/src/lect_nf4/__init__.py"))
FOUR_BITS = {
    "NF4, from outside": NF4["Nf4"],
    **{n: getattr(gguf, n) for n in ("Q4_0", "Q4_1", "Q4_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4")},
}
BOOK = RANDOM.standard_normal((256, 2), np.float32)
PAIRS = "a codebook of 256 pairs"

Weights = tuple[Callable[[], Any], np.ndarray]
"""What traces a matrix, and the values of its first rows, which the others repeat."""


class Codebooks(lect.Dialect):
    name = "codebooks"


@Codebooks.type
class Pairs(nn.BlockType):
    """Each byte stands for two weights, so no weight has a code of its own."""

    size = 32
    layout = np.dtype([("scale", "<f2"), ("codes", "u1", 16)])

    def decode(self, block: Any, i: Any) -> Any:
        return block["scale"].astype(np.float32) * BOOK[block["codes"][i // 2], i % 2]

    def encode(self, values: np.ndarray) -> np.ndarray:
        blocks = np.empty(values.shape[:-1], self.layout)
        blocks["scale"] = scale = values.std(-1)
        pairs = (values / scale[..., None]).reshape(*scale.shape, 16, 2)
        blocks["codes"] = (np.square(BOOK).sum(1) - 2 * pairs @ BOOK.T).argmin(-1)
        return blocks


def repeated(rows: np.ndarray) -> np.ndarray:
    return np.tile(rows, (SIDE // DISTINCT_ROWS, 1))


def in_blocks(declared: type[nn.BlockType], values: np.ndarray) -> Weights:
    format = declared.get(CTX)
    blocks = format.quantize(values)
    return (
        lambda: nn.decode_blocks(lect.constant(repeated(blocks), format)),
        format.dequantize(blocks),
    )


def in_int4() -> Weights:
    uint4 = integer.IntegerType.get(CTX, 4, integer.Signedness.UNSIGNED)
    q, zeros = (RANDOM.integers(16, size=(DISTINCT_ROWS, n)) for n in (SIDE, SIDE // GROUP))
    scales = RANDOM.uniform(0.5, 1, zeros.shape).astype(np.float32)

    def matrix() -> Any:
        levels, zero = (lect.constant(repeated(x.astype(np.uint8)), uint4) for x in (q, zeros))
        return integer.dequantize(levels, repeated(scales), zero, axis=1, group=GROUP)

    return matrix, (q - zeros.repeat(GROUP, 1)) * scales.repeat(GROUP, 1)


def compiled(weights: Weights, precision: str = "full") -> lect.Executable:
    """One executable for any number of rows, as a language model has."""
    matrix, values = weights
    any_rows = CTX.foundation.tensor_type(["rows", SIDE], np.float32)
    program = lect.trace(lambda x: x @ matrix().T, any_rows)
    executable = lect.compile(program, precision=precision, threads=1)
    x = RANDOM.standard_normal((7, SIDE), np.float32)
    expected = x.astype(float) @ values.T
    error = abs(executable(x)[:, -DISTINCT_ROWS:] - expected).max() / abs(expected).max()
    assert error < (2e-2 if precision == "int8" else 1e-5), f"a product is off by {error}"
    return executable


def compare(
    ours: dict[str, lect.Executable], peer: str, theirs: lect.Executable, rows: int
) -> Iterator[Row]:
    x = RANDOM.standard_normal((rows, SIDE), np.float32)
    contestants = {name: functools.partial(run, x) for name, run in {**ours, peer: theirs}.items()}
    times = race(contestants, seconds=0.2 * len(contestants), rounds=5)
    for name in ours:
        yield Row(f"{rows}x{SIDE} by {name}", peer, times[name], times[peer])


def rows() -> Iterator[Row]:
    values = RANDOM.standard_normal((DISTINCT_ROWS, SIDE), np.float32)
    f32, int4 = compiled((lambda: lect.constant(repeated(values)), values)), in_int4()
    weights = {name: in_blocks(format, values) for name, format in FOUR_BITS.items()}
    formats, built_in = {name: compiled(each) for name, each in weights.items()}, compiled(int4)
    for count in 1, 8, 128:
        yield from compare(formats, "lect's int4", built_in, count)
    weights |= {"int4": int4, "Q8_0": in_blocks(gguf.Q8_0, values)}
    others = {"int4": built_in, PAIRS: compiled(in_blocks(Pairs, values))}
    for name in "int4", "NF4, from outside", "Q4_0", "Q4_K", "Q8_0":
        others[f'{name}, precision="int8"'] = compiled(weights[name], "int8")
    for count in 1, 128:
        yield from compare(others, "lect in f32", f32, count)


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
