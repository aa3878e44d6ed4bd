"""One kernel as CUDA C.

Its parameters all have 64 bits: the buffers, the sizes, the number of tasks, the workspace, and
the word that reports a fault.
"""

from __future__ import annotations

import functools
from importlib import resources
from typing import Any

import numpy as np

import lect
from lect import LectError, Operation, Size, Value, sizes
from lect_cuda.codegen import expressions, scratch
from lect_cuda.codegen.expressions import type_name
from lect_cuda.codegen.indices import Indices
from lect_cuda.codegen.writer import Writer
from lect_cuda.geometry import BLOCK, PACKET_BYTES
from lect_kernel.targets import KernelCode, indices, ops


@functools.cache
def prelude() -> str:
    """What the text of every generated kernel must follow."""
    return (resources.files(__package__) / "prelude.cuh").read_text("utf-8")


def generate(code: KernelCode, name: str, is_wide: bool) -> str:
    return "\n".join([*_KernelWriter(code, name, is_wide).out.lines, ""])


def can_fault(code: KernelCode) -> bool:
    return any(op.definition is ops.fault for op in code.ops)


def _dtype(value: Value) -> np.dtype[Any]:
    type = value.type
    return (type.element_type if isinstance(type, lect.ShapedType) else ops.unpack(type)[0]).dtype


def _lanes(value: Value) -> int:
    return ops.unpack(value.type)[1]


