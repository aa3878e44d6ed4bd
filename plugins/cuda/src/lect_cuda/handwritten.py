"""Kernels that a plugin gives as CUDA C."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import lect
from lect import LectError, Size, Tensor
from lect_kernel import experimental as kx

ROUTINE = "cuda_c"


def launch(
    source: str,
    name: str,
    *operands: Tensor,
    results: lect.ShapedType | Sequence[lect.ShapedType],
    grid: Size | Sequence[Size],
    block: int | Sequence[int],
    sizes: Sequence[Size] = (),
) -> Any:
    """In a traced `lect.Kernel`, what the `extern "C" __global__` function `name` writes.

    Its parameters are a pointer for each operand and each result, which are row-major and aligned
    to 16 bytes, and then a `long long` for each of `sizes`. Nothing checks what it does. An empty
    grid runs nothing.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name not in source:
        raise LectError(f"the source has no function {name!r}")
    types = [results] if isinstance(results, lect.ShapedType) else list(results)
    arguments = [*_three("grid", grid), *_three("block", block), *sizes]
    tensors = kx.call(ROUTINE, operands, types, arguments, [name, source])
    return tensors[0] if isinstance(results, lect.ShapedType) else tuple(tensors)


def _three(what: str, given: Size | Sequence[Size]) -> list[Size]:
    extents = list(given) if isinstance(given, Sequence) else [given]
    if not 1 <= len(extents) <= 3:
        raise LectError(f"a {what} has one to three extents, not {len(extents)}")
    return [*extents, 1, 1][:3]
