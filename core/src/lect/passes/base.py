"""What a pass is."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from typing_extensions import dataclass_transform

if TYPE_CHECKING:
    from lect.ir.program import Program


@dataclass_transform(kw_only_default=True)
class Pass:
    """A transformation of a program. Annotated fields are its options.

    A pass with a `phase`, "canonicalize" or "optimize", runs whenever a program is compiled, in
    the order of falling `priority` and then of name. It must keep the program's meaning.
    """

    name: ClassVar[str]
    phase: ClassVar[str | None] = None
    priority: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True)(cls)

    def run(self, program: Program, target: str | None) -> bool:
        """Changes the program in place, and says whether anything changed."""
        raise NotImplementedError
