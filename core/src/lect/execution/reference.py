"""The `reference` target: an interpreter over NumPy kernels, and the oracle for all others."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from lect.errors import LectError
from lect.execution.arrays import learn_symbols
from lect.execution.executable import Executable
from lect.execution.host import HostRegion, check_assertion, run_on_host
from lect.execution.target import CompileOptions, Target
from lect.ir.interfaces import AssertionLike, CallLike, ConstantLike, ShapedType
from lect.ir.operation import Block, Operation, Value
from lect.ir.program import Program


class ReferenceTarget(Target):
    name = "reference"
    optimizes = False

    def compile(self, program: Program, options: CompileOptions) -> Executable:
        return ReferenceExecutable(program)


class ReferenceExecutable(Executable):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._block = program.main.block
        self._interpreter = Interpreter(program)

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        arrays, symbols = self.accept(inputs)
        results = self._interpreter.run_block(self._block, {}, symbols, arrays)
        return [np.array(r, order="C") if isinstance(r, np.ndarray) else r for r in results]


class Interpreter:
    """Runs ops as they stand: each by its NumPy kernel, or else by its body."""

    def __init__(self, program: Program) -> None:
        self._functions = program.functions
        self._kernels = program.ir_context.kernels(ReferenceTarget.name)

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
        if constant := op.interface(ConstantLike):
            return [constant.value]
        if assertion := op.interface(AssertionLike):
            check_assertion(assertion, symbols)
            return []
        if call := op.interface(CallLike):
            return self._run_body(op, self._functions[call.callee].block, operands, symbols)
        kernel = self._kernels.select(op)
        body = None
        if op.definition:
            body = (
                kernel.trace(op) if kernel and kernel.is_traced else op.definition.instance(op)
            ).body
        if kernel is None or kernel.is_traced:
            if body is None:
                raise op.error("has neither a body nor a kernel for the reference", LectError)
            return self._run_body(op, body, operands, symbols)
        for inner in body or ():
            stated = inner.interface(AssertionLike)
            if (
                stated
                and not isinstance(stated.size, int)
                and stated.size.symbols <= symbols.keys()
            ):
                self._located(op, functools.partial(check_assertion, stated, symbols))
        regions = [
            HostRegion(r, symbols, functools.partial(self.run_block, r.block, values, symbols))
            for r in op.regions
        ]
        return run_on_host(op, kernel, operands, symbols, regions)

    def _run_body(
        self, op: Operation, body: Block, operands: list[Any], symbols: dict[str, int]
    ) -> Sequence[Any]:
        results = self._located(op, lambda: self.run_block(body, {}, symbols, operands))
        for result, computed in zip(op.results, results, strict=True):
            if isinstance(result.type, ShapedType):
                learn_symbols(result.type, computed.shape, symbols)
        return results  # type: ignore[no-any-return]

    @staticmethod
    def _located(op: Operation, action: Any) -> Any:
        """Ops in a body have no location of their own, so their errors become those of `op`."""
        try:
            return action()
        except LectError as error:
            if error.location:
                raise
            raise op.error(error.message, LectError) from error.__cause__
