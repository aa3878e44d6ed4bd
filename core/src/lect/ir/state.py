"""Which outputs of a function are its inputs in the next run of a session."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lect import sizes
from lect.errors import LectError, LectTypeError, suggestion
from lect.ir.function_interfaces import FunctionLike
from lect.ir.type_interfaces import ShapedType

ATTRIBUTE = "lect.state"


def checked_state(function: FunctionLike, state: Any) -> dict[str, str]:
    """`state` in the order of the inputs. It raises unless each output can be its input."""
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) for pair in state.items() for name in pair
    ):
        raise LectTypeError(f"state maps names of inputs to names of outputs, not {state!r:.60}")
    if not state:
        return {}
    inputs = dict(zip(function.input_names, function.signature.inputs, strict=True))
    outputs = dict(zip(function.output_names, function.signature.results, strict=True))
    taken: dict[str, str] = {}
    for input, output in state.items():
        for name, known, role in (input, inputs, "input"), (output, outputs, "output"):
            if name not in known:
                hint = suggestion(name, known) or f"; they are {', '.join(known) or 'none'}"
                raise LectError(f"state names {name!r}, which is not one of the {role}s{hint}")
        if taken.setdefault(output, input) != input:
            raise LectError(f"the output {output!r} cannot be both {taken[output]!r} and {input!r}")
        if not _may_be_equal(inputs[input], outputs[output]):
            raise LectError(
                f"the output {output!r} is a {outputs[output]}, "
                f"and cannot be the state {input!r}, which is a {inputs[input]}",
                notes=["state is a tensor, and only its free sizes may change from run to run"],
            )
    return {input: state[input] for input in inputs if input in state}


def _may_be_equal(a: Any, b: Any) -> bool:
    return (
        isinstance(a, ShapedType)
        and isinstance(b, ShapedType)
        and (a.element_type, len(a.shape)) == (b.element_type, len(b.shape))
        and all(m == n or sizes.symbols(m, n) for m, n in zip(a.shape, b.shape, strict=True))
    )
