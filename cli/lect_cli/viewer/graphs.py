"""A program's ops, or an executable's steps, as the cards and edges that the page draws."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import lect
from lect import Operation, Value, sizes
from lect_cli.origins import Origins, blocks_of, name_of, ops_of
from lect_cli.viewer.layout import NODE_WIDTH, lay_out

_CARD_HEIGHT, _LINE_HEIGHT = 44, 16
_MOST_LINES = 7
_MOST_ELEMENTS = 8
_LONGEST_TEXT, _LONGEST_SIZE = 300, 5
_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass
class Card:
    """`steps` are the positions of the executable's steps that compute it, and `origins` those
    of the model's ops that it stands for."""

    kind: str
    title: str
    operands: Sequence[Value[Any]] = ()
    results: Sequence[Value[Any]] = ()
    name: str = ""
    lines: Sequence[str] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    steps: Sequence[int] = ()
    origins: Sequence[int] = ()


def graph_of_ops(
    program: lect.Program,
    steps: Mapping[Operation, Sequence[int]],
    origins: Callable[[Operation], Sequence[int]],
) -> dict[str, Any]:
    def card(op: Operation) -> Card:
        yielded = [v for b in blocks_of(op) if b.terminator for v in b.terminator.operands]
        return Card(
            "op",
            op.name,
            [*op.operands, *yielded],
            op.results,
            name_of(op),
            attributes={
                n: _cut(str(a)) for n, a in op.attributes.items() if not n.endswith("SegmentSizes")
            },
            steps=steps.get(op, ()),
            origins=origins(op),
        )

    return _graph(program, [card(op) for op in ops_of(program)])


def graph_of_steps(
    program: lect.Program, steps: Sequence[lect.Step], origins: Origins
) -> dict[str, Any]:
    def card(at: int, step: lect.Step) -> Card:
        counts = Counter(op.name for op in step.ops)
        lines = [f"{name} {_TIMES}{n}" if n > 1 else name for name, n in counts.items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
        is_numpy = step.is_host
        title = f"{'Kernel' if step.kernel else 'NumPy step' if is_numpy else 'Control'} {at + 1}"
        return Card(
            "step",
            title,
            step.operands,
            step.results,
            lines=lines,
            steps=[at],
            origins=origins.numbers(step.ops),
        )

    return _graph(program, [card(*pair) for pair in enumerate(steps)])


def _graph(program: lect.Program, inner: list[Card]) -> dict[str, Any]:
    cards = [
        *(Card("input", name, results=[value]) for name, value in program.inputs.items()),
        *inner,
        *(Card("output", name, operands=[value]) for name, value in program.outputs.items()),
    ]
    producers = {value: at for at, card in enumerate(cards) for value in card.results}
    edges = {
        (producers[value], at)
        for at, card in enumerate(cards)
        for value in card.operands
        if producers.get(value, at) < at
    }
    heights = [_CARD_HEIGHT + _LINE_HEIGHT * len(card.lines) for card in cards]
    layout, letters = lay_out(heights, edges), size_letters(program)
    return {
        "width": layout.width,
        "height": layout.height,
        "cardWidth": NODE_WIDTH,
        "cards": [
            vars(card)
            | {
                "operands": [_describe(v) | {"card": producers.get(v)} for v in card.operands],
                "results": [_describe(value) for value in card.results],
                "type": next(
                    (_spell(v.type, letters) for v in (*card.results, *card.operands)), ""
                ),
                "place": layout.places[at],
                "height": heights[at],
            }
            for at, card in enumerate(cards)
        ],
        "edges": [[*edge, layout.routes.get(edge)] for edge in sorted(edges)],
    }


def size_letters(program: lect.Program) -> dict[str, str]:
    """Short names for the sizes of the inputs, as a card has no room for `sequence_length`."""
    types = [value.type for value in program.inputs.values()]
    shapes = [type.shape for type in types if isinstance(type, lect.ShapedType)]
    names = sorted(sizes.symbols(*itertools.chain(*shapes)))
    letters: dict[str, str] = {}
    for name in names:
        taken = {*names, *letters.values()}
        free = [letter for letter in name.upper() if letter.isalpha() and letter not in taken]
        if len(name) > _LONGEST_SIZE and free:
            letters[name] = free[0]
    return letters


def _spell(type: lect.Type, letters: Mapping[str, str]) -> str:
    if not isinstance(type, lect.ShapedType):
        return _cut(str(type))
    symbols = {name: sizes.symbol(letter) for name, letter in letters.items()}
    shape = ", ".join(str(sizes.substitute(size, symbols)) for size in type.shape)
    return _cut(f"{type.element_type}[{shape}]")


def _describe(value: Value[Any]) -> dict[str, Any]:
    note = ", ".join(dict.fromkeys(value.names))
    if value.op and value.op.has(lect.ConstantLike) and isinstance(value.type, lect.ShapedType):
        is_small = sizes.product(value.type.shape) in range(_MOST_ELEMENTS + 1)
        note = f"= {' '.join(map(str, value.constant.ravel()))}" if is_small else note or "constant"
    return {"type": _spell(value.type, {}), "note": _cut(note), "names": value.names[:_MOST_LINES]}


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
