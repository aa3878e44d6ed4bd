"""The gradient of a whole program, such as a model that was loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
import lect_autodiff.rules  # noqa: F401
from lect import LectError, Tensor, Value
from lect_autodiff.tape import Tape, filled, is_inexact

PREFIX = "grad."


def differentiate(
    program: lect.Program, wrt: Sequence[str] | None = None, of: Sequence[str] | None = None
) -> lect.Program:
    """A program that also gives, as `grad.NAME`, the gradient by each input or named value `wrt`.

    It is that of the outputs `of`. Both default to all that are floats. Unless `of` is one scalar,
    the program takes a cotangent for each, as the input `grad.NAME`.
    """
    original = program.clone()
    lect.apply_passes(original, ["convert", "inline"])
    wrt, of = _floats(original, wrt, original.inputs), _floats(original, of, original.outputs)
    targets = dict(zip(of, original.values(of), strict=True))
    is_loss = [value.type.shape for value in targets.values()] == [()]
    types = {name: value.type for name, value in original.inputs.items()}
    types |= (
        {} if is_loss else {PREFIX + name: _as_input(value.type) for name, value in targets.items()}
    )
    result = lect.Program.create(program.ir_context, types)
    result.source, names = program.source, [*original.outputs, *(PREFIX + name for name in wrt)]
    sources = original.values(wrt)
    original.set_outputs([*original.outputs.values(), *targets.values()])
    with result.builder():
        tape, block = Tape(), original.main.block
        arguments = dict(zip(block.arguments, result.inputs.values(), strict=False))
        copies = {
            x: tape.source(Tensor(arguments[x])).value if x in arguments else x for x in sources
        }
        outputs = tape.replay(block, [copies.get(x, new) for x, new in arguments.items()], copies)
        outputs, ends = outputs[: -len(of)], outputs[-len(of) :]
        seeds = [
            lect.constant(1, end.type.element_type)
            if is_loss
            else Tensor(result.inputs[PREFIX + name])
            for name, end in zip(of, ends, strict=True)
        ]
        found, wanted = tape.backward(ends, seeds), [copies[x] for x in sources]
        gradients = filled([*map(found.get, wanted)], wanted)
        result.set_outputs([*outputs, *(g.value for g in gradients)], names)
    result.state = program.state
    lect.apply_passes(result, ["dce"])
    return result


def _floats(
    program: lect.Program, names: Sequence[str] | None, default: dict[str, Value[Any]]
) -> list[str]:
    if names is None:
        names = [name for name, value in default.items() if is_inexact(value)]
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name, value in zip(names, program.values(names), strict=True):
        if not is_inexact(value):
            raise LectError(f"{name!r} is a {value.type}, and only floats have gradients")
    if not names:
        raise LectError("there are no floats to differentiate, or to differentiate by")
    return names


def _as_input(type: lect.ShapedType) -> lect.ShapedType:
    """A call checks its sizes against the output's, which may depend on data."""
    return type.with_shape([n if isinstance(n, int) else lect.sizes.fresh() for n in type.shape])
