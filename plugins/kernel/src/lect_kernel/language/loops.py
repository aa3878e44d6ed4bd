"""Loop kernels: explicit loops, vectors and variables, traced from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np

import lect
from lect import Size, sizes
from lect_kernel.language import ops
from lect_kernel.language.bounds import CODE_BITS, LARGEST_INDEX, bounds_check
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.indices import TASK
from lect_kernel.language.memory import Memory
from lect_kernel.language.scalar import Scalar, apply, as_size, index, is_within, promote, scalar


@overload
def launch(
    body: Callable[..., None], result: lect.ShapedType, /, *, tasks: Sequence[Size], work: Size
) -> lect.Tensor: ...
@overload
def launch(
    body: Callable[..., None], *results: lect.ShapedType, tasks: Sequence[Size], work: Size
) -> Any: ...
def launch(
    body: Callable[..., None], *results: lect.ShapedType, tasks: Sequence[Size], work: Size
) -> Any:
    """The tensors that `body(*results, *task)` writes, run in parallel over a grid of `tasks`.

    The body reads other tensors by indexing them, and views of them cost nothing. Where it never
    reads a result, it must give each element one value only, however often: the elementwise ops
    that follow then run inside its writes. `work` is a rough count of cycles on one thread.
    """
    captured, count, region = trace_tasks(body, results, tasks)
    tensors = ops.launch(*captured, tasks=count, work=work, body=region, results=results)
    return tensors[0] if len(results) == 1 else tensors


def trace_tasks(
    body: Callable[..., None], results: Sequence[lect.ShapedType], tasks: Sequence[Size]
) -> tuple[list[lect.Value], Size, lect.Region]:
    """What a loop kernel reads, the number of its tasks, and its body."""
    emitter = Emitter(lect.Builder.current().ir_context)
    emitter.is_source, count = True, sizes.product(tasks)
    with emitter:
        outputs = [Memory(lect.Value(type, emitter.block)) for type in results]
        body(*outputs, *map(index, unflatten(sizes.symbol(TASK, count), tasks)))
    emitter.block.arguments += tuple(output.value for output in outputs)
    return list(emitter.captured), count, lect.Region([emitter.block])


def unflatten(flat: Any, shape: Sequence[Size]) -> list[Any]:
    """The indices of the element at a row-major position, which is a size or an index."""
    # The first long axis takes no remainder, so that the indices add up to `flat` again.
    first = next((axis for axis, extent in enumerate(shape) if extent != 1), len(shape))
    indices = []
    for extent in reversed(shape[first + 1 :]):
        indices.append(flat % extent if extent != 0 else 0)
        flat = flat // extent if extent != 0 else 0
    return [*[0] * first, flat, *reversed(indices)][: len(shape)]


def materialize(tensor: lect.Tensor) -> lect.Tensor:
    """The tensor, laid out in memory. One made from constants alone is prepared once."""
    return ops.materialize(tensor)


def loop(extent: Any) -> Iterator[Scalar]:
    """`for i in loop(n):` is a loop of the kernel. Its body is traced once."""
    emitter, size = Emitter.current(), as_size(extent)
    if size == 1:
        yield index(0)
    elif not sizes.nonnegative(-size):
        symbol = emitter.symbol(size)
        with emitter.region() as region:
            yield index(symbol)
        emitter.emit(ops.for_, (), (), {"symbol": str(symbol), "extent": size}, [region])


def when(condition: Any) -> Iterator[None]:
    """`for _ in when(condition):` runs its body if a scalar holds; it is not traced if none can."""
    test = scalar(condition, np.bool_)
    if test.literal is None:
        value = test.value
        with test.emitter.region() as region:
            yield
        test.emitter.emit(ops.if_, [value], (), None, [region])
    elif test.literal:
        yield


def lanes(count: int) -> Scalar:
    """The index that is 0, 1, 2, ... across a vector: `x[i + lanes(16)]` reads 16 elements."""
    return index(Emitter.current().lane(count) if count > 1 else 0)


def vectors(extent: Any, width: int) -> Iterator[tuple[Scalar, Scalar | None]]:
    """`for i, mask in vectors(n, 16):` covers `n >= 0` indices: whole vectors, then a masked."""
    size = as_size(extent)
    for i in loop(size // width):
        yield i * width + lanes(width), None
    for _ in when(index(size % width) > 0):
        yield size // width * width + lanes(width), first_lanes(size % width, width)


def first_lanes(count: Any, width: int) -> Scalar:
    """The mask of the lanes below `count`, which may be any number."""
    size = as_size(count)
    if sizes.nonnegative(size - width):
        return scalar(True)
    # Comparing 32-bit lanes takes half the registers that indices would.
    limit = scalar(sizes.maximum(sizes.minimum(size, width), 0), np.int32)
    return lanes(width).astype(np.int32) < limit


class Variable:
    """A value that loops can change. It lives in a register, of `lanes` or its first value's."""

    def __init__(self, initial: Any, dtype: Any = None, lanes: int = 1) -> None:
        emitter, first = Emitter.current(), scalar(initial, dtype)
        self._element = first.element
        self._type = emitter.type(first.element, max(lanes, first.lanes))
        self._place = emitter.emit(ops.variable, (), [self._type]).result
        self.value = first

    @property
    def value(self) -> Scalar:
        return Scalar(Emitter.current().emit(ops.get, [self._place], [self._type]).result)

    @value.setter
    def value(self, new: Any) -> None:
        Emitter.current().emit(ops.set_, [self._place, scalar(new, self._element).value])


