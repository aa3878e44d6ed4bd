"""Lines of C, in nested scopes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._counts: Counter[str] = Counter()
        self._constants: dict[str, str] = {}

    def name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def constant(self, type: str, prefix: str, expression: str) -> str:
        """The name of an expression without effects, which is declared once in a scope."""
        if expression not in self._constants:
            name = self._constants[expression] = self.name(prefix)
            self.line(f"const {type} {name} = {expression};")
        return self._constants[expression]

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        outer = dict(self._constants)
        self._depth += 1
        yield
        self._depth -= 1
        self._constants = outer
        self.line("}")
