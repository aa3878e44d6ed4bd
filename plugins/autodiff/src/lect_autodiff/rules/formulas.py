"""The gradient of a formula.

Each scalar of the formula is spelt out as a tensor over the loops around it, and each scalar
function as an `nn` op. Those have rules, and a read has its transpose. The result is formulas
again, which fuse back together.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Operation, Size, Tensor, Value, sizes
from lect.sizes import Index
from lect_autodiff.reads import Domain, on_scalars
from lect_autodiff.tape import RECORDERS, Cotangents, Tape, clone
from lect_kernel import targets as kt
from lect_kernel.experimental import apply, identity_of

_RENAMED: dict[str, Callable[..., Any]] = {
    "sub": nn.subtract,
    "mul": nn.multiply,
    "div": nn.divide,
    "neg": nn.negative,
    "abs": nn.absolute,
    "min": nn.minimum,
    "max": nn.maximum,
    "pow": nn.power,
    "fma": lambda a, b, c: a * b + c,
}
_REDUCTIONS = {
    "add": (nn.reduce_sum, 0),
    "mul": (nn.reduce_prod, 1),
    "max": (nn.reduce_max, -np.inf),
    "min": (nn.reduce_min, np.inf),
}


class Spelling:
    """A formula's ops as tensors, on a tape of their own. `sources` stand for its operands."""

    def __init__(self, op: Operation, outer: Tape) -> None:
        self.op, self.tape, self.block = op, Tape(), op.regions[0].block
        self.sources = [
            self.tape.source(Tensor(x)) if x in outer.active else Tensor(x) for x in op.operands
        ]
        self.values: dict[Value, Tensor] = dict(
            zip(self.block.arguments, self.sources, strict=True)
        )
        self._bits: dict[Value, Value] = {}
        """For an integer that is made of the bits of an active float, that float."""
        shape = op.results[0].type.shape
        self.domain = Domain({Index("", axis): extent for axis, extent in enumerate(shape)})

    def spell(self, block: lect.Block, domain: Domain) -> list[Tensor]:
        for op in block:
            operands = [self.values[value] for value in op.operands]
            if op is block.terminator:
                return operands
            if op.result not in self.values:
                self.values[op.result] = self._op(op, domain, operands)
                self._follow_bits(op, operands)
        return []

    def _follow_bits(self, op: Operation, operands: Sequence[Tensor]) -> None:
        """A float that is made of an active one's bits must not pass for a constant."""
        is_view, result = op.name == "kernel.bitcast", self.values[op.result].value
        viewed = [x.value for x in operands if is_view and x.value in self.tape.active]
        origins = viewed or [self._bits[x.value] for x in operands if x.value in self._bits]
        if origins and op.result.type.kind in "iu":
            self._bits[result] = origins[0]
        elif origins and is_view:
            self.tape.record(self.op, origins[:1], [result], self._refuse_bits)

    def _refuse_bits(self, cotangents: Cotangents) -> Cotangents:
        raise self.op.error("makes a float of another's bits, which has no gradient", LectError)

    def cotangents(
        self, results: Sequence[Tensor], given: Cotangents, is_masked: bool
    ) -> Cotangents:
        """Those of the operands."""
        wide = [g if g is None else g.astype(g.element_type.carrier) for g in given]
        found = self.tape.backward([x.value for x in results], wide, is_masked)
        return [found.get(source.value) for source in self.sources]

    def _op(self, op: Operation, domain: Domain, x: list[Tensor]) -> Tensor:
        element = op.result.type
        match name := op.name.partition(".")[2]:
            case "literal":
                return lect.constant(op.attribute("value"))
            case "index":
                size = op.attribute("size")
                return domain.over(lambda at: on_scalars(size, at), size, dtype=np.int64)
            case "load":
                computed = iter(x[1:])
                key = [next(computed) if k is None else k for k in op.attribute("indices")]
                return self.read(domain, x[0], key)
            case "reduce":
                return self._reduce(op, domain)
            case "select":
                return self.call(nn.select, *x)
            case "cast":
                return self.call(lambda value: value.astype(element), *x)
            case "bitcast":
                return nn.bitcast(x[0], to=element)
        if self.tape.active.isdisjoint(each.value for each in x) or element.kind != "f":
            return nn.elementwise(lambda *scalars: apply(name, *scalars), *x)
        return self.call(_RENAMED.get(name) or getattr(nn, name), *x)

    def call(self, function: Callable[..., Any], *operands: Tensor) -> Tensor:
        return self.tape.call(function, *operands)[0]

    def read(self, domain: Domain, x: Tensor, key: Sequence[Size | Tensor]) -> Tensor:
        result = domain.read(x, key)

        def pullback(given: Cotangents) -> Cotangents:
            return [None if g is None else domain.transposed(g, x, key) for g in given]

        self.tape.record(self.op, [x.value], [result.value], pullback)
        return result

    def _reduce(self, op: Operation, domain: Domain) -> Tensor:
        """The new loop is the first axis, so that what is outside it broadcasts."""
        index, extent = kt.bound_index(op), op.attribute("extent")
        bound = _upper_bound(op, extent, domain)
        inner = Domain({index: bound, **domain.loops})
        (term,) = self.spell(op.regions[0].block, inner)
        reduction, neutral = _REDUCTIONS[op.attribute("function")]
        if bound != extent:
            runs = inner.over(
                lambda at: at[index] < on_scalars(extent, at), sizes.symbol(index), extent
            )
            if term.element_type.kind != "f":
                neutral = identity_of(op.attribute("function"), term.dtype)
            term = self.call(lambda each: nn.select(runs, each, neutral), term)
        others = ((1,) * len(inner.loops) + term.shape)[term.ndim + 1 :]
        return self.call(
            lambda each: reduction(nn.broadcast_to(each, shape=[bound, *others]), axes=[0]), term
        )


def _upper_bound(op: Operation, extent: Size, domain: Domain) -> Size:
    """For a reduction whose length depends on other indices, one that none exceeds."""
    varied = sorted(sizes.indices(extent), key=str)
    bounded = sizes.substitute(extent, {i: sizes.symbol(i, domain.loops[i]) for i in varied})
    corners = itertools.product(*[(0, domain.loops[i] - 1) for i in varied])
    candidates = [sizes.substitute(extent, dict(zip(varied, at, strict=True))) for at in corners]
    candidates += atom.arguments if isinstance(extent, lect.Dim) and (atom := extent.atom) else ()
    for bound in candidates:
        if not sizes.indices(bound) and sizes.nonnegative(bound - bounded):
            return sizes.maximum(bound, 0)
    raise op.error(
        f"cannot be differentiated: nothing is known to bound its length {extent}", LectError
    )


def _compute(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    copy = clone(op, values)

    def pullback(given: Cotangents) -> Cotangents:
        spelling = Spelling(copy, tape)
        results = spelling.spell(spelling.block, spelling.domain)
        return spelling.cotangents(results, given, tape.is_masked)

    tape.record(copy, copy.operands, copy.results, pullback)
    return copy.results


RECORDERS["kernel.compute"] = _compute
