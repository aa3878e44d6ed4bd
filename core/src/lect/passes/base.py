"""What a pass is."""

from __future__ import annotations

import dataclasses
import inspect
import re
from typing import ClassVar

from typing_extensions import dataclass_transform

from lect.callbacks import check_parameters
from lect.errors import DeclarationError
from lect.ir.context import IrContext
from lect.location import caller_location
from lect.program import Program
from lect.rewriting.phases import PHASES, STAGES, check_pass_name


@dataclass_transform(kw_only_default=True)
class Pass:
    """A transformation of a program. Annotated fields are its options.

    A pass with a `phase`, "convert", "canonicalize" or "optimize", runs whenever a program is
    compiled, in the order of falling `priority` and then of name. It must keep the program's
    meaning. The phase itself runs just before the passes of priority 0; the rewrites of the last
    two also run again after the last pass.

    The phase may also be a stage of a native target: "lower", "fuse", "schedule" or "bufferize".
    The stage then runs once, just before the passes of priority 0.
    """

    name: ClassVar[str]
    """By default that of the class, in lower case with hyphens."""
    phase: ClassVar[str | None] = None
    priority: ClassVar[int] = 0
    precisions: ClassVar[tuple[str, ...]] = ()
    """For a pass that rounds: it runs before canonicalize when one of these is compiled with."""

    def __init_subclass__(cls) -> None:
        try:
            dataclasses.dataclass(kw_only=True)(cls)
        except ValueError as error:
            raise DeclarationError(f"{cls.__name__}: {error}", caller_location()) from None
        check_parameters(cls.run, f"{cls.__name__}.run", ["self", "program", "target"])
        if "name" not in cls.__dict__:
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()
        check_pass_name(cls.name)
        if cls.phase not in (None, *PHASES, *STAGES):
            raise DeclarationError(
                f"the phase of {cls.__name__} must be one of {PHASES + STAGES}, not {cls.phase!r}",
                caller_location(),
            )
        if cls.phase and (required := required_options(cls)):
            raise DeclarationError(
                f"{cls.__name__} runs by default, so its option {required[0]!r} needs a default",
                caller_location(),
            )

    def run(self, program: Program, target: str | None) -> bool:
        """Changes the program in place, and says whether anything changed."""
        raise NotImplementedError

    def steps(self, ctx: IrContext) -> list[Pass]:
        """The passes that run when this one is asked for. Each is timed and verified by itself."""
        members = [p for p in ctx.passes.values() if p.phase == self.name != p.name]
        passes = [p() for p in sorted(members, key=lambda p: (-p.priority, p.name))]
        early, late = [p for p in passes if p.priority > 0], [p for p in passes if p.priority <= 0]
        return [*early, self, *late]


def required_options(cls: type[Pass]) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]
