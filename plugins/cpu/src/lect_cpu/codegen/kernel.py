"""One kernel as an LLVM module, with the entry point that the runtime calls.

The entry point's arguments, in its slots, are the buffers, the sizes and then the workspace.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

import lect
from lect import Operation, Size, Value, sizes
from lect_cpu.codegen import arithmetic
from lect_cpu.codegen.addressing import Addressing, Flat
from lect_cpu.codegen.tables import LARGEST_TABLE
from lect_cpu.codegen.values import VectorBuilder, lanes_of, llvm_type, scalar_type, with_lanes
from lect_cpu.ir_builder import I8, I32, I64, POINTER, QuickBuilder, uniform
from lect_cpu.processor import Processor
from lect_kernel.targets import ALIGNMENT, KernelCode, byte_count, indices, ops

_LARGEST_ON_STACK = 8192


def generate(code: KernelCode, name: str, processor: Processor) -> str:
    module = ir.Module()
    body = _Body(module, code, name, processor).function
    entry = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [POINTER, POINTER, I64, I64, I64]), name
    )
    words, slots, begin, end, worker = entry.args
    builder = QuickBuilder(entry.append_basic_block())
    arguments = []
    for at, parameter in enumerate(body.args[:-4]):
        slot = builder.load(builder.gep(slots, [I64(at)], source_etype=I32), typ=I32)
        arguments.append(
            builder.load(builder.gep(words, [slot], source_etype=I64), typ=parameter.type)
        )
    builder.call(body, [*arguments, words, begin, end, worker])
    builder.ret_void()
    return str(module)


def workspace_bytes(code: KernelCode) -> Size:
    """What one thread needs for the scratch memory that is not on its stack."""
    return sum(filter(_is_in_workspace, map(_padded, code.scratch_bytes)))


def _padded(size: Size) -> Size:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


def _is_in_workspace(size: Size) -> bool:
    return not sizes.nonnegative(_LARGEST_ON_STACK - size)


class _Body:
    """The kernel proper. It is a function of its own so that its buffers can be `noalias`."""

    def __init__(
        self, module: ir.Module, code: KernelCode, name: str, processor: Processor
    ) -> None:
        buffers, known = code.block.arguments, code.parameters
        types = [*[POINTER] * len(buffers), *[I64] * len(known), POINTER, POINTER, I64, I64, I64]
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), f"{name}_body")
        self.function.linkage = "internal"
        self.function.attributes.add("nounwind")
        for argument in self.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")
        *arguments, workspace, self._words, begin, end, worker = self.function.args
        self._processor = processor
        self._frame = ir.IRBuilder(self.function.append_basic_block("frame"))
        self._builder = builder = VectorBuilder(self.function.append_basic_block("start"))
        start = builder.block
        self._addressing = Addressing(builder, processor, self._on_stack(8))
        self._addressing.parameters.update(zip(known, arguments[len(buffers) :], strict=True))
        self._values: dict[Value, Any] = {
            buffer: Flat(pointer, scalar_type(buffer.type.element_type.dtype), *buffer.type.shape)
            for buffer, pointer in zip(buffers, arguments, strict=False)
        }
        for buffer, pointer in zip(buffers, arguments, strict=False):
            if isinstance(size := byte_count(buffer.type), int) and size <= LARGEST_TABLE:
                pointer.attributes.dereferenceable = size  # So it is loaded ahead of all loops.
        own = builder.mul(worker, self._addressing.index(workspace_bytes(code)))
        self._workspace = Flat(builder.gep(workspace, [own], source_etype=I8), I8)
        self._workspace_used: Size = 0
        self._addressing.symbols.update(zip(indices.TASK_RANGE, (begin, end), strict=True))
        with self._loop(indices.TASK, begin, end):
            self._block(code.block)
        builder.ret_void()
        self._frame.branch(start)

    def _on_stack(self, size: int) -> ir.Value:
        place = self._frame.alloca(ir.ArrayType(I8, size))
        place.align, place.type = ALIGNMENT, POINTER
        return place

    @contextmanager
    def _loop(self, symbol: sizes.Index, begin: ir.Value, end: ir.Value) -> Iterator[None]:
        builder, before = self._builder, self._builder.block
        body, after = builder.append_basic_block("loop"), builder.append_basic_block("next")
        builder.cbranch(builder.icmp_signed("<", begin, end), body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(begin, before)
        self._addressing.bind(symbol, index)
        with self._addressing.scope():
            yield
        following = builder.add(index, I64(1), flags=["nuw", "nsw"])
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, end), body, after)
        builder.position_at_end(after)

    def _block(self, block: lect.Block) -> None:
        for op in block:
            if op.results and op.has(lect.Pure) and not op.results[0].is_used:
                continue
            operands = [self._values[operand] for operand in op.operands]
            if name := ops.FUNCTION_NAMES.get(op.definition):
                kind = ops.unpack(op.operands[0].type)[0].kind
                result = self._apply(name, kind, *self._spread(op, operands))
            else:
                result = getattr(self, "_" + op.name.partition(".")[2])(op, *operands)
            if op.results:
                self._values[op.results[0]] = result

    def _apply(self, name: str, kind: str, *operands: ir.Value) -> ir.Value:
        return arithmetic.apply(self._builder, self._processor, name, kind, *operands)

    def _spread(self, op: Operation, operands: Any) -> list[ir.Value]:
        return [self._builder.spread(value, ops.unpack(op.result.type)[1]) for value in operands]

    def _literal(self, op: Operation) -> ir.Value:
        value, type = op.attribute("value"), llvm_type(op.result.type)
        if value.dtype.kind != "f":
            return type(int(value))
        bits = value.view(f"int{8 * value.itemsize}")  # By its bits, to keep a NaN's payload.
        return scalar_type(bits.dtype)(int(bits)).bitcast(type)

    def _index(self, op: Operation) -> ir.Value:
        return self._spread(op, [self._addressing.index(op.attribute("size"))])[0]

    def _select(self, op: Operation, condition: ir.Value, *sides: ir.Value) -> ir.Value:
        return self._builder.select(condition, *self._spread(op, sides))

    def _cast(self, op: Operation, value: ir.Value) -> ir.Value:
        source, target = (ops.unpack(v.type)[0].dtype for v in (op.operands[0], op.result))
        return arithmetic.cast(self._builder, value, source, target)

    def _bitcast(self, op: Operation, value: ir.Value) -> ir.Value:
        return self._builder.bitcast(value, llvm_type(op.result.type))

    def _for(self, op: Operation) -> None:
        with self._loop(
            indices.bound_index(op), I64(0), self._addressing.index(op.attribute("extent"))
        ):
            self._block(op.regions[0].block)

    def _if(self, op: Operation, condition: ir.Value) -> None:
        with self._only_if(condition):
            self._block(op.regions[0].block)

    @contextmanager
    def _only_if(self, condition: ir.Value) -> Iterator[ir.Value]:
        builder = self._builder
        body, after = builder.append_basic_block("then"), builder.append_basic_block("after")
        branch = builder.cbranch(builder.any(condition), body, after)
        builder.position_at_end(body)
        with self._addressing.scope():
            yield branch
        builder.branch(after)
        builder.position_at_end(after)

    def _bind(self, op: Operation, value: ir.Value) -> None:
        self._addressing.bind(indices.bound_index(op), value)

    def _variable(self, op: Operation) -> dict[range, ir.Value]:
        """A place for each run of lanes. Between blocks, LLVM breaks a vector into scalars unless
        its length is a power of two, so 24 lanes are kept as 16 and 8."""
        element, lanes = ops.unpack(op.result.type)
        places, start = {}, 0
        while start < lanes:
            count = 1 << (lanes - start).bit_length() - 1
            type = with_lanes(scalar_type(element.dtype), count)
            places[range(start, start + count)] = self._frame.alloca(type)
            start += count
        return places

    def _get(self, op: Operation, places: dict[range, ir.Value]) -> ir.Value:
        parts = [self._builder.load(place, place.allocated_type) for place in places.values()]
        return self._builder.pick(parts, range(ops.unpack(op.result.type)[1]))

    def _set(self, op: Operation, places: dict[range, ir.Value], value: ir.Value) -> None:
        whole = self._builder.spread(value, ops.unpack(op.operands[0].type)[1])
        for lanes, place in places.items():
            self._builder.store(self._builder.pick([whole], lanes), place)

    def _scratch(self, op: Operation) -> Flat:
        size = _padded(byte_count(op.result.type))
        element = scalar_type(op.result.type.element_type.dtype)
        if not _is_in_workspace(size):
            return Flat(
                self._on_stack(size if isinstance(size, int) else _LARGEST_ON_STACK), element
            )
        pointer = self._addressing.address(self._workspace, self._workspace_used)
        self._workspace_used += size
        return Flat(pointer, element)

    def _read(self, op: Operation, memory: Flat, mask: ir.Value | None = None) -> ir.Value:
        (offset,) = op.attribute("indices")
        if mask and any(user.definition is ops.select for user in op.operands[1].users):
            mask = self._addressing.unshared(mask)
        return self._addressing.read(memory, offset, ops.unpack(op.result.type)[1], mask)

    def _write(
        self, op: Operation, memory: Flat, value: ir.Value, mask: ir.Value | None = None
    ) -> None:
        self._addressing.write(memory, op.attribute("indices")[0], value, mask)

    def _prefetch(self, op: Operation, memory: Flat) -> None:
        address = self._addressing.address(memory, op.attribute("indices")[0])
        for_reading, locality, is_data = I32(0), I32(4 - op.attribute("level")), I32(1)
        self._builder.overloaded(
            "prefetch", address, for_reading, locality, is_data, result=ir.VoidType()
        )

    def _entropy(self, op: Operation) -> ir.Value:
        place = self._on_stack(8)
        self._builder.call_named("getentropy", I32, place, I64(8))
        return self._builder.load(place, typ=I64)

    def _fault(self, op: Operation, condition: ir.Value, detail: ir.Value | None = None) -> None:
        builder, word = self._builder, I64(op.attribute("code"))
        with self._only_if(condition) as branch:
            branch.set_weights([1, 10_000])
            if detail is not None and lanes_of(detail) > 1:
                failing = builder.select(condition, detail, uniform(detail.type, -(2**63)))
                detail = builder.overloaded("vector.reduce.smax", failing, result=I64)
            builder.store(word if detail is None else builder.or_(detail, word), self._words)

    def _fold(self, op: Operation, vector: ir.Value) -> ir.Value:
        name, kind, pick = op.attribute("function"), op.result.type.kind, self._builder.pick
        odd = []
        while (lanes := lanes_of(vector)) > 1:
            half = lanes // 2
            if lanes % 2:
                odd.append(pick([vector], [lanes - 1]))
            halves = pick([vector], range(half)), pick([vector], range(half, 2 * half))
            vector = self._apply(name, kind, *halves)
        for lane in odd:
            vector = self._apply(name, kind, vector, lane)
        return vector

    def _shuffle(self, op: Operation, *vectors: ir.Value) -> ir.Value:
        return self._builder.pick(vectors, op.attribute("lanes"))

    def _intrinsic(self, op: Operation, *operands: ir.Value) -> ir.Value:
        result = llvm_type(op.result.type) if op.results else ir.VoidType()
        return self._builder.call_named(op.attribute("name"), result, *operands)
