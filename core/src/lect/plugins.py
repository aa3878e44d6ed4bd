"""Finds plugins and calls their hooks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from importlib import metadata
from typing import Any

import pluggy

from lect import hooks
from lect.errors import LectError


class PluginSet:
    """The plugins of one context."""

    def __init__(self, given: Iterable[Any], autoload: bool) -> None:
        self._manager = pluggy.PluginManager("lect")
        self._manager.add_hookspecs(hooks)
        disabled = os.environ.get("LECT_DISABLE_PLUGINS", "").replace(",", " ").split()
        self._installed = {
            e.name: e for e in metadata.entry_points(group="lect") if e.name not in disabled
        }
        for plugin in [*given, *(sorted(self._installed) if autoload else ())]:
            self._add(plugin)

    def _add(self, plugin: Any) -> None:
        name = None
        if isinstance(plugin, str):
            if plugin not in self._installed:
                raise LectError(f"the plugin {plugin!r} is not installed")
            name, plugin = plugin, self._installed[plugin].load()
        if not self._manager.is_registered(plugin):
            self._manager.register(plugin, name)
            for required in getattr(plugin, "LECT_REQUIRES", ()):
                self._add(required)

    def results(self, hook: str, **arguments: Any) -> list[Any]:
        """What each plugin that implements a hook gives."""
        return list(getattr(self._manager.hook, hook)(**arguments))

    def collect(self, hook: str, **arguments: Any) -> list[Any]:
        """All the items that the plugins give for a hook."""
        return [item for result in self.results(hook, **arguments) for item in result]
