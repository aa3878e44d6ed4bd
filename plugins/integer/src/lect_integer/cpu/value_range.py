"""`integer.value_range` in one pass, on all threads, and with integer comparisons.

A maximum of floats that heeds NaN and the sign of zero takes five instructions on x86. But read as
signed bits the largest positive float is the largest, and read as unsigned the lowest negative one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor, sizes
from lect_builtin import Float32Type
from lect_integer.ops import quantization
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div

_TASK_ELEMENTS = 8192


@lect.traced
def value_range(x: Tensor, *, context: kx.LoweringContext) -> Any:
    *outer, length = x.shape or [1]
    rows = sizes.product(outer)
    matrix, task_rows = (
        x.reshape(rows, length),
        ceil_div(_TASK_ELEMENTS, max(kx.typical(length), 1)),
    )
    count, lanes = ceil_div(rows, task_rows), context.machine.vector_bytes  # Four registers.

    def task(negative: kx.Memory, positive: kx.Memory, part: Scalar) -> None:
        lowest, highest = kx.Variable(0, np.uint32, lanes), kx.Variable(0, np.int32, lanes)
        for row in kx.loop(kx.minimum(rows - part * task_rows, task_rows)):
            for i, mask in kx.vectors(length, lanes):
                value = kx.memory(matrix).read([part * task_rows + row, i], mask)
                for most in (lowest, highest):
                    most.value = kx.maximum(most.value, value.view(most.value.dtype))
        negative[part], positive[part] = (kx.fold("max", v.value) for v in (lowest, highest))

    types = [x.ir_context.foundation.tensor_type([count], t) for t in (np.uint32, np.int32)]
    parts = kx.launch(task, *types, tasks=[count], work=x.size * 4 // lanes)
    low, high = (nn.bitcast(np.maximum(nn.reduce_max(p), 0), to=np.float32) for p in parts)
    # Without a negative element `low` is positive, and either one may be the only NaN.
    return np.minimum(np.minimum(low, high), 0), np.maximum(high, low)


KERNELS = [
    lect.Kernel(
        quantization.value_range,
        value_range,
        when=lambda op: isinstance(op.results[0].type.element_type, Float32Type),
    )
]
