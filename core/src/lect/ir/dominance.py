"""Which blocks of a region lie on every path to which others."""

from __future__ import annotations

from lect.ir.operation import Block, Region


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """The blocks that each reachable block dominates immediately.

    This is the iterative algorithm of Cooper, Harvey and Kennedy.
    """
    order = _postorder(region.blocks[0])
    rank = {block: at for at, block in enumerate(order)}
    predecessors: list[list[int]] = [[] for _ in order]
    for at, block in enumerate(order):
        for successor in _successors(block):
            predecessors[rank[successor]].append(at)
    entry = len(order) - 1
    dominator = {entry: entry}
    changed = True
    while changed:
        changed = False
        for at in reversed(range(entry)):
            common, *others = [p for p in predecessors[at] if p in dominator]
            for other in others:
                while common != other:
                    if common < other:
                        common = dominator[common]
                    else:
                        other = dominator[other]
            changed |= dominator.get(at) != common
            dominator[at] = common
    tree: dict[Block, list[Block]] = {block: [] for block in order}
    for at in range(entry):
        tree[order[dominator[at]]].append(order[at])
    return tree


def _successors(block: Block) -> tuple[Block, ...]:
    return block.last.successors if block.last else ()


def _postorder(entry: Block) -> list[Block]:
    order, seen, path = [], {entry}, [(entry, iter(_successors(entry)))]
    while path:
        for successor in path[-1][1]:
            if successor not in seen:
                seen.add(successor)
                path.append((successor, iter(_successors(successor))))
                break
        else:
            order.append(path.pop()[0])
    return order
