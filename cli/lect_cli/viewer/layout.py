"""Places the nodes of an acyclic graph in rows, from its inputs down to its outputs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fast_sugiyama import from_edges

Edge: TypeAlias = tuple[int, int]
Point: TypeAlias = tuple[int, int]

NODE_WIDTH = 196
_PITCH, _ROW_GAP = NODE_WIDTH + 24, 26
_LANE = 0.1  # The room for an edge that passes through a row, in nodes.
_LONGEST_EDGE = 32  # In rows. Longer ones would crowd all the rows between, and slow the layout.


@dataclass
class Layout:
    """`places` are the middles of the nodes' top sides.

    A route lists where an edge leaves and enters each row in turn. A very long edge has none.
    """

    places: dict[int, Point] = field(default_factory=dict)
    routes: dict[Edge, list[Point]] = field(default_factory=dict)
    width: int = 0
    height: int = 0


def lay_out(heights: Sequence[int], edges: Collection[Edge]) -> Layout:
    """Nodes are numbered so that each edge leads to a higher number."""
    layout = Layout()
    for nodes, inside in _components(len(heights), _short(len(heights), edges)):
        _add_component(layout, heights, nodes, inside)
    return layout


def _short(count: int, edges: Collection[Edge]) -> list[Edge]:
    """With each node as late as it can be, it keeps at least the edge to its first user."""
    rows_below = [0] * count
    for source, user in sorted(edges, reverse=True):
        rows_below[source] = max(rows_below[source], rows_below[user] + 1)
    return sorted((a, b) for a, b in edges if rows_below[a] - rows_below[b] <= _LONGEST_EDGE)


def _components(count: int, edges: list[Edge]) -> list[tuple[list[int], list[Edge]]]:
    """The connected parts, largest first. Given several, the library numbers bends like nodes."""
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for a, b in edges:
        neighbours[a].append(b)
        neighbours[b].append(a)
    unseen, parts = set(range(count)), []
    for first in range(count):
        if first in unseen:
            unseen.remove(first)
            nodes = [first]
            for node in nodes:
                nodes += (found := [other for other in neighbours[node] if other in unseen])
                unseen.difference_update(found)
            parts.append((nodes, [(a, b) for a in nodes for b in neighbours[a] if a < b]))
    return sorted(parts, key=lambda part: -len(part[0]))


def _arranged(nodes: list[int], edges: list[Edge]) -> tuple[dict[Any, Any], list[Any]]:
    """Positions and links, by place in `nodes`. Higher numbers are bends, in the rows between."""
    if not edges:
        return {0: (0, 0)}, []
    places = {node: at for at, node in enumerate(nodes)}
    numbered = [(places[a], places[b]) for a, b in edges]
    ((positions, _, _, links),) = from_edges(
        numbered, vertex_spacing=_PITCH, dummy_vertices=True, dummy_size=_LANE
    )
    return dict(positions), list(links or ())


def _add_component(
    layout: Layout, heights: Sequence[int], members: list[int], edges: list[Edge]
) -> None:
    nodes, (positions, links) = dict(enumerate(members)), _arranged(members, edges)
    row_heights = dict.fromkeys(sorted({y for _, y in positions.values()}, reverse=True), 0)
    for key, node in nodes.items():
        row = positions[key][1]
        row_heights[row] = max(row_heights[row], heights[node])
    *starts, end = itertools.accumulate((h + _ROW_GAP for h in row_heights.values()), initial=0)
    tops = dict(zip(row_heights, starts, strict=True))
    columns = [x for x, _ in positions.values()]
    shift = layout.width + _PITCH // 2 - min(columns)

    def top(key: Any) -> Point:
        x, row = positions[key]
        return round(x + shift), tops[row]

    def bottom(key: Any) -> Point:
        x, y = top(key)
        return x, y + row_heights[positions[key][1]]

    layout.places.update({node: top(key) for key, node in nodes.items()})
    following = {source: user for source, user in links if source not in nodes}
    for source, user in links:
        if source in nodes:
            route = [bottom(source)]
            while user not in nodes:
                route += [top(user), bottom(user)]
                user = following[user]
            layout.routes[nodes[source], nodes[user]] = [*route, top(user)]
    layout.width = round(max(columns) + shift) + _PITCH // 2
    layout.height = max(layout.height, end - _ROW_GAP)
