"""Any op of lect as an operator of torch, which the backend fuses with its neighbours."""

from __future__ import annotations

import functools
import operator
import threading
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal

import torch

import lect
from lect import LectError, OpDefinition, sizes
from lect_torch.converters import CUSTOM_OPS, ResultType
from lect_torch.tensors import numpy_dtype, to_array, to_tensor, torch_dtype

_SCHEMA_TYPES = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    lect.ElementType: "ScalarType",
}
_ON_SYMINTS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}

_declared: dict[OpDefinition, Callable[..., Any]] = {}
_lock = threading.Lock()


def custom_op(op: OpDefinition) -> Callable[..., Any]:
    """`op` for torch's tensors, without gradients. It takes what `op` takes.

    It also works outside `torch.compile` and under other backends, as a kernel of its own.
    """
    if not isinstance(op, OpDefinition):
        raise LectError(f"custom_op takes an op that a dialect declares, not {op!r:.60}")
    with _lock:
        if op not in _declared:
            _declared[op] = _CustomOp(op).declare(len(_declared))
        return _declared[op]


class _CustomOp:
    """In torch's schema every attribute is optional, so that the defaults stay the op's own."""

    def __init__(self, op: OpDefinition) -> None:
        self._op = op
        self._signature = signature = op.signature
        if signature.regions or not all(operand.is_tensor for operand in signature.operands):
            raise LectError(f"{op.name} takes more than tensors, which torch cannot give it")
        self._is_starred = any(operand.is_starred for operand in signature.operands)
        self._compiled = lect.jit(self._on_flat)

    def declare(self, number: int) -> Callable[..., Any]:
        name = self._op.name.replace(".", "_").replace("$", "_")
        # Two contexts may each have an op of one name.
        name += f"_{number}" if hasattr(torch.ops.lect, name) else ""
        declared = torch.library.custom_op(
            f"lect::{name}", self._compute, mutates_args=(), schema=self._schema()
        )
        declared.register_fake(self._infer)
        overload = getattr(torch.ops.lect, name).default
        CUSTOM_OPS[overload] = self._convert
        count, is_starred = len(self._signature.operands), self._is_starred
        is_many = self._signature.many_results

        def call(*operands: Any, **attributes: Any) -> Any:
            if is_starred:
                operands = (*operands[: count - 1], list(operands[count - 1 :]))
            results = overload(*operands, **attributes)
            return tuple(results) if is_many else results

        call.__doc__ = self._op.__doc__
        return call

    def _schema(self) -> str:
        forms = {"one": "Tensor {}", "optional": "Tensor? {}", "many": "Tensor[] {}"}
        operands = self._signature.operands
        parameters = [forms[operand.arity].format(operand.name) for operand in operands]
        for at in reversed(range(len(operands))):
            if operands[at].arity != "optional":
                break
            parameters[at] += "=None"
        attributes = [
            f"{self._schema_type(attribute.annotation, name)}? {name}=None"
            for name, attribute in self._signature.attributes.items()
        ]
        parameters += ["*", *attributes] if attributes else []
        return f"({', '.join(parameters)}) -> Tensor{'[]' * self._signature.many_results}"

    def _schema_type(self, hint: Any, name: str) -> str:
        origin = typing.get_origin(hint)
        inner = [item for item in typing.get_args(hint) if item not in (NoneType, Ellipsis)]
        if origin is Literal:
            return self._schema_type(type(inner[0]), name)
        if origin in (typing.Union, UnionType) and set(inner) == {int, lect.Dim}:
            return "SymInt"
        if origin is not None and len(set(inner)) == 1:
            return self._schema_type(inner[0], name) + "[]" * (origin in (Sequence, tuple, list))
        if hint not in _SCHEMA_TYPES:
            raise LectError(f"torch has no type for the attribute {name!r} of {self._op.name}")
        return _SCHEMA_TYPES[hint]

    def _apply(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        if self._is_starred:
            operands = [*operands[:-1], *operands[-1]]
        given = {
            name: numpy_dtype(value) if isinstance(value, torch.dtype) else value
            for name, value in attributes.items()
            if value is not None
        }
        return self._op(*operands, **given)

    def _convert(self, result: ResultType, /, *operands: Any, **attributes: Any) -> Any:
        return self._apply(operands, attributes)

    def _compute(self, *operands: Any, **attributes: Any) -> Any:
        arrays: list[Any] = []

        def position(tensor: torch.Tensor) -> int:
            arrays.append(to_array(tensor))
            return len(arrays) - 1

        positions = _mapped(position, torch.Tensor, operands)
        frozen = {name: _mapped(int, torch.SymInt, value) for name, value in attributes.items()}
        results = self._compiled(*arrays, positions=positions, attributes=tuple(frozen.items()))
        return [*map(to_tensor, results)] if self._signature.many_results else to_tensor(results)

    def _on_flat(self, *tensors: lect.Tensor, positions: Any, attributes: Any) -> Any:
        return self._apply(_mapped(tensors.__getitem__, int, positions), dict(attributes))

    def _infer(self, *operands: Any, **attributes: Any) -> Any:
        """The results' shapes, from building the op on tensors with torch's symbols in theirs."""
        ctx, block = lect.IrContext.instance(), lect.Block()
        symbols: dict[str, torch.SymInt] = {}
        names: dict[Any, str] = {}

        def size(value: Any) -> lect.Size:
            if isinstance(value, int) or value.node.expr.is_Integer:
                return int(value)
            name = names.setdefault(value.node.expr, f"s{len(names)}")
            symbols[name] = value
            return sizes.symbol(name)

        def placeholder(x: torch.Tensor) -> lect.Tensor:
            type = ctx.foundation.tensor_type([*map(size, x.shape)], numpy_dtype(x.dtype))
            return lect.Tensor(block.add_argument(type))

        def symbol(dim: lect.Dim) -> Any:
            if dim.name not in symbols:  # The op learns this size from its data.
                symbols[str(dim)] = torch.library.get_ctx().new_dynamic_size()
            return symbols[str(dim)]

        def empty(x: lect.Tensor) -> torch.Tensor:
            shape = [sizes.interpret(extent, symbol, _ON_SYMINTS) for extent in x.shape]
            return torch.empty(shape, dtype=torch_dtype(x.dtype), device="cpu")

        with lect.Builder(ctx, block):
            given = {name: _mapped(size, torch.SymInt, value) for name, value in attributes.items()}
            results = self._apply(_mapped(placeholder, torch.Tensor, operands), given)
        return [*map(empty, results)] if self._signature.many_results else empty(results)


def _mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `function` applied to each `kind` in it, and its lists as tuples."""
    if isinstance(value, (list, tuple)):
        return tuple(map(functools.partial(_mapped, function, kind), value))
    return function(value) if isinstance(value, kind) else value