class _KernelWriter:
    def __init__(self, code: KernelCode, name: str, is_wide: bool) -> None:
        self.out = out = Writer()
        self._indices = Indices(out)
        self._names: dict[Value, str] = {}
        self._spilled = scratch.spilled(code)
        written = {op.operands[0] for op in code.ops if op.definition is ops.write}
        read = {op.operands[0] for op in code.ops if op.definition is ops.read}
        parameters = []
        for buffer in code.block.arguments:
            prefix, access = ("out", "") if buffer in written else ("in", "const ")
            self._names[buffer] = out.name(prefix)
            # What one thread reads back, another may have written, which `restrict` would deny.
            pointer = "*" if buffer in written & read else "*__restrict__ "
            parameters.append(f"{access}{type_name(_dtype(buffer))} {pointer}{self._names[buffer]}")
        # Sizes are numbered, as their own names are the user's and may be any text.
        parameters += [f"i64 size{at}" for at in range(len(code.symbols))]
        parameters += ["i64 tasks", "u8 *workspace", "i64 *fault"]
        out.line(f'extern "C" __global__ void __launch_bounds__({BLOCK}) {name}(')
        with out.scope("    " + ",\n    ".join(parameters) + ")"):
            out.line(f"typedef {'i64' if is_wide else 'i32'} Index;")
            out.line(f"const Index task = Index(blockIdx.x) * {BLOCK} + Index(threadIdx.x);")
            out.line("if (task < 0 || task >= Index(tasks)) return;")
            self._indices.define(indices.TASK, "task")
            for at, symbol in enumerate(code.symbols):
                self._indices.define(symbol, out.constant("Index", "n", f"size{at}"))
            for op in self._spilled:
                self._carve(op)
            self._block(code.block)

    def _carve(self, op: Operation) -> None:
        """Takes from the workspace a copy of some scratch for each block, or for each thread."""
        type, name = type_name(_dtype(op.result)), self.out.name("scratch")
        size = f"i64({self._indices.text(scratch.padded_bytes(op))})"
        own, all = ("blockIdx.x", "gridDim.x") if op.attribute("shared") else ("task", "tasks")
        self.out.line(f"{type} *const {name} = ({type} *)(workspace + {own} * {size});")
        self.out.line(f"workspace += {all} * {size};")
        self._names[op.result] = name

    def _block(self, block: lect.Block) -> None:
        for op in block:
            if op.results and op.has(lect.Pure) and not op.results[0].is_used:
                continue
            if name := ops.FUNCTION_NAMES.get(op.definition):
                operands = map(self._lane, op.operands)
                self._define(op.result, expressions.apply(name, _dtype(op.operands[0]), *operands))
            else:
                getattr(self, "_" + op.name.partition(".")[2])(op, *op.operands)

    def _lane(self, value: Value, lane: int | str = "l") -> str:
        return self._names[value] + (f"[{lane}]" if _lanes(value) > 1 else "")

    def _any(self, condition: Value) -> str:
        name = self._names[condition]
        return f"any_of({name})" if _lanes(condition) > 1 else name

    def _declare(self, value: Value) -> str:
        """Names a value, and gives its declaration."""
        name = self._names[value] = self.out.name("v")
        return f"{type_name(_dtype(value))} {name}" + f"[{_lanes(value)}]" * (_lanes(value) > 1)

    def _define(self, value: Value, expression: str) -> None:
        declaration = self._declare(value)
        if _lanes(value) == 1:
            self.out.line(f"const {declaration} = {expression};")
        else:
            self.out.line(f"{declaration}; {self._assignment(value, expression)}")

    def _assignment(self, value: Value, expression: str) -> str:
        return _for_lanes(_lanes(value), f"{self._lane(value)} = {expression};")

    def _literal(self, op: Operation) -> None:
        self._names[op.result] = expressions.literal(op.attribute("value"))

    def _index(self, op: Operation) -> None:
        self._define(op.result, self._indices.text(op.attribute("size")))

    def _select(self, op: Operation, *operands: Value) -> None:
        self._define(op.result, "{} ? {} : {}".format(*map(self._lane, operands)))

    def _cast(self, op: Operation, value: Value) -> None:
        converted = expressions.cast(self._lane(value), _dtype(value), _dtype(op.result))
        self._define(op.result, converted)

    def _bitcast(self, op: Operation, value: Value) -> None:
        if _lanes(value) == _lanes(op.result):
            type = type_name(_dtype(op.result))
            self._define(op.result, f"bit_cast<{type}>({self._lane(value)})")
            return
        source = self._names[value]
        if _lanes(value) == 1:  # A literal has no address.
            source = self.out.constant(type_name(_dtype(value)), "v", source)
        declaration, name = self._declare(op.result), self._names[op.result]
        self.out.line(f"{declaration}; memcpy(&{name}, &{source}, sizeof {name});")

    def _for(self, op: Operation) -> None:
        extent, name = op.attribute("extent"), self.out.name("k")
        type, end = self._indices.type(extent), self._indices.text(extent)
        self._indices.define(indices.bound_index(op), name, type)
        with self.out.scope(f"for ({type} {name} = 0; {name} < {end}; ++{name})"):
            self._block(op.regions[0].block)

    def _if(self, op: Operation, condition: Value) -> None:
        with self.out.scope(f"if ({self._any(condition)})"):
            self._block(op.regions[0].block)

    def _bind(self, op: Operation, value: Value) -> None:
        below, name, lanes = op.attribute("below"), self.out.name("j"), _lanes(value)
        # A bound may use a size that nothing else in the kernel does, so only its type is asked.
        type = self._indices.type(below)
        self._indices.define(indices.bound_index(op), name, type, lanes)
        if lanes == 1:
            self.out.line(f"const {type} {name} = {self._lane(value)};")
        else:
            self.out.line(
                f"{type} {name}[{lanes}]; LANES({lanes}) {name}[l] = {self._lane(value)};"
            )

    def _variable(self, op: Operation) -> None:
        self.out.line(self._declare(op.result) + ";")

    def _get(self, op: Operation, variable: Value) -> None:
        self._define(op.result, self._lane(variable))

    def _set(self, op: Operation, variable: Value, value: Value) -> None:
        self.out.line(self._assignment(variable, self._lane(value)))

    def _scratch(self, op: Operation) -> None:
        if op not in self._spilled:
            name = self._names[op.result] = self.out.name("scratch")
            space = "__shared__ " if op.attribute("shared") else ""
            array = f"{type_name(_dtype(op.result))} {name}[{max(op.result.type.shape[0], 1)}]"
            self.out.line(f"{space}__align__({PACKET_BYTES}) {array};")

    def _read(self, op: Operation, memory: Value, mask: Value | None = None) -> None:
        (offset,) = op.attribute("indices")
        element = f"{self._names[memory]}[{self._indices.text(offset)}]"
        picked = element if mask is None else f"{self._lane(mask)} ? {element} : 0"
        if packet := self._packet(memory, offset, mask):
            self.out.line(self._declare(op.result) + ";")
            whole = f"load({self._names[op.result]}, {packet[0]});"
            self._either(packet[1], whole, self._assignment(op.result, picked))
        else:
            self._define(op.result, picked)

    def _write(self, op: Operation, memory: Value, value: Value, mask: Value | None = None) -> None:
        (offset,) = op.attribute("indices")
        lanes = self._indices.lanes(offset)
        source = self._lane(value, "l" if lanes > 1 else 0)
        statement = f"{self._names[memory]}[{self._indices.text(offset)}] = {source};"
        if mask is not None:
            statement = f"if ({self._lane(mask) if lanes > 1 else self._any(mask)}) {statement}"
        if packet := self._packet(memory, offset, mask):
            vector = self._names[value]
            if _lanes(value) == 1:
                vector, type = self.out.name("v"), type_name(_dtype(value))
                self.out.line(f"{type} {vector}[{lanes}]; LANES({lanes}) {vector}[l] = {source};")
            whole = f"store({packet[0]}, {vector});"
            self._either(packet[1], whole, _for_lanes(lanes, statement))
        else:
            self.out.line(_for_lanes(lanes, statement))

    def _packet(
        self, memory: Value, offset: Size, mask: Value | None
    ) -> tuple[str, list[str]] | None:
        """The address of lanes that lie along memory, and what must hold to move them as one."""
        lanes = self._indices.lanes(offset)
        stride, start = sizes.split(offset, indices.lane_index(lanes)) or (None, 0)
        if stride != 1 or lanes.bit_count() != 1 or self._indices.lanes(start) > 1:
            return None
        address = f"&{self._names[memory]}[{self._indices.text(start)}]"
        conditions = []
        if mask is not None:
            name = self._names[mask]
            conditions.append(f"all_of({name})" if _lanes(mask) > 1 else name)
        if start % min(lanes, PACKET_BYTES // _dtype(memory).itemsize) != 0:
            if memory.op and memory.op not in self._spilled:
                return None  # On the chip, a branch costs more than single accesses do.
            conditions.append(f"is_aligned<{lanes}>({address})")
        return address, conditions

    def _either(self, conditions: list[str], whole: str, by_lane: str) -> None:
        if conditions:
            self.out.line(f"if ({' && '.join(conditions)}) {whole}")
            self.out.line(f"else {{ {by_lane} }}")
        else:
            self.out.line(whole)

    def _prefetch(self, op: Operation, memory: Value) -> None:
        """A GPU hides the wait for memory behind other warps."""

    def _entropy(self, op: Operation) -> None:
        """The cycle counter: an argument from the host would be frozen into a graph."""
        self._define(op.result, "u64(clock64())")

    def _fault(self, op: Operation, condition: Value, detail: Value | None = None) -> None:
        word = f"{op.attribute('code')} | {0 if detail is None else self._lane(detail)}"
        self.out.line(
            _for_lanes(_lanes(condition), f"if ({self._lane(condition)}) *fault = {word};")
        )

    def _fold(self, op: Operation, vector: Value) -> None:
        function, dtype = op.attribute("function"), _dtype(op.result)
        self.out.line(f"{self._declare(op.result)} = {self._lane(vector, 0)};")
        total = self._names[op.result]
        combined = expressions.apply(function, dtype, total, self._lane(vector, "l + 1"))
        self.out.line(f"LANES({_lanes(vector) - 1}) {total} = {combined};")

    def _shuffle(self, op: Operation, *vectors: Value) -> None:
        lanes = [self._lane(vector, lane) for vector in vectors for lane in range(_lanes(vector))]
        picked = ", ".join(lanes[at] for at in op.attribute("lanes"))
        self.out.line(f"const {self._declare(op.result)} = {{{picked}}};")

    def _intrinsic(self, op: Operation, *operands: Value) -> None:
        name = op.attribute("name")
        if name == "barrier":
            self.out.line("__syncthreads();")
        elif name == "exchange":
            self._define(op.result, "exchange({}, {})".format(*map(self._lane, operands)))
        else:
            raise LectError(f"CUDA's intrinsics are 'barrier' and 'exchange', not {name!r}")


def _for_lanes(lanes: int, statement: str) -> str:
    return f"LANES({lanes}) {statement}" if lanes > 1 else statement
