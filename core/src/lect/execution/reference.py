"""The `reference` target: an interpreter over NumPy kernels, and the oracle for all others."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lect.arrays.conversion import learn_symbols
from lect.errors import LectError
from lect.execution.executable import Executable
from lect.execution.host import HostRegion, is_held_in_carrier, run_on_host
from lect.execution.kernels import Kernel
from lect.execution.target import Target
from lect.ir.op_interfaces import AssertionLike, CallLike, ConstantLike
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.program import Program

Evaluator: TypeAlias = Callable[[Operation, list[Any]], Sequence[Any]]


class ReferenceTarget(Target):
    name = "reference"
    optimizes = False


class ReferenceExecutable(Executable):
    def __init__(self, program: Program, target: str = ReferenceTarget.name) -> None:
        self._block = _only_block(program.main.subject.regions[0])
        super().__init__(program)
        self.target, self._interpreter = target, Interpreter(program, target)

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        arrays, symbols = self.accept(inputs)
        results = self._interpreter.run_block(self._block, {}, symbols, arrays)
        return [_owned(result) for result in results]


def _owned(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_owned, result))
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result


class _Method(NamedTuple):
    """How an op is run, once `conditions` hold: by `kernel` if there is one, or else by `body`."""

    kernel: Kernel | None
    body: Block | None
    conditions: list[AssertionLike]


class Interpreter:
    """Runs ops as they stand: by a kernel of `target` or the reference, or else by their body."""

    def __init__(self, program: Program, target: str = ReferenceTarget.name) -> None:
        self._own_kernels = program.ir_context.kernels(target)
        self._functions = program.functions
        self._kernels = program.ir_context.kernels(ReferenceTarget.name)
        self._methods: dict[Operation, _Method] = {}

    def run_block(
        self,
        block: Block,
        outer: MutableMapping[Value, Any],
        symbols: dict[str, int],
        arguments: Sequence[Any],
    ) -> list[Any]:
        values: MutableMapping[Value, Any] = ChainMap({}, outer) if outer else {}
        symbols = dict(symbols)
        for argument, given in zip(block.arguments, arguments, strict=True):
            values[argument] = given
            if isinstance(argument.type, ShapedType):
                learn_symbols(argument.type, np.shape(given), symbols)
        waiting: dict[Value, int] = {}  # Users yet to run, so that arrays are freed early.
        terminator = block.terminator
        for op in block:
            operands = [values[operand] for operand in op.operands]
            if op is terminator:
                return operands
            results = self.run_op(op, operands, values, symbols)
            for result, computed in zip(op.results, results, strict=True):
                if result.is_used:
                    values[result] = computed
                    waiting[result] = len(result.users)
            for operand in waiting.keys() & op.operands:
                waiting[operand] -= 1
                if not waiting[operand]:
                    del values[operand]
        return []

    def run_op(
        self,
        op: Operation,
        operands: list[Any],
        values: MutableMapping[Value, Any],
        symbols: dict[str, int],
    ) -> Sequence[Any]:
        """Gives the op's results, and adds the sizes that it defines to `symbols`."""
        try:
            results = self._results(op, operands, values, symbols)
        except LectError as error:
            # Ops in a body have no location of their own, so their errors become those of `op`.
            if error.location or op.has(AssertionLike) or error.message.startswith(f"{op.name}: "):
                raise
            raise op.error(error.message, LectError) from error.__cause__
        for result, computed in zip(op.results, results, strict=True):
            if isinstance(result.type, ShapedType):
                learn_symbols(result.type, np.shape(computed), symbols)
        return results

    def _results(
        self,
        op: Operation,
        operands: list[Any],
        values: MutableMapping[Value, Any],
        symbols: dict[str, int],
    ) -> Sequence[Any]:
        if constant := op.interface(ConstantLike):
            return [constant.value]
        if assertion := op.interface(AssertionLike):
            assertion.check(symbols)
            return []
        if call := op.interface(CallLike):
            return self._call(call.callee, operands)
        method = self._methods.get(op) or self._methods.setdefault(op, self._method(op))
        for condition in method.conditions:
            condition.check(symbols)
        if method.kernel is None:
            if method.body is None:
                raise LectError("has neither a body nor a kernel for the reference")
            return self.run_block(method.body, {}, symbols, operands)
        run = self.run_block
        regions = [
            HostRegion(r, symbols, functools.partial(run, _only_block(r), values, symbols))
            for r in op.regions
        ]
        return run_on_host(op, method.kernel, operands, symbols, regions)

    def _call(self, callee: str, arguments: list[Any]) -> list[Any]:
        block = _only_block(self._functions[callee].subject.regions[0])
        try:
            # The callee's sizes are its own, even where their names are the caller's.
            return self.run_block(block, {}, {}, arguments)
        except RecursionError:
            raise LectError(f"the calls of @{callee} are nested too deeply") from None

    def _method(self, op: Operation) -> _Method:
        kernel = self._own_kernels.select(op)
        if kernel is None and self._own_kernels is not self._kernels:
            kernel = self._kernels.select(op)
        if op.definition is None:
            return _Method(None, None, [])
        instance = op.definition.instance(op)
        if kernel is None:
            return _Method(None, instance.body, [])
        if kernel.is_traced:
            return _Method(None, kernel.trace(op).body, instance.conditions())
        return _Method(kernel, None, instance.conditions())

    def evaluator(self, op: Operation) -> Evaluator:
        """A quick way to run all ops that have the kind, attributes and static types of `op`."""

        def in_full(op: Operation, operands: list[Any]) -> Sequence[Any]:
            return self.run_op(op, operands, {}, {})

        definition, kernel, select = op.definition, self._kernels.select(op), self._kernels.select
        if definition is None or kernel is None or kernel.is_traced:
            return in_full
        if definition.signature.flexible or definition.signature.many_results:
            return in_full
        keywords, type = definition.keywords(op), op.result.type
        if is_held_in_carrier(type.element_type):
            return in_full
        expected = np.ndarray, type.element_type.dtype, type.shape

        @np.errstate(all="ignore")
        def directly(op: Operation, operands: list[Any]) -> Sequence[Any]:
            if select(op) is kernel:
                try:
                    array = np.asanyarray(kernel.fn(*operands, **keywords)).view()
                except Exception:
                    return in_full(op, operands)  # It words the error.
                if (array.__class__, array.dtype, array.shape) == expected:
                    array.setflags(write=False)
                    return (array,)
            return in_full(op, operands)

        return directly


def _only_block(region: Region) -> Block:
    if len(region.blocks) != 1 and region.parent is not None:
        count = len(region.blocks)
        raise region.parent.error(f"has a region of {count} blocks; only one can run", LectError)
    return region.block
