"""Writes a cluster as one block of kernel IR, with a bounds check on each index not proved."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.checking import CheckingCloner, GuardingCloner
from lect_kernel.compiler.cloning import KernelCloner, Readable, both
from lect_kernel.compiler.functions import constant_of
from lect_kernel.compiler.fuse.dataflow import Dataflow, is_packed
from lect_kernel.compiler.fuse.producers import Cluster
from lect_kernel.compiler.storage import Stored
from lect_kernel.evaluation import carried
from lect_kernel.language import loops, ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.indices import binding
from lect_kernel.language.memory import Memory
from lect_kernel.language.scalar import Scalar, as_size, index, rounded, scalar, where


class Site(NamedTuple):
    """A constant in the formula of `fused`: a literal, or what is added to an op's index."""

    fused: Operation
    op: Operation
    axis: int = 0


class Offset(NamedTuple):
    """Adds `operand * step + rest` to an index. The operand is an int64 in `range(below)`."""

    operand: Value[Any]
    below: int
    step: int
    rest: int


class FusionSignature:
    """A cluster's ops in a fixed order, and its inputs. Equal keys mean equal bodies."""

    def __init__(self, cluster: Cluster, flow: Dataflow) -> None:
        self.cluster, self.flow = cluster, flow
        self.ops = [cluster.root]
        self.inputs: list[Value[Any]] = []
        self.literals: dict[Value, Any] = {}
        self.scalars: dict[Site | Value, Value[Any]] = {}
        """The inputs that stand for literals."""
        self.offsets: dict[Site, Offset] = {}
        names: dict[Value, Hashable] = {}
        for op in self.ops:
            for value in op.operands:
                if value in names:
                    continue
                if value.op and (value.op in cluster.inlined or value.op is cluster.launch):
                    names[value] = -len(self.ops)
                    self.ops.append(value.op)
                elif (constant := constant_of(value)) and sizes.product(value.type.shape) == 1:
                    self.literals[value] = carried(constant.value, value.type.element_type)
                    names[value] = len(self.literals)
                else:
                    names[value] = len(self.inputs), is_packed(value)
                    self.inputs.append(value)
        self.operand_names = tuple(
            tuple([names[value] for value in op.operands]) for op in self.ops
        )
        # A formula's bounds checks depend on the guards of its block, so it has its own identity.
        kernels = [flow.formulas.get(op) or flow.kernels[op] for op in self.ops]
        self.key: Hashable = (
            *kernels,
            self.operand_names,
            *[x.tobytes() for x in self.literals.values()],
        )

    def add_scalar(self, literal: Site | Value, operand: Value[Any]) -> None:
        self.scalars[literal] = operand
        self.inputs.append(operand)

    def add_offset(self, site: Site, offset: Offset) -> None:
        self.offsets[site] = offset
        if offset.operand not in self.inputs:
            self.inputs.append(offset.operand)


class Blame(NamedTuple):
    """What a fault code stands for: the op at `position` in the signature, and the index."""

    position: int
    check: ops.BoundsCheck | None


class Body(NamedTuple):
    """Fault code n in `block` is `faults[n - 1]`."""

    block: lect.Block
    faults: list[Blame]


def write_stage(signature: FusionSignature) -> Body:
    """The formula of a `kernel.stage`, whose arguments are the inputs."""
    root = signature.cluster.root
    formula = signature.flow.formulas[root]
    with Emitter(root.ir_context) as emitter:
        for extent in formula.shape:
            emitter.symbol(extent)
        memories = {v: Memory(emitter.block.add_argument(v.type)) for v in signature.inputs}
        elements = _Elements(signature, memories)
        values = _FormulaInliner(elements, root, formula.indices, None).run_all(formula.block)
        emitter.give(*[value.value for value in values])
    return Body(emitter.block, elements.faults)


def write_launch(signature: FusionSignature) -> Body:
    """The body of a `kernel.parallel`: a loop kernel, between its views and its epilogue."""
    cluster = signature.cluster
    launch = cluster.launch or cluster.root
    block = signature.flow.kernels[launch].regions[0].block
    with Emitter(launch.ir_context) as emitter:
        memories = {v: Stored.argument(v.type, is_packed(v)) for v in signature.inputs}
        results: list[Any] = [Stored.argument(value.type) for value in cluster.root.results]
        elements = _Elements(signature, memories)
        if cluster.launch:
            results = [_Epilogue(elements, results[0])]
        operands = [elements.memories.get(v) or _View(elements, v) for v in launch.operands]
        values = dict(zip(block.arguments, [*operands, *results], strict=True))
        is_checked = signature.flow.kernels[launch].attribute("checked")
        (_CheckedLaunchCloner if is_checked else _LaunchCloner)(elements, launch, values).run(block)
    return Body(emitter.block, elements.faults)


