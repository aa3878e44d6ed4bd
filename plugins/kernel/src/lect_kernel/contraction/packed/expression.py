"""A block format's `decode` as an expression graph, with what can be proved about each node."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.evaluation import carried, index_values
from lect_kernel.language import ops
from lect_kernel.language.functions import FUNCTIONS, Array, convert
from lect_kernel.language.indices import loop_index

ByteReader: TypeAlias = Callable[[Scalar], Scalar]
Interval: TypeAlias = tuple[int, int]

_POSITION = loop_index(0)
_MAX_ENUMERATED = 1 << 16


@dataclass(frozen=True, eq=False)
class Node:
    """One scalar op, for each of the `size` positions in a block.

    `name` is a function of the kernel language, `select`, `cast`, `bitcast`, or one of four with a
    `payload`: `literal` (the number), `index` (a size in the position), `table` (the array that its
    operands index) and `byte` (the length of the block, in which its operand is an offset).
    """

    size: int
    name: str
    dtype: np.dtype[Any]
    operands: tuple[Node, ...] = ()
    payload: Any = None

    @functools.cached_property
    def fixed(self) -> Array | None:
        """Its value at each position, if that does not depend on the block's bytes."""
        if self.name == "byte" or any(x.fixed is None for x in self.operands):
            return None
        if self.name == "index":
            values = index_values(self.payload, {_POSITION: np.arange(self.size)})
        else:
            values = self._compute([x.fixed for x in self.operands])
        return np.broadcast_to(np.asarray(values, self.dtype), self.size)

    @property
    def is_constant(self) -> bool:
        return self.fixed is not None and not self._changes.any()

    @functools.cached_property
    def group(self) -> int:
        """It is the same throughout each aligned run of so many positions."""
        return math.gcd(self.size, *(np.flatnonzero(self._changes) + 1).tolist())

    @functools.cached_property
    def _changes(self) -> Any:
        """Whether it may differ from each position to the next."""
        if self.fixed is not None:
            bits = self.fixed.view(f"u{self.dtype.itemsize}")
            return bits[1:] != bits[:-1]
        return functools.reduce(np.logical_or, [x._changes for x in self.operands])

    @functools.cached_property
    def intervals(self) -> list[Interval]:
        """The least and greatest value of an integer at each position."""
        if self.fixed is not None:
            return [(value, value) for value in map(int, self.fixed)]
        if self.name == "byte" or any(x.dtype.kind == "f" for x in self.operands):
            return [_limits(self.dtype)] * self.size
        cases = list(zip(*[x.intervals for x in self.operands], strict=True))
        results = {case: self._interval(case) for case in set(cases)}
        return [results[case] for case in cases]

    @property
    def interval(self) -> Interval:
        return _union(self.intervals)

    def _interval(self, operands: Sequence[Interval]) -> Interval:
        if self.name == "select":
            (surely, perhaps), picked, otherwise = operands
            return _union([picked] * perhaps + [otherwise] * (1 - surely))
        if math.prod(high - low + 1 for low, high in operands) <= _MAX_ENUMERATED:
            values = self._compute(_grid(operands, [x.dtype for x in self.operands]))
            return int(values.min()), int(values.max())
        (low, high), (least, most) = operands[0], operands[-1]
        if self.name == "and" and max(low, least) >= 0:
            return 0, min(top for bottom, top in operands if bottom >= 0)
        if self.name == "shr" and least >= 0:
            return min(low >> least, 0), max(high >> least, 0)
        if self.name == "mod" and least > 0:
            return 0, most - 1
        return operands[0] if self.name == "cast" and self.holds(low, high) else _limits(self.dtype)

    def holds(self, low: int, high: int) -> bool:
        """Whether its type has all those integers."""
        least, most = _limits(self.dtype)
        return least <= low and high <= most

    @property
    def _extents(self) -> Sequence[int]:
        """Of what its operands index, if they are indices."""
        if self.name == "table":
            return tuple(self.payload.shape)
        return [self.payload] if self.name == "byte" else []

    def reads_in_range(self) -> bool:
        """Whether each index that comes from the block's bytes is proved to be in range."""
        return all(
            x.fixed is not None or 0 <= x.interval[0] <= x.interval[1] < extent
            for node in self.walk()
            for x, extent in zip(node.operands, node._extents, strict=False)
        )

    def walk(self) -> Iterator[Node]:
        found = {self: None}
        queue = [self]
        for node in queue:
            yield node
            queue += [x for x in dict.fromkeys(node.operands) if x not in found]
            found |= dict.fromkeys(node.operands)

    def evaluate(self, known: dict[Node, Any]) -> Any:
        """Its values by NumPy. Every path down to a byte or the position must meet a `known`."""
        if self not in known and self.fixed is not None:
            return self.fixed[0]
        if self not in known:
            known[self] = self._compute([x.evaluate(known) for x in self.operands])
        return known[self]

    def _compute(self, operands: Sequence[Any]) -> Any:
        arrays = [np.asarray(x) for x in operands]
        with np.errstate(all="ignore"):
            match self.name:
                case "literal":
                    return self.payload
                case "table":
                    limits = zip(arrays, self.payload.shape, strict=True)
                    return self.payload[*[x.astype(np.int64).clip(0, n - 1) for x, n in limits]]
                case "select":
                    return np.where(*arrays)
                case "cast":
                    return convert(arrays[0], self.dtype)
                case "bitcast":
                    return arrays[0].view(self.dtype)
            return np.asarray(FUNCTIONS[self.name].meaning(*arrays), self.dtype)

    def emit(
        self,
        known: dict[Node, Scalar],
        read_byte: ByteReader | None = None,
        position: Any = 0,
        among: slice = slice(None),
        tables: dict[Any, lect.Tensor] | None = None,
    ) -> Scalar:
        """The node in a formula or a loop kernel, at a `position` that is one of `among`.

        Calls that share `tables` make one constant for each.
        """
        constants = {} if tables is None else tables

        def visit(node: Node) -> Scalar:
            if node not in known:
                known[node] = build(node)
            return known[node]

        def only_value(node: Node) -> Any:
            values = None if node.fixed is None else node.fixed[among]
            is_one = values is not None and values.tobytes() == values[:1].tobytes() * len(values)
            return values[0] if values is not None and is_one else None

        def index(node: Node, extent: int) -> Any:
            """One that is out of range is never used, but must not touch other memory."""
            if (value := only_value(node)) is not None:
                return min(max(int(value), 0), extent - 1)
            low, high = node.interval
            return (
                visit(node) if low >= 0 and high < extent else np.clip(visit(node), 0, extent - 1)
            )

        def build(node: Node) -> Scalar:
            if (value := only_value(node)) is not None:
                return kernel.scalar(value)
            if node.name == "index":
                size = sizes.substitute(node.payload, {_POSITION: kx.as_size(position)})
                return kernel.scalar(size)
            indices = list(map(index, node.operands, node._extents))
            if node.name == "byte":
                assert read_byte is not None
                return read_byte(kernel.scalar(indices[0]))
            if node.name == "table":  # A smaller table is a cheaper shuffle.
                part = node.payload[*[i if type(i) is int else slice(None) for i in indices]]
                rest = [i for i in indices if type(i) is not int]
                if (key := _key(part)) not in constants:
                    constants[key] = lect.constant(part.copy())
                return kernel.element(constants[key], rest)
            operands = [visit(x).astype(x.dtype) for x in node.operands]
            if node.name == "select":
                return kx.where(*operands)
            if node.name in ("cast", "bitcast"):
                convert = Scalar.astype if node.name == "cast" else Scalar.view
                return convert(operands[0], node.dtype)
            return kx.apply(node.name, *operands)

        return visit(self)


