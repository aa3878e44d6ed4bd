"""Runs one op through its NumPy kernel, for the reference and for the host steps of a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lect import sizes
from lect.arrays.conversion import Array, check_unmasked, learn_symbols
from lect.arrays.float_mode import in_default_float_mode
from lect.callbacks import raised
from lect.errors import LectError
from lect.execution.kernels import Kernel
from lect.ir.cloning import symbols_in, with_symbols
from lect.ir.operation import Operation, Region
from lect.ir.type_interfaces import ElementType, ShapedType


@dataclass(frozen=True)
class HostRegion:
    """A region as a NumPy kernel gets it. Called on its arguments, it gives a tuple of results.

    A kernel that reads `region` itself finds the values of its sizes in `symbols`.
    """

    region: Region
    symbols: Mapping[str, int]
    run: Callable[[Sequence[Any]], Sequence[Any]]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        return tuple(self.run(arguments))


@in_default_float_mode
def run_on_host(
    op: Operation,
    kernel: Kernel,
    operands: Sequence[Any],
    symbols: dict[str, int],
    regions: Sequence[HostRegion] = (),
) -> list[Any]:
    """Gives the op's results, checked against their types, and adds the sizes that it defines."""
    definition = op.definition
    assert definition is not None
    keywords = {
        name: with_symbols(value, symbols) if symbols_in(value) else value
        for name, value in definition.keywords(op).items()
    }
    keywords.update(definition.signature.named_regions(regions))
    arguments = definition.arguments(op, [_read_only(operand) for operand in operands])
    try:
        with np.errstate(all="ignore"):
            returned = kernel.call(*arguments, **keywords)
        check_unmasked(returned, "the result of its kernel")
    except Exception as error:
        if isinstance(error, LectError) and error.location:
            raise
        if isinstance(error, MemoryError):
            raise op.error(f"there is not enough memory. {error}".strip(), LectError) from error
        failure = error if isinstance(error, LectError) else raised("its kernel", error)
        raise op.error(failure.message, LectError, failure.notes) from error
    results = list(returned) if definition.signature.many_results else [returned][: len(op.results)]
    if len(results) != len(op.results):
        raise op.error(f"the kernel {kernel} gave {len(results)} results", LectError)
    for at, result in enumerate(op.results):
        if isinstance(result.type, ShapedType):
            array = results[at] = np.asarray(results[at])
            learn_symbols(result.type, array.shape, symbols)
            shape = tuple(sizes.substitute(size, symbols) for size in result.type.shape)
            if (array.dtype, array.shape) != (result.type.element_type.dtype, shape):
                raise op.error(
                    f"the kernel {kernel} gave {array.dtype}{list(array.shape)} where "
                    f"{result.type.element_type.dtype}{list(shape)} was expected",
                    LectError,
                )
            if is_held_in_carrier(element := result.type.element_type):
                results[at] = _rounded(array, element)
    return results


def is_held_in_carrier(element: ElementType) -> bool:
    """Whether its arrays are of a roomier type, in which NumPy neither wraps nor rounds to it."""
    return element.bits < element.carrier.bits and element.dtype == element.carrier.dtype


@np.errstate(all="ignore")
def _rounded(array: Array, element: ElementType) -> Array:
    return np.asarray(element.decode(np.asarray(element.encode(array)))).astype(element.dtype)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value = value.view()
        value.flags.writeable = False
    return value
