"""The `kernel` dialect.

Indices are not values but sizes, held in attributes, so that they can be simplified and proved in
range. Each `sizes.Index` in them is bound by the op that loops over it. A value is a
scalar or a vector of a carrier type; an op on vectors spreads its scalar operands over the lanes.
"""

# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import ElementType, LectError, Region, Size, Tensor, Value
from lect_kernel.language.functions import FUNCTIONS, REDUCTIONS, ScalarFunction


class KernelDialect(lect.Dialect):
    name = "kernel"
    lazy_signatures = True


class Unchecked(lect.LowLevel):
    """Reaches memory without bounds checks, so a program that holds one cannot be compiled."""


@KernelDialect.type
class LanesType(lect.Type):
    """A vector of scalars."""

    count: int
    element: ElementType


@KernelDialect.attribute
class BoundsCheck(lect.Attribute):
    """What an index error says: the index was for `axis` of `operand`, at `line` of the source."""

    operand: str
    axis: int
    extent: Size
    line: str


def unpack(type: lect.Type) -> tuple[ElementType, int]:
    """The element type and the number of lanes of a scalar or vector."""
    if isinstance(type, LanesType):
        return type.element, type.count
    if not isinstance(type, ElementType):
        raise LectError(f"expected a scalar, not {type}")
    return type, 1


# The ops of formulas.


@KernelDialect.op(traits=[lect.Pure, lect.LowLevel, lect.IsolatedFromAbove])
def compute(
    *operands: Tensor, shape: Sequence[Size], element: ElementType, formula: Region
) -> lect.ShapedType:
    """A tensor whose element at the indices `$0`, `$1`, ... is what `formula` gives."""
    _check_formula(formula, operands, [element])
    result: lect.ShapedType = element.ir_context.foundation.tensor_type(shape, element)
    return result


@KernelDialect.op(traits=[lect.Pure, lect.LowLevel, lect.IsolatedFromAbove])
def scan(
    *operands: Tensor,
    shape: Sequence[Size],
    elements: Sequence[ElementType],
    axis: int,
    reverse: bool,
    formula: Region,
) -> list[lect.ShapedType]:
    """As `compute`, for a tensor of each of `elements`, in steps along `axis`."""
    _check_formula(formula, operands, elements)
    if not elements or not 0 <= axis < len(shape):
        raise LectError("needs a result, and an axis of its shape")
    return [element.ir_context.foundation.tensor_type(shape, element) for element in elements]


def _check_formula(
    formula: Region, operands: Sequence[Tensor], elements: Sequence[ElementType]
) -> None:
    if [a.type for a in formula.block.arguments] != [operand.type for operand in operands]:
        raise LectError("its formula must have one argument for each operand")
    if any(e.kind == "V" for e in (*elements, *[operand.element_type for operand in operands])):
        raise LectError("reads and gives records only as their bytes")


@KernelDialect.op(traits=[lect.Pure])
def carried(*, result: int, initial: Region) -> Value:
    """What a scan gave for that result at the step before, not rounded; at first, `initial`."""


@KernelDialect.op(traits=[lect.Pure])
def literal(*, value: np.ndarray[Any, Any]) -> lect.Type:
    """A constant scalar."""
    if value.ndim:
        raise LectError("its value must be of rank 0")
    carrier: lect.Type = (
        lect.Builder.current().ir_context.foundation.element_type(value.dtype).carrier
    )
    return carrier


@KernelDialect.op(traits=[lect.Pure])
def index(*, size: Size) -> Value:
    """The value of an index or a size, as an int64."""


@KernelDialect.op(traits=[lect.Pure])
def load(
    tensor: Tensor, *computed: Value[ElementType], indices: Sequence[Size | None], checked: bool
) -> lect.Type:
    """An element. Each None among `indices` stands for the next of `computed`.

    Outside the tensor it is some value, whose use is an error if the load is `checked`.
    """
    if len(indices) != tensor.ndim or indices.count(None) != len(computed):
        raise LectError(f"needs {tensor.ndim} indices for {tensor.type}")
    if any(value.type.kind not in "iu" for value in computed):
        raise LectError("an index must be an integer")
    return tensor.element_type.carrier


@KernelDialect.op(traits=[lect.Pure])
def reduce(*, function: str, symbol: str, extent: Size, term: Region) -> Value:
    """Combines what `term` gives for each value of `symbol` below `extent`, in any order."""
    if function not in REDUCTIONS:
        raise LectError(f"reduces with one of {REDUCTIONS}, not {function!r}")


@KernelDialect.op(traits=[lect.Pure])
def select(condition: Value, picked: Value, otherwise: Value) -> Value:
    """One of two values."""


@KernelDialect.op(traits=[lect.Pure])
def cast(value: Value) -> Value:
    """The nearest value of another type. From float to integer it saturates."""


@KernelDialect.op(traits=[lect.Pure])
def bitcast(value: Value) -> Value:
    """The same bits as another type."""


def _declare(name: str, function: ScalarFunction) -> lect.OpDefinition:
    def check(*operands: Value) -> Value:
        elements = {unpack(operand.type)[0] for operand in operands}
        if len(operands) != function.arity or len(elements) != 1:
            raise LectError(f"takes {function.arity} operands of one type")
        if elements.pop().kind not in function.kinds:
            raise LectError(f"is not defined on {operands[0].type}")

    check.__doc__ = f"The scalar function `{name}`."
    return KernelDialect.op(name=name, traits=[lect.Pure])(check)


