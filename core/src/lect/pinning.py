"""Pinning the free sizes of a program's inputs, which is what `lect.load(shapes=...)` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from lect import sizes
from lect.errors import LectError, LectTypeError, suggestion
from lect.ir.cloning import Cloner, symbols_in, with_symbols
from lect.ir.operation import Operation
from lect.ir.scopes import bind_symbols, defined_symbols, mentioned_symbols
from lect.ir.type_interfaces import ShapedType
from lect.program import LIKELY_SIZES, Program
from lect.sizes import Dim, Size

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
"""By input: an int pins a size, a string names a free one, and None leaves it as it is."""


def pin_shapes(
    declared: Mapping[str, Sequence[Size] | None], shapes: Shapes
) -> dict[str, tuple[Size, ...] | None]:
    """The `declared` shapes of inputs, with their sizes pinned as `lect.load(shapes=...)` says.

    It is for a `Format` that pins sizes before it builds ops. None is a shape of unknown rank.
    """
    if not isinstance(shapes, Mapping):
        raise LectTypeError(f"shapes must map input names to shapes, not {shapes!r:.60}")
    given = {name: _sizes_of(name, shape, declared) for name, shape in shapes.items()}
    values: dict[str, Size] = {}
    origins: dict[str, str] = {}
    for name, shape in given.items():
        for axis, (old, new) in enumerate(zip(declared[name] or (), shape, strict=False)):
            if new is None or not isinstance(old, Dim) or old.name is None:
                continue
            origin = f"{new} on axis {axis} of {name!r}"
            if values.setdefault(old.name, new) != new:
                raise LectError(
                    f"the size {old.name!r} cannot be both {origins[old.name]} and {origin}"
                )
            origins.setdefault(old.name, origin)

    pinned: dict[str, tuple[Size, ...] | None] = {}
    for name, own in declared.items():
        if own is None and name in given:
            pinned[name] = tuple(sizes.fresh() if size is None else size for size in given[name])
        else:
            pinned[name] = None if own is None else with_symbols(tuple(own), values)
        for axis, (got, new) in enumerate(
            zip(pinned[name] or (), given.get(name, ()), strict=False)
        ):
            if new is not None and got != new:
                raise LectError(f"axis {axis} of the input {name!r} is {got}, and cannot be {new}")
    return pinned


def _sizes_of(
    name: str, shape: Any, declared: Mapping[str, Sequence[Size] | None]
) -> list[Size | None]:
    if name not in declared:
        hint = suggestion(str(name), declared) or f"; they are {', '.join(declared) or 'none'}"
        raise LectError(f"shapes names {name!r}, which is not one of the tensor inputs{hint}")
    if not isinstance(shape, (tuple, list)):
        raise LectTypeError(f"the shape of {name!r} must be a tuple or a list, not {shape!r:.60}")
    if (own := declared[name]) is not None and len(own) != len(shape):
        raise LectError(
            f"the input {name!r} has the shape {list(own)} of rank {len(own)}, "
            f"but {list(shape)!r:.60} has rank {len(shape)}"
        )
    return [None if size is None else _size(name, size) for size in shape]


def _size(name: str, size: Any) -> Size:
    if isinstance(size, Integral) and not isinstance(size, bool) and 0 <= int(size) < 1 << 63:
        return int(size)
    if isinstance(size, str) and size.isidentifier():
        return sizes.symbol(size)
    raise LectError(
        f"the shape of {name!r} cannot hold {size!r:.60}",
        notes=["an int of 0 or more pins a size, and an identifier names a free one"],
    )


def pin_program(program: Program, shapes: Shapes) -> None:
    """Specialises `main` to `shapes`, in place."""
    main, inputs = program.main, program.inputs
    types = {n: value.type for n, value in inputs.items() if isinstance(value.type, ShapedType)}
    pinned = pin_shapes({name: type.shape for name, type in types.items()}, shapes)
    after = [type.with_shape(pinned[name] or ()) for name, type in types.items()]
    values = bind_symbols(list(types.values()), after)
    mentioned = frozenset[str]().union(*map(mentioned_symbols, main.subject.walk()))
    if taken := symbols_in(tuple(after)) & (mentioned - symbols_in(tuple(types.values()))):
        raise LectError(f"the program already has another size called {min(taken)!r}")

    _specialize(program, values)


def assume_likely_sizes(program: Program) -> None:
    """Specialises `main` as `expect_sizes` said. The attribute stays if that changed anything."""
    likely: dict[str, Size] = program.main.subject.attribute(LIKELY_SIZES, {})
    free = symbols_in(tuple(value.type for value in program.inputs.values()))
    kept = {n: size for n, size in likely.items() if {n, *sizes.symbols(size)} <= free}
    program.expect_sizes(kept)
    if kept:
        _specialize(program, dict(kept))


def _specialize(program: Program, values: dict[str, Size]) -> None:
    main = program.main
    names, module = main.output_names, program.module.regions[0].block
    module.insert(_Specializer(values).op(main.subject), main.subject)
    main.subject.erase()
    program.set_outputs(list(program.outputs.values()), names)
    program.verify()


class _Specializer(Cloner):
    """Also infers each result's type again, since an op may now know more than substitution tells.

    The sum of sizes `n` and `m` has the size `n`, but once `m` is pinned it has that size instead.
    """

    def __init__(self, symbols: dict[str, Size]) -> None:
        super().__init__(symbols=symbols)
        self.symbols = symbols

    def op(self, op: Operation) -> Operation:
        copy = super().op(op)
        if copy.definition is None or not copy.results:
            return copy
        try:
            instance = copy.definition.instance(copy)
        except LectError as error:
            raise op.error(error.message, LectError, error.notes) from error
        if types := with_symbols(instance.result_types, instance.symbols_of(copy)):
            learned = bind_symbols([result.type for result in op.results], types)
            self.symbols.update({n: learned[n] for n in defined_symbols(op) if n in learned})
            for result, type in zip(copy.results, types, strict=True):
                result.type = type
        return copy
