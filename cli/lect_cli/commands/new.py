"""`lect new`: writes a plugin to start from."""

from __future__ import annotations

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path
from string import Template

import click

import lect
from lect_cli.files import replacing

_TEMPLATE = Path(__file__).parents[1] / "template"


@click.command()
@click.argument("folder", type=Path, metavar="NAME")
def new(folder: Path) -> None:
    """Write the folder NAME: a plugin with a dialect of that name.

    It has a type, an op, a rewrite and their tests, one of them an IR test, and installs with pip.

    \b
    Example:
      lect new audio && pip install -e "./audio[test]" && pytest audio
    """
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", folder.name):
        raise lect.LectError(
            f"{folder.name!r} cannot name a plugin: use ASCII letters, digits, '_' and '-', "
            "start with a letter, and end with a letter or a digit"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise lect.LectError(f"{folder} exists already")
    names = _names(folder.name)
    _check_free(names)
    with replacing(folder) as draft:
        draft.mkdir()
        for source in _TEMPLATE.rglob("*.in"):
            relative = str(source.relative_to(_TEMPLATE).with_suffix(""))
            path = draft / relative.replace("package", names["package"])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(source.read_text("utf-8")).substitute(names), "utf-8")
    click.echo(
        f"Wrote {folder}. To install it beside this lect, and to test it:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        f'  {shlex.quote(sys.executable)} -m pip install -e ".[test]"\n'
        f"  {shlex.quote(sys.executable)} -m pytest"
    )


def _names(name: str) -> dict[str, str]:
    dialect = name.replace("-", "_")
    major, minor = map(int, metadata.version("lect-core").split(".")[:2])
    return {
        "dialect": dialect,
        "dialect_class": f"{dialect.title().replace('_', '')}Dialect",
        "package": f"lect_{dialect.lower()}",
        "distribution": f"lect-{dialect.lower().replace('_', '-')}",
        "versions": f">={major}.{minor}",
    }


def _check_free(names: dict[str, str]) -> None:
    """Installing a plugin of a name that is taken would replace, or clash with, what has it."""
    ctx = lect.IrContext.instance()
    taken = {*ctx.available_dialects, *(plugin.name for plugin in ctx.plugins), "cli", "core"}
    if {names["dialect"], names["dialect"].lower()} & taken:
        raise lect.LectError(f"the name {names['dialect']!r} is taken by lect or by a plugin")