class Graph:
    """Makes nodes, of which equal ones are identical."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._nodes: dict[Any, Node] = {}

    def node(self, name: str, dtype: Any, *operands: Node, payload: Any = None) -> Node:
        key = name, np.dtype(dtype), operands, _key(payload)
        if key not in self._nodes:
            self._nodes[key] = Node(self.size, name, np.dtype(dtype), operands, payload)
        return self._nodes[key]

    def literal(self, value: float, dtype: Any) -> Node:
        return self.node("literal", dtype, payload=np.asarray(value, dtype))

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        """With the choice moved towards the bytes: `where(c, d * T[x], d * T[y])` is
        `d * T[where(c, x, y)]`, and `where(c, -d, d)` is `d * where(c, -1, 1)`."""
        if a is b:
            return a
        for x, negated, sign in (b, a, -1), (a, b, 1):
            if negated.name == "neg" and negated.operands == (x,) and x.dtype.kind == "f":
                signs = [self.literal(s, x.dtype) for s in (sign, -sign)]
                return self.node("mul", x.dtype, x, self.select(condition, *signs))
        is_alike = a.name == b.name and a.operands and _key(a.payload) == _key(b.payload)
        if is_alike and [x.dtype for x in a.operands] == [x.dtype for x in b.operands]:
            pairs = list(zip(a.operands, b.operands, strict=True))
            if condition.fixed is not None or sum(x is not y for x, y in pairs) == 1:
                operands = [self.select(condition, x, y) for x, y in pairs]
                return self.node(a.name, a.dtype, *operands, payload=a.payload)
        return self.node("select", a.dtype, condition, a, b)

    def trace(
        self, ctx: lect.IrContext, length: int, decode: Callable[[ByteReader, Scalar], Scalar]
    ) -> Node | None:
        """The value at a position in a block of `length` bytes, unless that takes a loop."""

        def values(data: lect.Tensor) -> lect.Tensor:
            return kernel.compute([self.size], lambda i: decode(lambda n: data[n], i))

        program = lect.trace(values, ctx.foundation.tensor_type([length], np.uint8), ctx=ctx)
        lect.apply_passes(program, ["fold"])
        ((data,), (result,)) = program.inputs.values(), program.outputs.values()
        if (formula := result.op) is None or formula.definition is not ops.compute:
            return None
        block = formula.regions[0].block
        tensors: dict[Any, Any] = {}
        for argument, operand in zip(block.arguments, formula.operands, strict=True):
            if operand is not data and operand.constant is None:
                return None
            element = operand.type.element_type
            tensors[argument] = length if operand is data else carried(operand.constant, element)
        nodes: dict[lect.Value, Node] = {}
        for op in block:
            if op.regions:
                return None
            if op is not block.terminator:
                nodes[op.result] = self._convert(op, nodes, tensors)
        assert block.terminator is not None
        return nodes[block.terminator.operands[0]]

    def _convert(
        self, op: lect.Operation, nodes: Mapping[lect.Value, Node], tensors: Mapping[Any, Any]
    ) -> Node:
        name, dtype = op.name.partition(".")[2], op.result.type.dtype
        if op.definition is ops.load:
            source, computed = tensors[op.operands[0]], iter(op.operands[1:])
            indices = [
                nodes[next(computed)] if i is None else self.node("index", np.int64, payload=i)
                for i in op.attribute("indices")
            ]
            name = "byte" if isinstance(source, int) else "table"
            return self.node(name, dtype, *indices, payload=source)
        operands = [nodes[x] for x in op.operands]
        if op.definition is ops.select:
            return self.select(*operands)
        if name == "fma":
            return self.node("add", dtype, self.node("mul", dtype, *operands[:2]), operands[2])
        payload = op.attribute("value" if name == "literal" else "size", None)
        return self.node(name, dtype, *operands, payload=payload)


def _key(payload: Any) -> Any:
    is_array = isinstance(payload, (np.ndarray, np.generic))
    return (payload.dtype, payload.shape, payload.tobytes()) if is_array else payload


def _limits(dtype: np.dtype[Any]) -> Interval:
    """The range in which a type has every integer."""
    if dtype.kind == "f":
        return -(2 << np.finfo(dtype).nmant), 2 << np.finfo(dtype).nmant
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _union(intervals: Sequence[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _grid(intervals: Sequence[Interval], dtypes: Sequence[np.dtype[Any]]) -> list[Array]:
    axes = [
        np.arange(high - low + 1, dtype=np.uint64) + np.uint64(low % 2**64)
        for low, high in intervals
    ]
    return [x.astype(t) for x, t in zip(np.ix_(*axes), dtypes, strict=True)]
