"""Runs the RUN lines of an IR test, as LLVM's `lit` does."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from lect.testing.comparison import CheckError

_DEFAULT = "lect opt %s --split-input-file --verify-diagnostics | filecheck %s"
_RUN = re.compile(r"^\s*//\s*RUN:(.*)", re.MULTILINE)
_CHECK = re.compile(r"^\s*//\s*CHECK[\w-]*:", re.MULTILINE)
_LECT = re.compile(r"(?<![\w./-])lect\s")
_FUNCTIONS = 'not() { ! "$@"; }; FileCheck() { filecheck "$@"; }'


def run_lines(path: Path) -> list[str]:
    """The commands of a test for lect. Other tools' tests, and other files, have none."""
    text = path.read_text("utf-8", errors="replace")
    joined = "\n".join(line.strip() for line in _RUN.findall(text)).replace("\\\n", " ")
    if not joined and _CHECK.search(text):
        return [_DEFAULT]
    return joined.splitlines() if _LECT.search(joined) else []


def check_ir_file(path: Path) -> None:
    """Raises a `CheckError`, with all that it printed, for the first command that fails."""
    folders = sysconfig.get_path("scripts"), os.path.dirname(sys.executable)
    environment = os.environ | {"PATH": os.pathsep.join([*folders, *os.get_exec_path()])}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {"%s": path, "%S": path.parent, "%t": Path(scratch, path.stem), "%%": "%"}
        for line in run_lines(path):
            command = re.sub("%[sSt%]", lambda found: shlex.quote(str(paths[found[0]])), line)
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", f"{_FUNCTIONS}; {command}"],
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            if done.returncode:
                raise CheckError(f"{command}\nfailed with status {done.returncode}:\n{done.stdout}")
