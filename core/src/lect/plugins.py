"""Finds plugins, keeps a broken one from harming the others, and calls their hooks."""

from __future__ import annotations

import os
import time
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from lect import hook_binding, hooks, services
from lect.errors import LectError, suggestion

# The hooks whose items go by a name: what such an item is called, and its name.
_NAMED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "lect_dialects": ("dialect", lambda dialect: dialect.name),
    "lect_passes": ("pass", lambda pass_: pass_.name),
    "lect_targets": ("target", lambda target: target.name),
    "lect_formats": ("format", lambda format: format.ending),
}

# The hooks that give lists, and whether their items are classes.
_GIVES_CLASSES = {
    **dict.fromkeys(["lect_dialects", "lect_passes"], True),
    **dict.fromkeys(["lect_targets", "lect_formats", "lect_kernels"], False),
}


class PluginWarning(UserWarning):
    """A plugin is broken and is left out, or a part of it can have no effect."""


@dataclass(eq=False)
class Plugin:
    """A plugin of a context. `error` says why it is left out, if it is."""

    name: str
    entry_point: metadata.EntryPoint | None = None
    module: Any = None
    error: BaseException | None = None
    requires: list[Plugin] = field(default_factory=list)
    hooks: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def distribution(self) -> metadata.Distribution | None:
        return self.entry_point.dist if self.entry_point else None

    @property
    def failure(self) -> str | None:
        """`error` as one phrase."""
        if self.error is None:
            return None
        kind = "" if isinstance(self.error, LectError) else f"{type(self.error).__name__}: "
        return f"{kind}{self.error}"

    def __str__(self) -> str:
        source = self.distribution
        return f"{self.name!r} ({source.name} {source.version})" if source else repr(self.name)


