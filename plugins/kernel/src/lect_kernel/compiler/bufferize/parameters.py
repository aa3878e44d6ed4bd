"""The sizes that a kernel can take as arguments, so that its code does not depend on what they are.

A network repeats a layer at `h`, `(h + 1) // 2` and so on. With parameters, it is one kernel.
"""

from __future__ import annotations

from collections.abc import Iterable

from lect import Dim, Size, sizes


class Parameters:
    """Numbers the symbols, and the quotients that no loop changes, in the sizes that it describes.

    Remainders and extrema stay in the kernel, where a code generator makes use of their ranges.
    """

    def __init__(self, used: Iterable[Size]) -> None:
        self.sizes: list[Dim] = []
        self._numbers: dict[Dim, int] = {}
        self._definitions: list[str] = []
        uses = [self._describe(size) for size in used]
        self.description = repr((uses, self._definitions))
        """Equal for sizes that differ only in their parameters, and whose signs are known alike."""

    def _describe(self, size: Size) -> object:
        if isinstance(size, int):
            return size
        return [(c, *[self._number(atom.as_size()) for atom in atoms]) for atoms, c in size.terms]

    def _number(self, size: Dim) -> int:
        if size not in self._numbers:
            atom = size.atom
            assert atom is not None
            if not size.indices and atom.kind in ("symbol", "//"):
                self.sizes.append(size)
                definition = "parameter"
            elif atom.kind == "symbol":
                definition = str(size)
            else:
                operands = [(self._describe(a), sizes.nonnegative(a)) for a in atom.arguments]
                definition = f"{atom.kind}{operands}"
            self._numbers[size] = len(self._definitions)
            self._definitions.append(definition)
        return self._numbers[size]
