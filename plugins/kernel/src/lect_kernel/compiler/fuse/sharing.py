"""Clusters that differ only in constants share a kernel, which takes those as scalar operands.

    h = tanh(x[0] * 0.9 + h)        h = tanh(x[p] * q + h), launched with p = 0, 1, ...
    h = tanh(x[1] * 0.8 + h) ...    and q = 0.9, 0.8, ...

Only the constants that differ become operands, and only where there would be many copies.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

import lect
from lect import Operation, Size, Value
from lect_kernel.compiler.fuse.bodies import FusionSignature, Offset, Site
from lect_kernel.compiler.fuse.formula import Formula
from lect_kernel.language import ops
from lect_kernel.language.arithmetic import EXACT_POWERS

_FEWEST_COPIES = 8
_LARGEST_OFFSET = 2**61  # The distance between two must fit in an int64.
_POWER = ops.FUNCTION_OPS["pow"]


class _Template(NamedTuple):
    """A formula or a cluster: `key` is equal among those that differ only in `constants`.

    A constant is an int that is added to an index, or else an array of one element.
    """

    key: Hashable
    constants: dict[Any, int | np.ndarray[Any, Any]]


def share_kernels(block: lect.Block, signatures: Collection[FusionSignature]) -> None:
    """Gives each large family one key, and adds the constants for its operands to `block`."""
    if len({signature.key for signature in signatures}) < _FEWEST_COPIES:
        return
    templates = _Templates()
    families: defaultdict[Hashable, dict[FusionSignature, _Template]] = defaultdict(dict)
    for signature in signatures:
        flow, root = signature.flow, signature.cluster.root
        if not flow.is_call(root) and not flow.is_scan(root):
            template = templates.of_cluster(signature)
            families[template.key][signature] = template
    for family in families.values():
        if (
            len({tuple(map(_bits, t.constants.values())) for t in family.values()})
            >= _FEWEST_COPIES
        ):
            _parameterise(block, family)


def _parameterise(block: lect.Block, family: dict[FusionSignature, _Template]) -> None:
    ctx = next(iter(family)).cluster.root.ir_context
    at_start = lect.Builder(ctx, block, block.first, lect.Location())

    def constant(number: Any) -> Value[Any]:
        value: Value[Any] = ctx.foundation.constant(at_start, np.asarray(number))
        return value

    key, operands = object(), dict[tuple[int, ...], list[Value[Any]]]()
    for column in zip(*[template.constants.items() for template in family.values()], strict=True):
        sites, numbers = zip(*column, strict=True)
        if len(set(map(_bits, numbers))) == 1:
            continue
        if isinstance(numbers[0], int):
            # As least + step * operand, an offset keeps the range and the divisors that it had.
            least = min(numbers)
            step = math.gcd(*[number - least for number in numbers])
            steps = tuple((number - least) // step for number in numbers)
            if steps not in operands:
                operands[steps] = [constant(np.int64(count)) for count in steps]
            for at, signature in enumerate(family):
                offset = Offset(operands[steps][at], max(steps) + 1, step, least - numbers[at])
                signature.add_offset(sites[at], offset)
        else:
            for signature, site, number in zip(family, sites, numbers, strict=True):
                signature.add_scalar(site, site if isinstance(site, Value) else constant(number))
    for signature in family:
        signature.key = key


class _Templates:
    def __init__(self) -> None:
        self._formulas: dict[Formula, _Template] = {}
        self._numbers: dict[Hashable, int] = {}

    def of_cluster(self, signature: FusionSignature) -> _Template:
        flow, keys = signature.flow, []
        constants: dict[Any, Any] = {}
        has_power = False
        for op in signature.ops:
            if formula := flow.formulas.get(op):
                key, own = self._of_formula(formula)
                constants |= {Site(op, *place): number for place, number in own.items()}
                has_power |= any(inner.definition is _POWER for inner in flow.kernels[op].walk())
            keys.append(key if formula else flow.kernels[op])
        constants |= signature.literals
        # With such an exponent, a power is both faster and rounded differently.
        exponents = [
            (at, number.tobytes())
            for at, number in enumerate(constants.values())
            if has_power and not isinstance(number, int) and number.item() in EXACT_POWERS
        ]
        return _Template((*keys, signature.operand_names, *exponents), constants)

    def _of_formula(self, formula: Formula) -> _Template:
        if formula not in self._formulas:
            key, constants = _abstracted(formula)
            number = self._numbers.setdefault(key, len(self._numbers))  # Quicker to hash.
            self._formulas[formula] = _Template(number, constants)
        return self._formulas[formula]


def _abstracted(formula: Formula) -> _Template:
    names: dict[Value, int] = {a: at for at, a in enumerate(formula.block.arguments)}
    key: list[Hashable] = [formula.shape, formula.element, *[value.type for value in names]]
    constants: dict[Any, Any] = {}

    def without_offsets(op: Operation, indices: Sequence[Size | None]) -> Hashable:
        offsets = {axis: _offset(i) for axis, i in enumerate(indices) if i is not None}
        constants.update({(op, axis): offset for axis, offset in offsets.items()})
        return tuple(i if i is None else i - offsets[axis] for axis, i in enumerate(indices))

    for op in (inner for top in formula.block for inner in top.walk()):
        access = formula.accesses.get(op)
        if op.definition is ops.literal:
            constants[op, 0] = op.attribute("value")
        elif op.definition is ops.index:
            key.append(without_offsets(op, [op.attribute("size")]))
        elif access and not access.is_invertible:
            key += without_offsets(op, op.attribute("indices")), op.attribute("checked")
        else:
            key += op.attributes.items()
        key += op.kind, access and access.checked_axes, *[result.type for result in op.results]
        key.append(tuple(names[operand] for operand in op.operands))
        names.update({result: len(names) for result in op.results})
    return _Template(tuple(key), constants)


def _offset(size: Size) -> int:
    term = size if isinstance(size, int) else sum(n for atoms, n in size.terms if not atoms)
    return term if abs(term) <= _LARGEST_OFFSET else 0


def _bits(number: int | np.ndarray[Any, Any]) -> Hashable:
    return number if isinstance(number, int) else number.tobytes()
