"""A function of a module, as a value that a host can hold, call and pass on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lect.arrays.conversion import as_array, check_unmasked
from lect.compilation.compiler import compile
from lect.errors import InputError, LectError, suggestion
from lect.execution.executable import Executable
from lect.host.containers import DenseHostTensor, TensorMap
from lect.host.extraction import extract
from lect.host.values import Value, ValueRef
from lect.ir.builder import Builder
from lect.ir.scopes import call_results
from lect.ir.type_interfaces import ElementType, ShapedType
from lect.ir.types import Type
from lect.passes.inline import splice
from lect.passes.manager import apply_passes
from lect.program import ENTRY, Program
from lect.tracing.tensor import Tensor, wrap


class Function:
    """The function `name` of a program as it is now, compiled when it is first called.

    `options` are those of `lect.compile`. `program` has the function as its `main`.
    """

    def __init__(self, program: Program, name: str = ENTRY, **options: Any) -> None:
        if not isinstance(program, Program):
            raise LectError(f"a Function is made from a Program, not {type(program).__name__}")
        self.name = name
        self.program = extract(program, name, {})
        self._options = options

    @property
    def type(self) -> Type:
        return self.program.main.signature  # type: ignore[no-any-return]

    @cached_property
    def executable(self) -> Executable:
        return compile(self.program, **self._options)

    def with_parameters(self, tensors: Mapping[str, Any]) -> Function:
        """This function without the inputs that `tensors` names, which become its constants.

        The compiler folds and packs them once, as it does a model's weights.
        """
        inputs = self.program.inputs
        parameters = {name: as_array(tensors[name], name) for name in inputs if name in tensors}
        if not parameters:
            raise InputError(f"no tensor is named after an input of @{self.name}: {list(inputs)}")
        bound = Function(extract(self.program, ENTRY, parameters), **self._options)
        bound.name = self.name
        return bound

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Takes values, or what they can hold. Gives one `ValueRef`, or a tuple of several.

        A `TensorMap` among the arguments gives the inputs that it names. The other arguments go,
        in order, to the inputs that are left. On traced tensors it builds its body in their place.
        """
        types = self.program.inputs
        given = self._by_name(types, [_unwrapped(a) for a in arguments], named)
        if any(isinstance(argument, Tensor) for argument in given.values()):
            return self._traced([wrap(given[name]).value for name in types])
        executable = self.executable
        inputs = {
            name: _checked_argument(name, executable.inputs[name], given[name]) for name in given
        }
        results = tuple(_as_handles(result) for result in executable.run(inputs).values())
        return results[0] if len(results) == 1 else results

    def _traced(self, arguments: Sequence[Any]) -> Any:
        results = call_results(self.type, [argument.type for argument in arguments])
        flat = self.program.clone()  # Its callees are not in the module that is being traced.
        apply_passes(flat, "inline")
        if len(flat.functions) > 1:
            raise LectError(f"@{self.name} needs other functions, so it cannot be traced")
        values = splice(Builder.current(), flat.main.block, arguments, results)
        return Tensor(values[0]) if len(values) == 1 else tuple(map(Tensor, values))

    def _by_name(
        self, inputs: Collection[str], arguments: Sequence[Any], named: Mapping[str, Any]
    ) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for tensors in (a for a in arguments if isinstance(a, TensorMap)):
            given.update({name: tensors[name] for name in inputs if name in tensors})
        for name, argument in named.items():
            if name not in inputs:
                raise InputError(f"@{self.name} has no input {name!r}{suggestion(name, inputs)}")
            given[name] = _unwrapped(argument)
        rest = [argument for argument in arguments if not isinstance(argument, TensorMap)]
        left = [name for name in inputs if name not in given]
        if len(rest) != len(left):
            raise InputError(f"@{self.name} needs the inputs {left}, but got {len(rest)} for them")
        return given | dict(zip(left, rest, strict=True))

    def __repr__(self) -> str:
        return f"<Function @{self.name} : {self.type}>"


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, (Value, ValueRef)):
        return argument.get() if argument.valid else None
    return argument


def _checked_argument(name: str, type: Any, given: Any) -> Any:
    """An argument as an executable takes it. That checks tensors itself."""
    if given is None:
        raise InputError(f"the input {name!r} is empty")
    if isinstance(type, ShapedType):
        return given
    if isinstance(type, ElementType):
        check_unmasked(given, f"the input {name!r}")
        if np.ndim(given) or np.asarray(given).dtype != type.dtype:
            raise InputError(f"the input {name!r} must be one {type.dtype}, not {given!r:.60}")
        return np.asarray(given)[()]
    if hasattr(type, "inputs") and not _is_function_of(given, type):
        raise InputError(f"the input {name!r} must be a function {type}, not {given!r:.200}")
    return given


def _is_function_of(given: Any, type: Any) -> bool:
    """Whether `given` can be called as a function of `type`. Sizes may be checked only then."""
    if not isinstance(given, Function):
        return callable(given)
    mine: Any = given.type
    return all(
        list(map(_without_sizes, ours)) == list(map(_without_sizes, theirs))
        for ours, theirs in ((mine.inputs, type.inputs), (mine.results, type.results))
    )


def _without_sizes(type: Any) -> Any:
    if isinstance(type, ShapedType):
        return len(type.shape), str(type.element_type)
    return "function" if hasattr(type, "inputs") else str(type)


def _as_handles(result: Any) -> Any:
    """A result as the host gets it. A tuple of the IR becomes a tuple of handles."""
    return tuple(map(_as_handles, result)) if type(result) is tuple else ValueRef(result)


def call(function: Any, arguments: Sequence[Any]) -> list[Any]:
    """Calls a function value from inside a running program, on and for what kernels work with."""
    function = _unwrapped(function)
    if isinstance(function, Function):
        return list(function.executable.execute(arguments))
    if not callable(function):
        raise LectError(f"its callee must be a function, not {function!r:.60}")
    returned = function(*arguments)
    results = returned if type(returned) is tuple else () if returned is None else (returned,)
    # A Python function may keep, and later change, an array that it gives.
    held = [_unwrapped(result) for result in results]
    check_unmasked(held, "the result of its callee")
    return [np.array(r) if isinstance(r, (np.ndarray, DenseHostTensor)) else r for r in held]
