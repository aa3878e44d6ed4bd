"""Applies rewrites until none applies."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable

from lect.errors import LectError
from lect.ir.op_kind import OpKind
from lect.ir.operation import Block, Operation
from lect.program import Program
from lect.rewriting.editing import Replacement, editable_ops, is_unused
from lect.rewriting.folding import Folder
from lect.rewriting.matching import Matcher
from lect.rewriting.rules import Rewrite

log = logging.getLogger("lect.rewriting")

# More replacements than this mean that rewrites undo each other, or grow the program for ever.
_BASE_LIMIT, _LIMIT_PER_OP = 1000, 20
_FEW_USERS = 16


class Driver:
    """A worklist that starts at the end of the program.

    A large pattern thus sees its inner ops before smaller rewrites have changed them.
    """

    def __init__(self, program: Program, rewrites: Iterable[Rewrite]) -> None:
        self._module = program.module
        self._rewrites = sorted(rewrites, key=lambda r: (-r.options.benefit, r.name))
        self._max_depth = max((rewrite.depth for rewrite in self._rewrites), default=0)
        self._matcher = Matcher(program.ir_context)
        self._folder = Folder(program)
        self._by_kind: dict[OpKind, list[Rewrite]] = {}
        self._applied: Counter[str] = Counter()
        self._budget: int | None = None
        self._pending: dict[Operation, bool] = {}
        """The ops to visit, last first, and whether each is new or has new operands."""
        self._blocks: set[Block | None] = set()
        """The blocks that may be edited."""

    def sweep(self) -> bool:
        """Visits every op, and again those near a change. Says whether anything changed."""
        if not self._rewrites:
            return False
        ops = editable_ops(self._module)
        if self._budget is None:
            self._budget = _BASE_LIMIT + _LIMIT_PER_OP * len(ops)
        before = self._budget
        self._blocks = {op.parent for op in ops}
        self._pending = pending = dict.fromkeys(ops, False)
        while pending:
            op, is_changed = pending.popitem()
            if op.parent not in self._blocks:
                continue
            replacement = self._folder.propose(op) if is_changed else None
            replacement = replacement or self._propose(op)
            if replacement and not self._postpone(replacement):
                self._commit(replacement)
                self._budget -= 1
                if self._budget < 0:
                    raise self._divergence_error(op)
        return self._budget != before

    def _propose(self, op: Operation) -> Replacement | None:
        rewrites = self._by_kind.get(op.kind)
        if rewrites is None:
            rewrites = [r for r in self._rewrites if r.starts_at(op, self._matcher)]
            self._by_kind[op.kind] = rewrites
        if not rewrites or is_unused(op):
            return None
        for rewrite in rewrites:
            if replacement := rewrite.propose(op, self._matcher):
                log.debug("%s: %s replaces %s", op.location, rewrite, op.name)
                self._applied[rewrite.name] += 1
                return replacement
        return None

    def _postpone(self, replacement: Replacement) -> bool:
        """Lets the op that a much-used result would be replaced with go first, if it may change.

        Otherwise a chain of identities hands all its users and names up one link at a time.
        """
        op, pending = replacement.op, self._pending
        earlier = [v.op for v in replacement.values if v.op is not None and v.op in pending]
        if not earlier or sum(len(r.users) + len(r.names) for r in op.results) <= _FEW_USERS:
            return False
        replacement.discard()
        pending[op] = True
        pending.update({first: pending.pop(first) for first in dict.fromkeys(earlier)})
        return True

    def _commit(self, replacement: Replacement) -> None:
        op, pending = replacement.op, self._pending
        users = [user for result in op.results for user in result.users]
        self._blocks.difference_update([inner.parent for inner in editable_ops(op)])
        replacement.commit()
        # The last one in is visited first: new ops in their order, then users from near to far.
        levels = [users]
        for _ in range(self._max_depth - 1):
            fresh = [near for near in levels[-1] if near not in pending]
            levels.append(list({u: 0 for near in fresh for r in near.results for u in r.users}))
        for level in reversed(levels[1:]):
            for user in level:
                pending.setdefault(user, False)
        pending.update(dict.fromkeys(users, True))
        for new in reversed(replacement.created):
            if new.parent is not None:
                inside = editable_ops(new)
                self._blocks.update([inner.parent for inner in inside])
                pending.update(dict.fromkeys([new, *inside[::-1]], True))

    def _divergence_error(self, op: Operation) -> LectError:
        counts = [f"{name} applied {n} times" for name, n in self._applied.most_common(3)]
        return LectError("rewriting does not come to an end", op.location, counts)