class _Elements:
    """Any element of any value of a cluster."""

    def __init__(self, signature: FusionSignature, memories: Mapping[Value, Readable]) -> None:
        self.signature, self.flow = signature, signature.flow
        self.memories = dict(memories)
        # The operands that stand for constants are read here, outside all loops and masks.
        operands = [*signature.scalars.values(), *[o.operand for o in signature.offsets.values()]]
        read = {
            operand: self.memories.pop(operand).read([0] * len(operand.type.shape))
            for operand in dict.fromkeys(operands)
        }
        self.given: dict[Site | Value, Scalar] = {
            literal: scalar(read[operand], operand.type.element_type.carrier)
            for literal, operand in signature.scalars.items()
        }
        self._shifts = {
            site: as_size(read[offset.operand], offset.below) * offset.step + offset.rest
            for site, offset in signature.offsets.items()
        }
        self.generation = 0
        self.faults: list[Blame] = []

    def of(self, value: Value[Any], indices: Sequence[Size], mask: Scalar | None) -> Scalar:
        if value in self.given:
            return self.given[value]
        if value in self.signature.literals:
            return scalar(self.signature.literals[value].reshape(()))
        known: dict[Hashable, Scalar] = Emitter.current().known
        key = (value, self.generation, None if mask is None else mask.value, *indices)
        if key not in known:
            element = value.type.element_type
            if value in self.memories:
                found = self.memories[value].read(indices, mask)
            else:
                assert value.op is not None
                found = self.compute(value.op, indices, mask)
                found = found if self.flow.is_view(value.op) else rounded(found, element)
            known[key] = found if found.size is not None else scalar(found, element.carrier)
        return known[key]

    def shifted(self, index: Size, fused: Operation, op: Operation, axis: int = 0) -> Size:
        """An index of an op in a formula, with the offset that the kernel is launched with."""
        return index + self._shifts.get(Site(fused, op, axis), 0) if self._shifts else index

    def compute(self, op: Operation, indices: Sequence[Size], mask: Scalar | None) -> Scalar:
        inliner = _FormulaInliner(self, op, indices, mask)
        result: Scalar = inliner.run(self.flow.formulas[op].block)
        return result

    def fault(
        self, op: Operation, condition: Scalar, detail: Scalar | None, check: ops.BoundsCheck | None
    ) -> None:
        if (blame := Blame(self.signature.ops.index(op), check)) not in self.faults:
            self.faults.append(blame)
        loops.emit_fault(condition, detail, 1 + self.faults.index(blame))


class _LaunchCloner(KernelCloner):
    def __init__(self, elements: _Elements, launch: Operation, values: Mapping[Value, Any]) -> None:
        super().__init__(values, {})
        self._elements, self._launch = elements, launch

    def on_fault(self, op: Operation, condition: Scalar, detail: Scalar | None = None) -> None:
        self.fault(condition, detail, op.attribute("check"))

    def fault(self, condition: Scalar, detail: Scalar | None, check: Any) -> None:
        self._elements.fault(self._launch, condition, detail, check)


class _CheckedLaunchCloner(_LaunchCloner, GuardingCloner):
    pass


class _FormulaInliner(CheckingCloner):
    def __init__(
        self, elements: _Elements, op: Operation, indices: Sequence[Size], mask: Scalar | None
    ) -> None:
        formula = elements.flow.formulas[op]
        arguments = dict(zip(formula.block.arguments, op.operands, strict=True))
        super().__init__(arguments, binding(indices))
        self._elements, self._op, self._mask = elements, op, mask
        self._accesses = formula.accesses

    def on_literal(self, op: Operation) -> Scalar:
        given = self._elements.given.get(Site(self._op, op))
        return super().on_literal(op) if given is None else given

    def on_index(self, op: Operation) -> Scalar:
        return index(self._elements.shifted(self.size(op.attribute("size")), self._op, op))

    def checked_index(self, load: Operation, axis: int, size: Size) -> tuple[Size, bool]:
        shifted = self._elements.shifted(self.size(size), self._op, load, axis)
        return shifted, axis in self._accesses[load].checked_axes

    def load(self, tensor: Value[Any], indices: Sequence[Size], inside: Scalar) -> Scalar:
        return self._elements.of(tensor, indices, both(self._mask, inside))

    def on_carried(self, op: Operation) -> Scalar:
        emitter = Emitter.current()
        with emitter.region() as region:
            emitter.give(self.run(op.regions[0].block).value)
        attributes = {"result": op.attribute("result")}
        return Scalar(emitter.emit(ops.carried, (), [op.result.type], attributes, [region]).result)

    def fault(self, condition: Scalar, detail: Scalar, check: ops.BoundsCheck) -> None:
        failed = condition if self._mask is None else condition & self._mask
        self._elements.fault(self._op, failed, detail, check)


@dataclass(frozen=True)
class _View:
    """An operand of a loop kernel that is computed where it is read."""

    elements: _Elements
    value: Value[Any]

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        found = self.elements.of(self.value, key, mask)
        is_masked = mask is None or self._base(())[0] is not None
        return found if is_masked else where(mask, found, scalar(0, found.element))

    def prefetch(self, key: Sequence[Size], level: int) -> None:
        memory, indices = self._base(key)
        if isinstance(memory, Stored):
            memory.prefetch(indices, level)

    def _base(self, key: Sequence[Size]) -> tuple[Readable | None, Sequence[Size]]:
        elements, value = self.elements, self.value
        while value not in elements.memories:
            if value.op is None or not elements.flow.is_view(value.op):
                return None, key
            ((load, view),) = elements.flow.formulas[value.op].accesses.items()
            indices = [sizes.substitute(i, binding(key)) for i in view.indices if i is not None]
            key = [elements.shifted(i, value.op, load, axis) for axis, i in enumerate(indices)]
            value = value.op.operands[view.operand]
        return elements.memories[value], key


@dataclass(frozen=True)
class _Epilogue:
    """The result of a loop kernel: a write computes the root's element, and stores that."""

    elements: _Elements
    destination: Stored

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        cluster = self.elements.signature.cluster
        assert cluster.launch is not None
        element = cluster.launch.result.type.element_type
        for access in reversed(cluster.path):
            key = access.invert(key)
        self.elements.given[cluster.launch.result] = rounded(
            scalar(value, element.carrier), element
        )
        self.elements.generation += 1
        self.destination.write(key, self.elements.compute(cluster.root, key, mask), mask)
