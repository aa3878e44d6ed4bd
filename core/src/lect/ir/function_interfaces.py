"""How generic code asks about functions, and about calls of function values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lect.ir.op_interfaces import Interface, Symbol
from lect.ir.operation import Block, Value
from lect.ir.scopes import call_results
from lect.ir.types import Type


class IndirectCallLike(Interface):
    """Calls the function that is its first operand with the others."""

    @staticmethod
    def result_types(signature: Type, arguments: Sequence[Type]) -> tuple[Type, ...]:
        """What a function of that type gives. Its size symbols are bound by the arguments."""
        return call_results(signature, arguments)


class FunctionLike(Symbol):
    """A function, with a name for each input and output."""

    @property
    def block(self) -> Block:
        count = len(self.subject.regions[0].blocks)
        if count != 1:
            has = f"{count} blocks, and only one can run" if count else "no body"
            raise self.subject.error(f"@{self.name} has {has}")
        return self.subject.regions[0].block  # type: ignore[no-any-return]

    @property
    def signature(self) -> Any:
        """The function's type, with its `inputs` and `results`."""
        return self.subject.attribute("function_type")

    @property
    def input_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def output_names(self) -> list[str]:
        raise NotImplementedError

    def set_outputs(self, values: Sequence[Value], names: Sequence[str] | None = None) -> None:
        """Makes the function return `values`, and brings its type up to date."""
        raise NotImplementedError

    def set_parts(self, inputs: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]]) -> None:
        """After a conversion of its type, takes the names of what each input and output became."""
