"""Records, the elements of a structured dtype. Kernels see a tensor of them as its bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import ElementType, LectError, Tensor
from lect_kernel.language import ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.functions import Array
from lect_kernel.language.indices import own_indices
from lect_kernel.language.ops import KernelDialect


@KernelDialect.op(traits=[lect.Pure, ops.Unchecked])
def alias_bytes(records: Tensor) -> lect.ShapedType:
    """The memory of its operand as u8. Only kernels may read it, as it has no buffer of its own."""
    if records.element_type.kind != "V":
        raise LectError(f"takes records, not {records.element_type}")
    shape = [*records.shape, records.itemsize]
    return records.ir_context.foundation.tensor_type(shape, np.uint8)


@KernelDialect.op(traits=[lect.LowLevel])
def as_bytes(records: Tensor) -> Tensor:
    """The `[..., itemsize]` bytes of a tensor of records. It is a view, and so costs nothing."""
    alias = alias_bytes(records)
    with Emitter(records.ir_context) as emitter:
        element, indices = alias.element_type, own_indices(alias.shape)
        source = [emitter.capture(alias)]
        emitter.give(emitter.pure(ops.load, source, element, indices=indices, checked=True))
    formula = lect.Region([emitter.block])
    view: Tensor = ops.compute(alias, shape=alias.shape, element=element, formula=formula)
    return view


@KernelDialect.op(traits=[lect.Pure, lect.LowLevel])
def from_bytes(data: Tensor, *, element: ElementType) -> lect.ShapedType:
    """The reverse of `as_bytes`. It runs on the host, unless only kernels read the records."""
    if element.kind != "V" or data.dtype != np.uint8 or data.shape[-1:] != (element.bits // 8,):
        raise LectError(f"{data.type} does not hold the bytes of records of {element}")
    result: lect.ShapedType = element.ir_context.foundation.tensor_type(data.shape[:-1], element)
    return result


def _alias_bytes(records: Array) -> Any:
    return np.asarray(records, order="C")[..., None].view(np.uint8)


def _from_bytes(data: Array, *, element: ElementType) -> Any:
    return np.ascontiguousarray(data).view(element.dtype)[..., 0]


KERNELS = [lect.Kernel(alias_bytes, _alias_bytes), lect.Kernel(from_bytes, _from_bytes)]
