"""A program as a text and its weights, which is parsed only when someone looks inside."""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

import lect
from lect import LectError
from lect_kernel.plan_cache.code_version import Uncacheable

Array: TypeAlias = np.ndarray[Any, Any]

_FEWEST_OPS = 32


@dataclass(frozen=True)
class ProgramText:
    text: str
    weights: Mapping[str, Array]

    @classmethod
    def of(cls, program: lect.Program) -> Self:
        return cls.printed_by(lect.Printer(program, generic=True, locations=True))

    @classmethod
    def printed_by(cls, printer: lect.Printer) -> Self:
        try:
            text = printer.text(weights=False)
        except LectError as error:
            raise Uncacheable(error.message) from None
        weights = {name: array for name, array in printer.resources.items() if array is not None}
        if len(weights) != len(printer.resources):
            raise Uncacheable("the program has no weights")
        return cls(text, weights)

    def parse(self, ctx: lect.IrContext) -> lect.Program:
        return lect.parse(self.text, ctx, filename="<cache>", verify=False, resources=self.weights)

    def check_round_trip(self, ctx: lect.IrContext) -> None:
        """The parser limits nesting and the length of sizes, which the builder does not."""
        try:
            is_same = ProgramText.of(self.parse(ctx)).text == self.text
        except LectError as error:
            raise Uncacheable(f"the program would not parse: {error.message}") from None
        if not is_same:
            raise Uncacheable("the program would parse as another")

    def digest(self) -> str:
        parts = [self.text, *map(lect.files.fingerprint, self.weights.values())]
        return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


class DeferredProgram(lect.Program):
    """`text` stands for the program until its module is first asked for, and so may change."""

    def __init__(
        self, ctx: lect.IrContext, text: ProgramText, module: lect.Operation | None = None
    ) -> None:
        self.source = lect.Program.create(ctx).source
        self.text: ProgramText | None = text
        self._ctx, self._module, self._lock = ctx, module, threading.Lock()

    @property
    def module(self) -> lect.Operation:
        with self._lock:
            if self._module is None:
                assert self.text is not None
                self._module = self.text.parse(self._ctx).module
            self.text = None
            return self._module

    @module.setter
    def module(self, module: lect.Operation) -> None:
        self._ctx, self._module, self.text = module.ir_context, module, None

    @property
    def ir_context(self) -> lect.IrContext:
        return self._ctx

    def mapped_weights(self) -> list[Array]:
        if (text := self.text) is None:
            return super().mapped_weights()
        return [array for array in text.weights.values() if lect.files.is_mapped(array)]


def check_size(program: lect.Program) -> None:
    """Spares `jit` the cost of a key for each small function. A model's file counts as large."""
    if _deferred_text(program) or any(itertools.islice(program.walk(), _FEWEST_OPS, None)):
        return
    if not program.mapped_weights():
        raise Uncacheable("the program is small")


def text_of(program: lect.Program) -> ProgramText:
    return _deferred_text(program) or ProgramText.of(program)


def _deferred_text(program: lect.Program) -> ProgramText | None:
    return program.text if isinstance(program, DeferredProgram) else None