class PluginSet:
    """The plugins of one context, those that are left out too, in the order of their names."""

    imported_at = time.time()
    """When lect was imported. A plugin's file that has changed since may not be what runs."""

    def __init__(self, given: Iterable[Any], autoload: bool, strict: bool) -> None:
        self._strict = strict
        self._disabled = os.environ.get("LECT_DISABLE_PLUGINS", "").replace(",", " ").split()
        found = sorted(metadata.entry_points(group="lect"), key=lambda e: (e.name, e.value))
        self._installed = [entry for entry in found if entry.name not in self._disabled]
        self._plugins: dict[str | int, Plugin] = {}  # By import path, or by a module's identity.
        self._declarers: dict[str, Plugin] = {}  # By the name of a hook that is not core's.
        asked_for = [
            self._by_name(wanted) if isinstance(wanted, str) else self._by_module(wanted)
            for wanted in ([given] if isinstance(given, str) else given)
        ]
        for entry in self._installed if autoload else ():
            self._by_entry(entry)
        self._bind_hooks()
        for plugin in asked_for:
            if plugin.error:
                raise _failure(plugin) from plugin.error
        self._report(list(self))

    def __iter__(self) -> Iterator[Plugin]:
        return iter(sorted(self._plugins.values(), key=lambda plugin: plugin.name))

    def results(self, hook: str, **arguments: Any) -> dict[Plugin, Any]:
        """What each plugin gives for a hook. One whose hook fails is left out from then on."""
        return self._call(hook, arguments, lambda result: _checked(hook, result))

    def mapping(
        self,
        hook: str,
        read: Callable[[Any, Any], tuple[Any, Any]] = lambda *item: item,
        default: Mapping[Any, Any] | None = None,
    ) -> ChainMap[Any, Any]:
        """The mappings that plugins give for a hook: the others' first, then its declarer's own.

        `read(key, value)` gives an item in its normal form, or raises to leave its plugin out.
        `default` is all that there is in a context where no plugin declares the hook.
        """

        def items(result: Any) -> dict[Any, Any]:
            if not isinstance(result, Mapping):
                raise LectError(f"{hook} must give a mapping, not {result!r:.60}")
            return dict(read(*item) for item in result.items())

        if default is not None and hook not in self._declarers:
            return ChainMap(items(default))
        results = self._call(hook, {}, items)
        own = results.pop(self._declarers[hook], {}) if hook in self._declarers else {}
        providers: dict[Any, Plugin] = {}
        for plugin, result in results.items():
            for key in result:
                if providers.setdefault(key, plugin) is not plugin:
                    raise LectError(
                        f"{hook} has {key!r} from both the plugins {providers[key]} and {plugin}; "
                        "LECT_DISABLE_PLUGINS can leave one out"
                    )
        return ChainMap({key: results[plugin][key] for key, plugin in providers.items()}, own)

    def _call(
        self, hook: str, arguments: Mapping[str, Any], read: Callable[[Any], Any]
    ) -> dict[Plugin, Any]:
        if hook not in self._declarers and hook not in hook_binding.CORE_HOOKS:
            raise self.unknown("hook", hook, [*hook_binding.CORE_HOOKS, *self._declarers])
        results = {}
        for plugin in self:
            if hook in plugin.hooks and not plugin.error:
                try:
                    for result in plugin.hooks[hook](**arguments):
                        results[plugin] = read(result)
                except Exception as error:
                    self._report(self._leave_out(plugin, error))
        return {plugin: result for plugin, result in results.items() if not plugin.error}

    def table(self, hook: str, own: Mapping[str, Any] = {}) -> dict[Any, Any]:
        """The items of a hook by name, beside core's `own`.

        A name has only one provider, apart from one that marks its item `__lect_default__`.
        """
        table, providers = dict(own), dict.fromkeys(own, "lect itself")
        for plugin, items in self.results(hook).items():
            for name, item in items:
                if name in table and hasattr(item, "__lect_default__"):
                    continue
                if hasattr(table.get(name), "__lect_default__"):
                    del table[name], providers[name]
                if table.setdefault(name, item) != item:
                    what = _NAMED[hook][0] if hook in _NAMED else "array function"
                    raise LectError(
                        f"the {what} {name!r} is given by both {providers[name]} and the plugin "
                        f"{plugin}; LECT_DISABLE_PLUGINS can leave one out"
                    )
                providers.setdefault(name, f"the plugin {plugin}")
        return table

    def gives(self, plugin: Plugin) -> dict[str, list[str]]:
        """What a plugin gives: names by their kind, and the targets that it has kernels for."""
        gives = {hook.removeprefix("lect_"): self._names(hook, [plugin]) for hook in _NAMED}
        targets = dict(item for items in self.results("lect_targets").values() for item in items)
        families = {name for target in targets.values() for name in target.families}
        gives["kernels"] = [
            target
            for target in ["reference", *sorted({*targets, *families})]
            if self.results("lect_kernels", target=target).get(plugin)
        ]
        gives["hooks"] = sorted(plugin.hooks.keys() & self._declarers.keys())
        return {kind: names for kind, names in gives.items() if names}

    def _names(self, hook: str, plugins: Iterable[Plugin]) -> list[str]:
        results = self.results(hook)
        return sorted({name for plugin in plugins for name, _ in results.get(plugin, ())})

    def missing(self, message: str) -> LectError:
        """An error for something that no plugin gives, with the failures that may be why."""
        broken = [plugin for plugin in self if plugin.error]
        notes = [_failure(plugin).message for plugin in broken]
        if self._disabled:
            notes.append(f"LECT_DISABLE_PLUGINS leaves out {', '.join(self._disabled)}")
        error = LectError(message, notes=notes)
        error.__cause__ = broken[0].error if broken else None
        return error

    def unknown(self, what: str, name: str, known: Iterable[str]) -> LectError:
        """The error for a name that no plugin gives, with the nearest one that some plugin does."""
        known = sorted(known)
        hint = suggestion(name, known) or f"; is its plugin missing? Known: {', '.join(known)}"
        return self.missing(f"unknown {what} {name!r}{hint}")

    def check_usable(self, declared: type) -> None:
        """Refuses a class that comes from the package of a plugin that is left out."""
        package = _package(declared.__module__)
        owners = [p for p in self if p.entry_point and _package(p.entry_point.module) == package]
        if owners and all(plugin.error for plugin in owners):
            raise _failure(owners[0]) from owners[0].error

    def _by_name(self, name: str) -> Plugin:
        for entry in self._installed:
            if entry.name == name:
                return self._by_entry(entry)
        if name in self._disabled:
            raise LectError(f"the plugin {name!r} is disabled by LECT_DISABLE_PLUGINS")
        known = dict.fromkeys(entry.name for entry in self._installed)
        hint = suggestion(name, known) or f"; the entry points are {', '.join(known)}"
        raise LectError(f"the plugin {name!r} is not installed{hint}")

    def _by_module(self, module: Any) -> Plugin:
        name = getattr(module, "__name__", type(module).__qualname__)
        for entry in self._installed:
            if name in (entry.value, _package(entry.module)):  # A package stands for its plugin.
                return self._by_entry(entry)
        return self._plugins.get(id(module)) or self._load(id(module), Plugin(name, None, module))

    def _by_entry(self, entry: metadata.EntryPoint) -> Plugin:
        if entry.value in self._plugins:
            return self._plugins[entry.value]
        plugin = Plugin(entry.name, entry)
        for other in self._installed:
            if other.name == entry.name and other.value != entry.value:
                raise LectError(
                    f"two plugins have one name: {plugin} and {Plugin(other.name, other)}; "
                    "uninstall one"
                )
        return self._load(entry.value, plugin)

    def _load(self, key: str | int, plugin: Plugin) -> Plugin:
        self._plugins[key] = plugin  # First, so that plugins may require each other.
        try:
            if plugin.entry_point:
                plugin.module = _import(plugin.entry_point)
            _check_api(plugin.module)
            names = getattr(plugin.module, "LECT_REQUIRES", ())
            for name in [names] if isinstance(names, str) else names:
                plugin.requires.append(required := self._by_name(name))
                if required.error:
                    raise _needs(required)
        except (Exception, SystemExit) as error:
            self._leave_out(plugin, error)
        return plugin

    def _bind_hooks(self) -> None:
        """Comes after all loading, since a plugin may implement a hook of any other."""
        specs: dict[str, Any] = {}
        for plugin in self:
            declared = {} if plugin.error else hook_binding.declared_hooks(plugin.module)
            for name, spec in declared.items():
                # A module that only imports another plugin's declaration does not repeat it.
                if specs.setdefault(name, spec) is not spec or name in hook_binding.CORE_HOOKS:
                    first = self._declarers.get(name, "lect itself")
                    raise LectError(f"the hook {name!r} is declared by both {first} and {plugin}")
                self._declarers.setdefault(name, plugin)
        for plugin in self:
            if not plugin.error:
                try:
                    plugin.hooks = hook_binding.implemented_hooks(plugin.module, specs)
                except Exception as error:
                    self._leave_out(plugin, error)

    def _leave_out(self, plugin: Plugin, error: BaseException) -> list[Plugin]:
        """Marks a plugin and those that require it as failed, and gives them all."""
        plugin.error, failed = error, [plugin]
        for other in self:
            if plugin in other.requires and not other.error:
                failed += self._leave_out(other, _needs(plugin))
        return failed

    def _report(self, plugins: Iterable[Plugin]) -> None:
        for plugin in plugins:
            if plugin.error and self._strict:
                raise _failure(plugin) from plugin.error
            if plugin.error:
                warnings.warn(_failure(plugin).message, PluginWarning, stacklevel=4)