FUNCTION_OPS = {name: _declare(name, function) for name, function in FUNCTIONS.items()}
FUNCTION_NAMES: dict[lect.OpDefinition | None, str] = {op: n for n, op in FUNCTION_OPS.items()}
_FORMULA_OPS = {literal, index, load, reduce, carried, select, cast, bitcast, *FUNCTION_NAMES}
FORMULAS = compute, scan
"""The ops whose region is a formula."""


def _is_a_formula(op: lect.Operation) -> None:
    """Keeps out what could reach memory unchecked: a formula may come from a stranger's file."""
    carriers = [result.type.element_type.carrier for result in op.results]
    uncarried = dict(enumerate(carriers)) if op.definition is scan else {}
    for inner in list(op.walk())[1:]:
        if inner.has(lect.Terminator):
            holder = inner.parent_op
            assert holder is not None
            wanted = carriers if holder is op else [holder.result.type]
            if [value.type for value in inner.operands] != wanted:
                raise inner.error("must give " + " and ".join(f"one {type}" for type in wanted))
        elif inner.definition not in _FORMULA_OPS:
            raise inner.error("is not allowed in a formula")
        elif not isinstance(inner.result.type, ElementType):
            raise inner.error("must give a scalar")
        elif inner.regions and inner.regions[0].block.arguments:
            raise inner.error("takes no arguments in its region")
        elif inner.definition is carried:
            carrier = uncarried.pop(inner.attribute("result"), None)
            if inner.parent_op is not op or inner.result.type is not carrier:
                raise inner.error("must stand for one result of the scan that holds it, once")
            is_late = inner.previous is not None and inner.previous.definition is not carried
            if is_late or any(value.op for value in inner.regions[0].captures()):
                raise inner.error("must come before the ops of a step, and use none of them")


compute.verifier(_is_a_formula)
scan.verifier(_is_a_formula)


# The ops of loop kernels, whose indices are checked only on request.


@KernelDialect.op(traits=[lect.Pure, Unchecked, lect.IsolatedFromAbove, lect.NoTerminator])
def launch(
    *operands: Tensor,
    tasks: Size,
    work: Size,
    tied: bool | None = None,
    checked: bool | None = None,
    body: Region,
) -> list[Value]:
    """Runs `body`, whose arguments are the operands and the results, for each task.

    If `tied`, its one result starts as the last operand, which has no argument of its own.
    If `checked`, `fuse` gives each read and write a bounds check.
    """
    return []


@KernelDialect.op(traits=[lect.Pure, Unchecked])
def call(
    *operands: Tensor, routine: str, arguments: Sequence[Size], text: Sequence[str]
) -> list[Value]:
    """Has a routine of the target, such as `gemm`, read the operands and write the results."""
    return []


@KernelDialect.op(traits=[lect.Pure, lect.LowLevel])
def materialize(tensor: Tensor) -> lect.ShapedType:
    """The tensor, laid out in memory: never fused into what reads it."""
    return tensor.type


@KernelDialect.op(traits=[lect.NoTerminator])
def for_(*, symbol: str, extent: Size, body: Region) -> None:
    """Runs `body` for each value of `symbol` below `extent`, in order."""


@KernelDialect.op(traits=[lect.NoTerminator])
def if_(condition: Value, *, body: Region) -> None:
    """Runs `body` if the scalar `condition` holds."""


@KernelDialect.op
def bind(value: Value, *, symbol: str, below: Size | None = None) -> None:
    """Makes an int64 that is not negative usable as an index."""


@KernelDialect.op
def variable() -> Value:
    """A place for one value of the result's type."""


@KernelDialect.op
def get(variable: Value) -> lect.Type:
    """What a variable holds."""
    return variable.type


@KernelDialect.op
def set_(variable: Value, value: Value) -> None:
    """Changes a variable."""


@KernelDialect.op
def scratch(*, shared: bool | None = None) -> Value:
    """Memory of the result's type: the task's own, or `shared` by those that run as one block."""


@KernelDialect.op
def read(memory: Tensor, mask: Value | None = None, *, indices: Sequence[Size]) -> Value:
    """Reads the lanes that `mask` picks; the others are zero."""


@KernelDialect.op(traits=[lect.Pure])
def encode(value: Value, *, element: ElementType) -> Value:
    """The bits that store a value as `element`. Of one that was read so, it costs nothing."""


@KernelDialect.op
def write(
    memory: Tensor, value: Value, mask: Value | None = None, *, indices: Sequence[Size]
) -> None:
    """Writes the lanes that `mask` picks."""


@KernelDialect.op
def prefetch(memory: Tensor, *, indices: Sequence[Size], level: int) -> None:
    """Asks for an element to be brought into a cache. It may lie outside the memory."""


@KernelDialect.op
def entropy() -> Value:
    """64 bits that are new each time it runs. They are not fit for cryptography."""


@KernelDialect.op
def fault(
    condition: Value, detail: Value | None = None, *, code: int, check: BoundsCheck | None = None
) -> None:
    """Makes the call fail after this kernel, if `condition` holds in any lane.

    The kernel reports the int64 `code | detail` of one such lane. `fuse` moves `check` to the
    caller.
    """


@KernelDialect.op(traits=[lect.Pure])
def fold(vector: Value, *, function: str) -> lect.Type:
    """Combines the lanes of a vector."""
    return unpack(vector.type)[0]


@KernelDialect.op(traits=[lect.Pure])
def shuffle(*vectors: Value, lanes: Sequence[int]) -> Value:
    """Picks `lanes` from the vectors, put end to end."""


@KernelDialect.op
def intrinsic(*operands: Value, name: str) -> list[Value]:
    """An instruction that only some targets have."""
    return []
