"""Einstein's summation, as transposes and matmuls."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather, iota
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.reductions import reduce_sum
from lect_nn_ops.shapes import broadcast_shapes, common_element

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_MAX_PATH_LABELS = 52  # NumPy has a letter for each.
_MAX_SEARCHED_TERMS = 6  # The exhaustive search is factorial.


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis: a letter, or a number for one under an ellipsis."""

    tensor: Any
    labels: list[str]
    position: int
    """That of the first operand that went into it."""

    def grouped(self, *groups: Sequence[str]) -> Any:
        """The tensor with one axis for each group of labels. A missing label has the size 1."""
        extents = dict(zip(self.labels, self.tensor.shape, strict=True))
        order = [self.labels.index(label) for g in groups for label in g if label in extents]
        ordered = self.tensor if order == sorted(order) else self.tensor.transpose(order)
        return ordered.reshape([math.prod(extents.get(label, 1) for label in g) for g in groups])

    def summed_to(self, needed: Collection[str]) -> _Term:
        """The sum over the other labels."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        labels = [label for label in self.labels if label in needed]
        return _Term(reduce_sum(self.tensor, axes=axes), labels, self.position)


@NnDialect.op
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """`np.einsum`. The operands are contracted in pairs, in the order that costs least."""
    common_element(*operands, kinds="iufc")
    inputs, output = einsum_labels(equation, [x.ndim for x in operands])
    terms = [_diagonal(x, inputs[at], at) for at, x in enumerate(operands)]
    extents: dict[str, Size] = {}
    for term in terms:
        for label, extent in zip(term.labels, term.tensor.shape, strict=True):
            (extents[label],) = broadcast_shapes([extents.get(label, 1)], [extent])
    terms = list(map(_squeezed, terms))
    for step in _contraction_path(terms, output, extents):
        result, *rest = (terms[at] for at in sorted(step))
        terms = [term for at, term in enumerate(terms) if at not in step]
        while rest:
            term = rest.pop(0)
            needed = {*output, *(label for later in (*rest, *terms) for label in later.labels)}
            # The earlier operand stays on the left: weights come later, and are packed as a RHS.
            a, b = sorted((result, term), key=lambda each: each.position)
            result = _contract(a, b, needed, extents)
        terms.append(result)
    return terms[0].summed_to(output).grouped(*[[label] for label in output])  # type: ignore[no-any-return]


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes, and of the result's. An ellipsis gives numbers."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise LectError(f"{equation!r} is not an equation for {len(ranks)} operands")

    def parts(subscripts: str) -> tuple[str, str, str]:
        if not (match := _SUBSCRIPTS.fullmatch(subscripts)):
            raise LectError(f"cannot read {subscripts!r} in {equation!r}")
        return match[1], match[2] or "", match[3]

    inputs, hidden = [], 0
    for subscripts, rank in zip(left.split(","), ranks, strict=True):
        before, ellipsis, after = parts(subscripts)
        unnamed = rank - len(before + after)
        if unnamed < 0 or (unnamed and not ellipsis):
            raise LectError(f"{subscripts!r} in {equation!r} does not fit {rank} axes")
        inputs.append([*before, *map(str, range(-unnamed, 0)), *after])
        hidden = max(hidden, unnamed)
    uses = Counter(label for labels in inputs for label in labels)
    once = sorted(label for label in uses if label.isalpha() and uses[label] == 1)
    before, ellipsis, after = parts(right if arrow else "..." + "".join(once))
    output = [*before, *map(str, range(-hidden if ellipsis else 0, 0)), *after]
    if len(set(output)) < len(output) or not set(output) <= set(uses):
        raise LectError(f"each label of the result of {equation!r} must be an operand's, once")
    return inputs, output


def _diagonal(x: Any, labels: list[str], position: int) -> _Term:
    """The elements at which the axes that share a label share an index."""
    for label, count in Counter(labels).items():
        if count > 1:
            same = [axis for axis, other in enumerate(labels) if other == label]
            others = [axis for axis, other in enumerate(labels) if other != label]
            extent = x.shape[same[0]]
            for axis in same:
                lect.require_equal(extent, x.shape[axis], f"the axes {label!r} differ in size")
            strides = [math.prod([extent] * k) for k in range(count + 1)]
            flat = x.transpose(others + same).reshape(*[x.shape[a] for a in others], strides.pop())
            x = gather(flat, iota(count=extent) * sum(strides), axis=-1)
            labels = [*(labels[axis] for axis in others), label]
    return _Term(x, labels, position)


def _squeezed(term: _Term) -> _Term:
    """Drops the axes of size 1, which broadcast."""
    labels = [label for label, n in zip(term.labels, term.tensor.shape, strict=True) if n != 1]
    return _Term(term.grouped(*[[label] for label in labels]), labels, term.position)


def _contraction_path(
    terms: Sequence[_Term], output: Sequence[str], extents: dict[str, Size]
) -> Sequence[Sequence[int]]:
    """Each step takes those terms out of the list, and appends their contraction."""
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    if len(terms) < 3 or len(labels) > _MAX_PATH_LABELS:
        return [range(len(terms))]
    numbers = {label: number for number, label in enumerate(labels)}
    arguments: list[Any] = []
    for term in terms:
        shape = [max(kx.typical(extents[label]), 1) for label in term.labels]
        # Elements without fields take no memory, whatever the shape.
        arguments += np.empty(shape, []), [numbers[label] for label in term.labels]
    arguments.append([numbers[label] for label in output if label in numbers])
    search = "optimal" if len(terms) <= _MAX_SEARCHED_TERMS else "greedy"
    # By default NumPy allows no intermediate result that is larger than the operands.
    path, _ = np.einsum_path(*arguments, optimize=(search, 1 << 256))
    return path[1:]


def _contract(a: _Term, b: _Term, needed: set[str], extents: dict[str, Size]) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    outer = [[label] for label in batch]
    left, right = a.grouped(*outer, rows, summed), b.grouped(*outer, summed, columns)
    product = matmul(left, right) if summed else left * right
    labels = batch + rows + columns
    return _Term(product.reshape([extents[label] for label in labels]), labels, a.position)
