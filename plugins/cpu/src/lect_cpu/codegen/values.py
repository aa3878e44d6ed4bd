"""LLVM's types and intrinsics, for scalars and vectors alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

import lect
from lect_cpu.ir_builder import I1, I32, I64, QuickBuilder, Spelled, lane_list, uniform, vector_type
from lect_kernel.targets import ops


@functools.cache
def scalar_type(dtype: np.dtype[Any]) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return I1 if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


def with_lanes(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else vector_type(element, lanes)


def llvm_type(type: lect.Type) -> ir.Type:
    element, lanes = ops.unpack(type)
    return with_lanes(scalar_type(element.dtype), lanes)


def lanes_of(value: ir.Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def _suffix(type: ir.Type) -> str:
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{_suffix(type.element)}"
    return "p0" if type.is_pointer else type.intrinsic_name


class VectorBuilder(QuickBuilder):
    def call_named(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        function = self.module.globals.get(name)
        if function is None:
            signature = ir.FunctionType(result, [operand.type for operand in operands])
            function = ir.Function(self.module, signature, name)
        return self.call(function, operands)

    def overloaded(
        self, name: str, *operands: ir.Value, on: Sequence[ir.Type] = (), result: ir.Type = None
    ) -> ir.Value:
        """Calls an intrinsic of LLVM's, which by default is on and gives its operands' type."""
        types = on or [operands[0].type]
        full = ".".join(["llvm", name, *map(_suffix, types)])
        return self.call_named(full, types[0] if result is None else result, *operands)

    def spread(self, value: ir.Value, lanes: int) -> ir.Value:
        if lanes_of(value) == lanes:
            return value
        if isinstance(value.type, ir.VectorType):
            return self.pick([value], [0] * lanes)
        # LLVM's canonical form of a broadcast, which it then need not rewrite.
        poison = Spelled(vector_type(value.type, lanes), "poison")
        first = self.insert_element(poison, value, uniform(I64, 0))
        return self.shuffle_vector(first, poison, lane_list([0] * lanes))

    def pick(self, sources: Sequence[ir.Value], picks: Sequence[int]) -> ir.Value:
        """The lanes `picks` of the sources, put end to end."""
        if len(sources) == 1 and list(picks) == list(range(lanes_of(sources[0]))):
            return sources[0]
        parts = [self._as_vector(source) for source in sources]
        while len(parts) > 2 or (len(parts) == 2 and parts[0].type != parts[1].type):
            pairs = [self._join(*parts[k : k + 2]) for k in range(0, len(parts) - 1, 2)]
            parts = [*pairs, *parts[2 * len(pairs) :]]
        picked = self.shuffle_vector(parts[0], parts[-1], lane_list(picks))
        return picked if len(picks) > 1 else self.extract_element(picked, I32(0))

    def any(self, mask: ir.Value) -> ir.Value:
        if lanes_of(mask) == 1:
            return mask
        bits = self.bitcast(mask, ir.IntType(lanes_of(mask)))
        return self.icmp_unsigned("!=", bits, bits.type(0))

    def _as_vector(self, value: ir.Value) -> ir.Value:
        if isinstance(value.type, ir.VectorType):
            return value
        return self.insert_element(
            Spelled(vector_type(value.type, 1), "undef"), value, uniform(I32, 0)
        )

    def _join(self, first: ir.Value, second: ir.Value) -> ir.Value:
        a, b = first.type.count, second.type.count
        wide = max(a, b)
        padded = [
            v if n == wide else self.shuffle_vector(v, v, lane_list([k % n for k in range(wide)]))
            for v, n in ((first, a), (second, b))
        ]
        return self.shuffle_vector(
            padded[0], padded[1], lane_list([*range(a), *range(wide, wide + b)])
        )