def _import(entry: metadata.EntryPoint) -> Any:
    module = entry.load()
    # Half a module would pass for a plugin that has no hooks.
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        raise LectError("its own import made a context, before its hooks were all defined")
    return module


def _check_api(module: Any) -> None:
    api = getattr(module, "LECT_API", hooks.API_VERSION)
    if type(api) is not int or api > hooks.API_VERSION:
        raise LectError(
            f"it was written for plugin API {api!r}, and this lect has {hooks.API_VERSION}; "
            "upgrade lect"
        )


def _checked(hook: str, result: Any) -> Any:
    """A hook's result, read to its end; named items as pairs of a name and an item."""
    if hook not in _GIVES_CLASSES:
        return list(result.items()) if hook == "lect_array_functions" else result
    base, are_classes = services.hook_item_class(hook), _GIVES_CLASSES[hook]
    wanted = f"{'subclasses' if are_classes else 'instances'} of lect.{base.__name__}"
    if not isinstance(result, Iterable):
        raise LectError(f"{hook} must give a list of {wanted}, not {result!r:.60}")
    items = list(result)
    for item in items:
        is_class = isinstance(item, type)
        if is_class != are_classes or not issubclass(item if is_class else type(item), base):
            raise LectError(f"{hook} must give a list of {wanted}, and {item!r:.60} is none")
    return [(_NAMED[hook][1](item), item) for item in items] if hook in _NAMED else items


def _failure(plugin: Plugin) -> LectError:
    return LectError(f"the plugin {plugin} is left out: {plugin.failure}")


def _needs(required: Plugin) -> LectError:
    error = LectError(f"it requires {required.name!r}, which is left out: {required.failure}")
    error.__cause__ = required.error
    return error


def _package(module: str) -> str:
    return module.partition(".")[0]
