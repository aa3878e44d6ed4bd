"""Matches the hooks that a plugin's module implements to their declarations."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import pluggy

from lect import hooks
from lect.errors import LectError


def declared_hooks(module: Any) -> dict[str, Any]:
    """The functions that are marked `@lect.hookspec`, by name."""
    members = {**vars(type(module)), **getattr(module, "__dict__", {})}
    marked = [name for name in members if "lect_spec" in getattr(members[name], "__dict__", ())]
    return {name: getattr(module, name) for name in marked}


CORE_HOOKS = declared_hooks(hooks)


def implemented_hooks(module: Any, plugin_hooks: Mapping[str, Any]) -> dict[str, pluggy.HookCaller]:
    """Leaves out those that nobody declares, since their plugin may not be installed."""
    specs = {**CORE_HOOKS, **plugin_hooks}
    # A manager for each plugin, so that whatever goes wrong is known to be that plugin's.
    manager = pluggy.PluginManager("lect")
    manager.add_hookspecs(SimpleNamespace(**specs))  # type: ignore[arg-type]
    manager.register(module)
    callers = {n: caller for n, caller in vars(manager.hook).items() if caller.get_hookimpls()}
    for name in sorted(callers.keys() - specs.keys()):
        is_optional = callers.pop(name).get_hookimpls()[0].optionalhook
        if not is_optional and (meant := _misspelling_of(name, plugin_hooks)):
            raise LectError(f"there is no hook {name!r}; did you mean {meant!r}?")
    for name in sorted(specs.keys() - callers.keys()):
        if getattr(module, name, specs[name]) != specs[name]:
            raise LectError(f"its {name} is not marked with @lect.hookimpl")
    return callers


def _misspelling_of(name: str, plugin_hooks: Collection[str]) -> str | None:
    """`lect_tf_converters` is close to `lect_onnx_converters`, but names another plugin."""
    import difflib

    siblings = [hook for hook in plugin_hooks if hook.split("_")[:2] == name.split("_")[:2]]
    known = {hook.removeprefix("lect_"): hook for hook in [*CORE_HOOKS, *siblings]}
    near = difflib.get_close_matches(name.removeprefix("lect_"), known, 1, cutoff=0.8)
    return known[near[0]] if near else None
