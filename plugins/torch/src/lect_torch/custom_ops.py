"""Any op of lect as an operator of torch, which the backend fuses with its neighbours."""

from __future__ import annotations

import functools
import json
import operator
import threading
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal

import torch

import lect
import lect_autodiff
from lect import LectError, OpDefinition, sizes
from lect_torch import cuda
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
    """`op` for torch's tensors, with the gradient that lect derives. It takes what `op` takes.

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
        self._compiled, self._compiled_vjp = _Compiled(self._on_flat), _Compiled(self._vjp)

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
        self._declare_gradient(declared, name)
        count, is_starred = len(self._signature.operands), self._is_starred
        is_many = self._signature.many_results

        def call(*operands: Any, **attributes: Any) -> Any:
            if is_starred:
                operands = (*operands[: count - 1], list(operands[count - 1 :]))
            results = overload(*operands, **attributes)
            return tuple(results) if is_many else results

        call.__doc__ = self._op.__doc__
        return call

    def _declare_gradient(self, forward: Any, name: str) -> None:
        """The gradient is an operator too, so that `torch.compile` can trace through it."""
        tensors = "Tensor?[] cotangents, Tensor[] tensors, int[] wanted, str positions"
        parameters = ", ".join([tensors, *self._attribute_schemas()])
        backward = torch.library.custom_op(
            f"lect::{name}_backward",
            self._compute_vjp,
            mutates_args=(),
            schema=f"({parameters}) -> Tensor[]",
        )

        @backward.register_fake  # type: ignore[untyped-decorator,unused-ignore]
        def _(cotangents: Any, tensors: Any, wanted: Any, positions: str, **_: Any) -> Any:
            return [tensors[at].new_empty(tensors[at].shape) for at in wanted]

        def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            tensors, ctx.positions = _flattened(inputs)
            ctx.attributes = keyword_only_inputs or {}
            ctx.wanted = [at for at, x in enumerate(tensors) if x.requires_grad]
            ctx.save_for_backward(*tensors)

        def pull_back(ctx: Any, given: Any) -> Any:
            cotangents = given if isinstance(given, list) else [given]
            found = backward(
                cotangents,
                [*ctx.saved_tensors],
                ctx.wanted,
                json.dumps(ctx.positions),
                **ctx.attributes,
            )
            by_position = dict(zip(ctx.wanted, found, strict=True))
            gradients = _mapped(by_position.get, int, ctx.positions)
            return tuple(list(each) if isinstance(each, tuple) else each for each in gradients)

        forward.register_autograd(pull_back, setup_context=save)

    def _compute_vjp(
        self, cotangents: Any, tensors: Any, wanted: Any, positions: str, **attributes: Any
    ) -> Any:
        given, places = _flattened(cotangents)
        return self._compiled_vjp(
            *tensors,
            *given,
            positions=_mapped(int, int, json.loads(positions)),
            cotangents=places,
            wanted=tuple(wanted),
            attributes=_frozen(attributes),
        )

    def _vjp(self, *tensors: lect.Tensor, cotangents: Any, wanted: Any, **static: Any) -> Any:
        first = len(tensors) - sum(at is not None for at in cotangents)

        def function(*varied: lect.Tensor) -> list[lect.Tensor]:
            operands = dict(enumerate(tensors)) | dict(zip(wanted, varied, strict=True))
            results = self._on_flat(*operands.values(), **static)
            pairs = zip(
                results if self._signature.many_results else [results], cotangents, strict=True
            )
            return [result for result, at in pairs if at is not None]

        return lect_autodiff.vjp(function, *[tensors[at] for at in wanted])[1](tensors[first:])

    def _attribute_schemas(self) -> list[str]:
        attributes = [
            f"{self._schema_type(attribute.annotation, name)}? {name}=None"
            for name, attribute in self._signature.attributes.items()
        ]
        return ["*", *attributes] if attributes else []

    def _schema(self) -> str:
        forms = {"one": "Tensor {}", "optional": "Tensor? {}", "many": "Tensor[] {}"}
        operands = self._signature.operands
        parameters = [forms[operand.arity].format(operand.name) for operand in operands]
        for at in reversed(range(len(operands))):
            if operands[at].arity != "optional":
                break
            parameters[at] += "=None"
        parameters += self._attribute_schemas()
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
        tensors, positions = _flattened(operands)
        results = self._compiled(*tensors, positions=positions, attributes=_frozen(attributes))
        return results if self._signature.many_results else results[0]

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
            return torch.empty(
                shape, dtype=torch_dtype(x.dtype), device=cuda.common_device(operands)
            )

        with lect.Builder(ctx, block):
            given = {name: _mapped(size, torch.SymInt, value) for name, value in attributes.items()}
            results = self._apply(_mapped(placeholder, torch.Tensor, operands), given)
        return [*map(empty, results)] if self._signature.many_results else empty(results)


class _Compiled:
    """`lect.jit`, from torch's tensors to a list of them on the same device."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._jit = functools.cache(functools.partial(lect.jit, function))

    def __call__(self, *tensors: torch.Tensor, **static: Any) -> list[torch.Tensor]:
        if all(tensor.is_cpu for tensor in tensors):
            return [*map(to_tensor, _listed(self._jit()(*map(to_array, tensors), **static)))]
        with cuda.on_stream_of(device := cuda.common_device(tensors)):
            results = self._jit(target="cuda")(*map(cuda.as_argument, tensors), **static)
            return [cuda.as_result(result, device) for result in _listed(results)]


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, list | tuple) else [results]


def _mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `function` applied to each `kind` in it, and its lists as tuples."""
    if isinstance(value, (list, tuple)):
        return tuple(map(functools.partial(_mapped, function, kind), value))
    return function(value) if isinstance(value, kind) else value


def _flattened(nested: Any) -> tuple[list[torch.Tensor], Any]:
    """The tensors in nested lists, and those lists with each tensor's position in its place."""
    tensors: list[torch.Tensor] = []

    def position(tensor: torch.Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    return tensors, _mapped(position, torch.Tensor, nested)


def _frozen(attributes: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, _mapped(int, torch.SymInt, value)) for name, value in attributes.items())
