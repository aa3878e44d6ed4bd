"""`lect plugins`: what is installed, what each plugin gives, and which are broken."""

from __future__ import annotations

import traceback
import warnings
from typing import Any

import click

import lect
from lect_cli.terminal import json_option, print_json, print_table, printable


@click.command()
@click.option("--traceback", "trace", is_flag=True, help="Show where each broken plugin failed.")
@click.option("--strict", is_flag=True, help="Exit with 1 if a plugin is broken.")
@json_option
def plugins(trace: bool, strict: bool, as_json: bool) -> None:
    """List the plugins, with what each gives or why it failed.

    \b
    Examples:
      lect plugins
      lect plugins --strict --json
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lect.PluginWarning)  # The list says the same.
        ctx = lect.IrContext()
        found = [(plugin, ctx.plugins.gives(plugin)) for plugin in ctx.plugins]
    described = [_describe(plugin, gives) for plugin, gives in found]
    if as_json:
        print_json(described)
    else:
        print_table(["plugin", "distribution", "version", "gives"], map(_row, described))
    for plugin in ctx.plugins:
        if trace and plugin.error:
            lines = traceback.format_exception(plugin.error)
            click.echo(printable(f"\n{plugin}:\n{''.join(lines)}"), err=True, nl=False)
    if strict or not any(plugin.error for plugin in ctx.plugins):
        lect.IrContext(strict=True)  # Also finds a name that two plugins give.


def _describe(plugin: lect.Plugin, gives: dict[str, list[str]]) -> dict[str, Any]:
    source = plugin.distribution
    return {
        "name": plugin.name,
        "distribution": source and source.name,
        "version": source and source.version,
        "requires": [required.name for required in plugin.requires],
        "gives": {} if plugin.error else gives,
        "error": plugin.failure,
    }


def _row(plugin: dict[str, Any]) -> list[str]:
    gives = "; ".join(f"{what}: {', '.join(names)}" for what, names in plugin["gives"].items())
    state = f"FAILED: {plugin['error']}" if plugin["error"] else gives
    return [plugin["name"], plugin["distribution"], plugin["version"], state]
