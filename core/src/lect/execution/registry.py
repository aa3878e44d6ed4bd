"""The targets of a context, and the kernels of each."""

from __future__ import annotations

from functools import cached_property

from lect.execution.kernels import Kernel, KernelTable
from lect.execution.reference import ReferenceTarget
from lect.execution.target import Target
from lect.ir.context import IrContext, warn_of_unknown_ops


class TargetRegistry:
    def __init__(self, ctx: IrContext) -> None:
        self._ctx = ctx
        self._kernels: dict[str, KernelTable] = {}

    @cached_property
    def targets(self) -> dict[str, Target]:
        return self._ctx.plugins.table("lect_targets", {ReferenceTarget.name: ReferenceTarget()})

    def find(self, name: str | None) -> Target:
        if name is None:
            ranked = sorted(self.targets.values(), key=lambda t: (-t.priority, t.name))
            return next(target for target in ranked if target.is_available())
        if name not in self.targets:
            raise self._ctx.plugins.unknown("target", name, self.targets)
        return self.targets[name]

    def families(self, target: str | None) -> tuple[str, ...]:
        if target is None:
            return ()
        inherited = self.targets[target].families if target in self.targets else ()
        return tuple(dict.fromkeys([target, *inherited]))

    def kernels(self, target: str) -> KernelTable:
        if target not in self._kernels:
            self._kernels[target] = KernelTable(*map(self._given_for, self.families(target)))
        return self._kernels[target]

    def _given_for(self, family: str) -> list[Kernel]:
        given = self._ctx.plugins.results("lect_kernels", target=family)
        for plugin, group in given.items():
            if names := [kernel.op for kernel in group if isinstance(kernel.op, str)]:
                warn_of_unknown_ops(f"the plugin {plugin}", names, self._ctx.available_dialects)
        return [kernel for group in given.values() for kernel in group]
