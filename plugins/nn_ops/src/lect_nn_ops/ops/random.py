"""Random numbers: new ones in each run, or with a `seed` always the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import lect
from lect import Size
from lect_nn_ops.dialect import NnDialect


@NnDialect.op
def random_uniform(*, shape: Sequence[Size], seed: int | None = None) -> lect.ShapedType:
    """Draws of f32 from 0 up to but without 1."""
    result: lect.ShapedType = lect.Builder.current().ir_context.foundation.tensor_type(
        shape, np.float32
    )
    return result


@NnDialect.op
def random_normal(*, shape: Sequence[Size], seed: int | None = None) -> lect.ShapedType:
    """Draws of f32 with mean 0 and variance 1."""
    result: lect.ShapedType = lect.Builder.current().ir_context.foundation.tensor_type(
        shape, np.float32
    )
    return result
