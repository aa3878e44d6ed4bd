"""Index errors: where an access was written, what is said of a bad one, and which are certain."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import lect
from lect import LectError, Location, Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.language import ops
from lect_kernel.language.indices import bound_index, loop_index

OUT_OF_RANGE = "an index is out of range"

CODE_BITS = 16
"""A kernel reports a fault in one 64-bit word, so that threads cannot mix two reports. The low bits
are the fault's code, and the others the index, which saturates at `LARGEST_INDEX`."""
LARGEST_INDEX = (1 << 63 - CODE_BITS) - 1

_LIBRARIES = ("lect.", "lect_kernel.language.", "numpy.")
_SUBSCRIPT = "[...]"  # Tells an access's own location from one that inlining has given it.
_MOST_CORNERS = 64

_Loops = Sequence[tuple[Index, Size]]


def access_location(value: Value, names: dict[Value, str]) -> Location:
    """The line that indexes a tensor, named after its variable there. `names` remembers those."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    if value not in names:
        holders = ((n, x) for n, x in frame.f_locals.items() if hasattr(type(x), "__getitem__"))
        found = (n for n, x in holders if _value_of(x) is value)
        names[value] = next(found, "") + _SUBSCRIPT
    return Location(frame.f_code.co_filename, frame.f_lineno, name=names[value])


def _value_of(variable: Any) -> Any:
    """That of a `Tensor` or a `Memory`. A user's object is not asked, as it may do anything."""
    is_ours = type(variable).__module__.startswith(("lect.", "lect_kernel."))
    return getattr(variable, "value", None) if is_ours else None


def bounds_check(type: lect.ShapedType, axis: int, location: Location) -> ops.BoundsCheck:
    is_own = location.name.endswith(_SUBSCRIPT)
    name = location.name.removesuffix(_SUBSCRIPT) if is_own else ""
    line = f"{location.file}:{location.line}" if is_own else ""
    operand = f"'{name}'" if name else f"a tensor of {type.element_type}{list(type.shape)}"
    return ops.BoundsCheck.get(type.ir_context, operand, axis, type.shape[axis], line)


def check_of(access: Operation, axis: int) -> ops.BoundsCheck:
    """For one index of a load, a read or a write."""
    return bounds_check(access.operands[0].type, axis, access.location)


def index_message(check: ops.BoundsCheck, index: object, extent: Size) -> str:
    where = f", indexed at {check.line}" if check.line else ""
    return (
        f"{OUT_OF_RANGE}: {index} on axis {check.axis} of {check.operand} (extent {extent}){where}"
    )


def reported_index(word: int) -> str:
    index = word >> CODE_BITS
    return f"{index}{' or beyond' * (abs(index) >= LARGEST_INDEX)}"


def refuse_certain_errors(formula: lect.Block, shape: Sequence[Size]) -> None:
    """Raises if the formula fails on whatever data, and at all sizes that give it an element."""
    for load, loops in _used_loads(formula, [(loop_index(a), n) for a, n in enumerate(shape)]):
        pairs = zip(load.attribute("indices"), load.operands[0].type.shape, strict=True)
        for axis, (index, extent) in enumerate(pairs):
            # An empty operand is no error where the result is empty too, which a call decides.
            if index is None or (extent == 0 and not all(type(n) is int for _, n in loops)):
                continue
            is_axis = not isinstance(index, int) and (index.index, extent) in loops
            if is_axis or not sizes.indices(index) <= dict(loops).keys():
                continue
            for corner in itertools.islice(
                _corners(loops, sizes.indices(index), {}), _MOST_CORNERS
            ):
                value = sizes.substitute(index, corner)
                if sizes.nonnegative(value - extent) or sizes.nonnegative(-1 - value):
                    raise LectError(index_message(check_of(load, axis), value, extent))


def _used_loads(block: lect.Block, loops: _Loops) -> Iterator[tuple[Operation, _Loops]]:
    """The checked loads that no `where` can discard, each with the loops around it."""
    used: set[Value] = set()
    for op in reversed(block):
        if op.definition is ops.reduce:
            inner = [*loops, (bound_index(op), op.attribute("extent"))]
            yield from _used_loads(op.regions[0].block, inner)
        if op is block.last or op.result in used:
            used.update(op.operands[:1] if op.definition is ops.select else op.operands)
            if op.definition is ops.load and op.attribute("checked"):
                yield op, loops


def _corners(
    loops: _Loops, varied: frozenset[Index], point: dict[Index, Size]
) -> Iterator[dict[Index, Size]]:
    """The first and the last iteration of each loop that is `varied`, where all of them run."""
    if not loops:
        yield point
        return
    (name, extent), *inner = loops
    count = sizes.substitute(extent, point)
    if not sizes.nonnegative(-count):
        for value in [0, count - 1] if name in varied else [0]:
            yield from _corners(inner, varied, {**point, name: value})
