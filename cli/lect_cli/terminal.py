"""What the command shows. Names come from strangers' files, so all of it stays plain text."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_UNLIMITED = 100_000

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey written as escapes."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def report(kind: str, message: str) -> None:
    """Prints an error or a warning."""
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    click.echo(f"{label} {printable(message)}", err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    """Cells wrap on a terminal; for a pipe, each row stays on its line.

    The first `numbers` columns are aligned to the right, and never wrap.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(title, overflow="fold") for title in header), box=None, pad_edge=False)
    for column in table.columns[:numbers]:
        column.justify, column.no_wrap = "right", True
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def progress(doing: str, animated: bool = True) -> Iterator[None]:
    """Shows a spinner and the time so far, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *(columns if animated else columns[1:2]),
        console=Console(stderr=True),
        auto_refresh=animated,
        transient=True,
        redirect_stdout=False,
    ) as display:
        display.add_task(printable(doing))
        yield


@contextlib.contextmanager
def showing_reports() -> Iterator[None]:
    """Prints, at the end, what lect and its plugins logged at info level or above."""
    logger, text = logging.getLogger("lect"), io.StringIO()
    handler, level = logging.StreamHandler(text), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        click.echo(printable(text.getvalue()), err=True, nl=False)


@contextlib.contextmanager
def killable() -> Iterator[None]:
    """Lets Ctrl-C end the process at once, where Python would wait for native code to return."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
