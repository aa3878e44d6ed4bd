"""What a fresh process pays to import lect and make a context with every installed plugin."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Iterator

from timing import Row

OURS = "import lect; lect.IrContext.instance()"
THEIRS = """
from xdsl.context import Context
from xdsl.dialects import builtin, func
context = Context()
context.load_dialect(builtin.Builtin)
context.load_dialect(func.Func)
"""
TIMED = """
import time, numpy
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def seconds_for(code: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", TIMED.format(code)]))


def rows() -> Iterator[Row]:
    # The first turn is left out, since it may have to write bytecode.
    turns = [(seconds_for(OURS), seconds_for(THEIRS)) for _ in range(8)][1:]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    yield Row("import and make a context, after NumPy", "xDSL", ours, theirs)


if __name__ == "__main__":
    for row in rows():
        print(row)