def shuffle(sources: Sequence[Scalar], picks: Sequence[int]) -> Scalar:
    """The lanes `picks` of the sources, put end to end. One pick gives a scalar."""
    emitter, parts = Emitter.current(), promote(*sources)
    type = emitter.type(parts[0].element, len(picks))
    value = emitter.pure(ops.shuffle, [part.value for part in parts], type, lanes=tuple(picks))
    return Scalar(value, parts[0].element)


def intrinsic(name: str, *operands: Any, dtype: Any = None, lanes: int = 1) -> Any:
    """An instruction of the target, which gives `lanes` of `dtype`, or nothing."""
    emitter = Emitter.current()
    types = [] if dtype is None else [emitter.type(emitter.element(dtype), lanes)]
    op = emitter.emit(ops.intrinsic, [scalar(o).value for o in operands], types, {"name": name})
    return Scalar(op.result) if types else None


def fault(condition: Any, code: int = 1) -> None:
    """Fails the call with "an index is out of range", once this kernel ends, if any lane holds."""
    emit_fault(scalar(condition, np.bool_), None, code=code)


def check_index(position: Any, tensor: lect.Tensor, axis: int) -> Scalar:
    """Whether an index is in range of an axis. If not, the call fails once this kernel ends."""
    inside = is_within(position, tensor.shape[axis])
    check = bounds_check(tensor.type, axis, Emitter.current().location_of(tensor.value))
    emit_fault(~inside, fault_detail(position), check=check)
    return inside


def fault_detail(position: Any) -> Scalar:
    """An index, in its place in the word that reports a fault."""
    wide = scalar(position, np.int64)
    limited = apply("max", apply("min", wide, LARGEST_INDEX), -LARGEST_INDEX)
    return apply("mul", limited, 1 << CODE_BITS)


def emit_fault(
    condition: Scalar, detail: Scalar | None, code: int = 1, check: ops.BoundsCheck | None = None
) -> None:
    if condition.literal is None or condition.literal:
        if detail is not None and detail.lanes > condition.lanes:
            condition = shuffle([condition], [0] * detail.lanes)
        operands = [condition.value] if detail is None else [condition.value, detail.value]
        condition.emitter.emit(ops.fault, operands, (), {"code": code, "check": check})
