"""Stands in for `kx.intrinsic`, so that the loops for any processor run on this one."""

import numpy as np

from lect_kernel import experimental as kx


def emulated(name, *operands, dtype=None, lanes=1):
    """What the manuals say that each instruction does, with the operands' bits alone."""
    if "vzeroall" in name:
        return None
    if "vcvt" in name:
        return operands[0].view(np.float16).astype(np.float32)
    *sums, a, b = operands
    is_mixed = "vpdpbusd" in name or "ub" in name
    signed = np.int8 if is_mixed or "sdot" in name else np.int16
    a, b = a.view(np.uint8 if is_mixed else signed), b.view(signed)
    products, depth = a.astype(np.int32) * b.astype(np.int32), a.lanes // lanes
    total = sum([*sums, *(kx.shuffle([products], range(k, a.lanes, depth)) for k in range(depth))])
    return np.clip(total, -32768, 32767).astype(dtype) if dtype is np.int16 else total
