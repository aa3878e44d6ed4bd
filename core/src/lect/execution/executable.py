"""A compiled program, and a call of it that is bound to its arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lect.arrays.conversion import Array, as_array, check_values, in_order, match_shapes
from lect.errors import InputError, LectError
from lect.execution.session import Session, SessionState
from lect.execution.steps import ExpandedWeights, Step, StepCost
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.program import LIKELY_SIZES, Program


@dataclass(frozen=True, slots=True)
class BoundCall:
    """`run()` reads `inputs` as they are then, and writes `outputs`. It serves one thread."""

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    run: Callable[[], None]


class Executable(ABC):
    """What `lect.compile` gives. Many threads may call one at once.

    `inputs` and `outputs` map names to types, in order. `program` is what the passes made of the
    original, to be read and not changed. `host_ops` names the ops that run as NumPy kernels and
    not as compiled code. `threads` is how many of the host's threads a call may use. `state` maps
    the inputs that a session keeps to their outputs; a plain call takes and gives those too.
    """

    host_ops: tuple[str, ...] = ()
    threads: int = 1
    target: str | None = None
    """The target whose kernels it runs, if it tells."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs: dict[str, Type] = {name: v.type for name, v in program.inputs.items()}
        self.outputs: dict[str, Type] = {name: v.type for name, v in program.outputs.items()}
        self.state = program.state
        self._has_likely_sizes = LIKELY_SIZES in program.main.subject.attributes

    @abstractmethod
    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Computes the outputs. This is what a target implements, starting with `accept`."""

    def __call__(self, *inputs: Any) -> Any:
        """Gives one array, or a tuple of several."""
        outputs = self.execute(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the inputs by name, and gives the outputs by name."""
        outputs = self.execute(in_order(self.inputs, inputs, "input"))
        return dict(zip(self.outputs, outputs, strict=True))

    def session(self, initial: Mapping[str, Any] | None = None) -> Session:
        """A session that starts from copies of the `initial` state, and zeros for the rest."""
        return Session(self, {} if initial is None else initial, self.hold_state)

    def execute_in_place(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """As `execute`, but it may overwrite the state's arrays, and give them as any outputs.

        Those must be writable, and share no memory with another input.
        """
        return self.execute(inputs)

    def hold_state(self, arrays: Mapping[str, Array]) -> SessionState:
        """A session's state, from arrays that it must not change. A target may override this."""
        return SessionState(self, arrays)

    def in_order(
        self, given: Sequence[Any] | Mapping[str, Any], role: str = "input"
    ) -> Sequence[Any]:
        """One value for each input, or each "output", from a sequence or from a mapping."""
        return in_order(self.inputs if role == "input" else self.outputs, given, role)

    @property
    def steps(self) -> Sequence[Step]:
        """The kernels that a call runs, in order. Empty if the target does not tell."""
        return ()

    @property
    def expanded_weights(self) -> Sequence[ExpandedWeights]:
        """The compressed weights that were decoded at compile time, for want of a kernel."""
        return ()

    def profile(self, inputs: Sequence[Any] | Mapping[str, Any]) -> Mapping[Step, StepCost]:
        """Makes one call, and gives what each of `steps` cost in it."""
        self.execute(self.in_order(inputs))
        return {}

    def accept(self, inputs: Sequence[Any] | Mapping[str, Any]) -> tuple[list[Any], dict[str, int]]:
        """Checks the inputs. Gives them as contiguous arrays, with the values of their symbols."""
        arrays = [
            np.asarray(as_array(given, name), order="C") if isinstance(type, ShapedType) else given
            for (name, type), given in zip(
                self.inputs.items(), in_order(self.inputs, inputs, "input"), strict=True
            )
        ]
        symbols = match_shapes(self.inputs, arrays)
        check_values(self.inputs, arrays)
        return arrays, symbols

    def bind(
        self, inputs: Sequence[Any] | Mapping[str, Any], outputs: Sequence[Any] | Mapping[str, Any]
    ) -> BoundCall:
        """Checks arrays once, for many runs. It refuses any that would need a copy."""
        read = _borrow(self.inputs, inputs, "input")
        written = _borrow(self.outputs, outputs, "output")
        symbols = match_shapes(self.inputs, read)
        match_shapes(self.outputs, written, dict(symbols), "output")
        for at, (name, array) in enumerate(zip(self.outputs, written, strict=True)):
            if not array.flags.writeable:
                raise InputError(f"the output {name!r} is read-only")
            if any(np.may_share_memory(array, other) for other in (*read, *written[:at])):
                raise InputError(f"the output {name!r} overlaps another array of the call")
        return BoundCall(read, written, self.prepare(read, written, symbols))

    def prepare(
        self, inputs: tuple[Array, ...], outputs: tuple[Array, ...], symbols: Mapping[str, int]
    ) -> Callable[[], None]:
        """The `run` of a bound call. A target overrides this to write the outputs in place."""

        def run() -> None:
            for name, output, result in zip(
                self.outputs, outputs, self.execute(inputs), strict=True
            ):
                if output.shape != result.shape:
                    raise InputError(f"the output {name!r} must have shape {list(result.shape)}")
                output[...] = result

        return run

    _recipe: Callable[[], Executable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the program and no machine code, and is compiled where it is loaded."""
        if self._recipe is None:
            raise LectError("only an executable that lect.compile made can be pickled")
        return self._recipe, ()

    def __deepcopy__(self, memo: object = None) -> Executable:
        return self

    __copy__ = __deepcopy__


def _borrow(
    types: Mapping[str, Type], given: Sequence[Any] | Mapping[str, Any], role: str
) -> tuple[Array, ...]:
    arrays = []
    for name, value in zip(types, in_order(types, given, role), strict=True):
        array = as_array(value, name)
        if not array.flags.c_contiguous or (array is not value and array.flags.owndata):
            raise InputError(
                f"the {role} {name!r} would need a copy: bind takes contiguous arrays in the "
                "machine's byte order"
            )
        arrays.append(array.view())  # A view keeps its shape, and stops the owner from resizing.
    return tuple(arrays)
