"""The command as a whole: finds the subcommands, and turns failures into messages."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
import warnings
from typing import Any

import click

from lect_cli import INTERRUPTED, PIPE_CLOSED, commands
from lect_cli.terminal import report


class _Commands(click.Group):
    """Imports a subcommand only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                self._invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            # Python flushes standard output once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(PIPE_CLOSED)

    def _invoke(self, ctx: click.Context) -> None:
        from lect import LectError

        try:
            super().invoke(ctx)
            sys.stdout.flush()
            return
        except BrokenPipeError:
            raise
        except LectError as error:
            report("error", str(error))
        except OSError as error:
            report("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError as error:
            report("error", f"there is not enough memory. {error}".strip())
        ctx.exit(1)


def _show_warning(message: Warning | str, *details: Any, **named: Any) -> None:
    report("warning", str(message))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lect", message="lect %(version)s")
def main() -> None:
    """A tensor compiler that is extended with pip install.

    \b
    Examples:
      lect run model.onnx --shape input_ids=1x128 --check
      lect bench model.onnx --against onnxruntime
      lect view model.onnx -o graph.html
      lect build model.onnx -o model.so
      lect opt model.mlir -p canonicalize,cse
      lect new audio
    """
