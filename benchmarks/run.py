"""Runs the benchmarks, and writes their table and chart into docs/.

    python benchmarks/run.py [NAME ...]

Each runs in a process of its own. The rows of those that are not named are kept as they were.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import multiprocessing
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

from chart import draw
from timing import Row, thread_counts

FOLDER = Path(__file__).parent
FIGURES, PAGE = FOLDER / "figures.json", FOLDER.parent / "docs/performance.md"
CHART = FOLDER.parent / "docs/images/performance.svg"
PEERS = ("numpy", "onnxruntime", "torch", "xdsl", "MNN", "llvmlite")

# The page says what each benchmark measures, and ends that with a mark for its table.
TABLE = re.compile(r"^(<!-- rows of (\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)
MACHINE = re.compile(r"^(<!-- machine -->\n).*$", re.MULTILINE)


def measure(name: str) -> list[Row]:
    rows = []
    for row in importlib.import_module(name).rows():
        print(row, flush=True)
        rows.append(row)
    return rows


def machine() -> str:
    from lect_cpu.processor import Processor

    processor = Processor.current()
    installed = {d.name.lower(): d.version for d in metadata.distributions()}
    versions = [f"{peer} {installed[peer.lower()]}" for peer in PEERS if peer.lower() in installed]
    return (
        f"Measured on {thread_counts()[-1]} cores of `{processor.name}` with "
        f"{8 * processor.vector_bytes}-bit vectors, under {platform.system()} and Python "
        f"{platform.python_version()}, with {', '.join(versions)}."
    )


def table(rows: list[Row]) -> str:
    lines = ["| Work | Threads | lect | Peer | | Ratio |", "|---|--:|--:|---|--:|--:|"]
    for row in rows:
        cells = row.work, row.threads, row.amount(row.ours), row.peer, row.amount(row.theirs)
        lines.append(f"| {' | '.join(map(str, cells))} | {row.ratio:.2f}x |")
    return "\n".join(lines) + "\n"


def main(names: list[str]) -> None:
    known = [name for _, name in TABLE.findall(PAGE.read_text("utf-8"))]
    if unknown := sorted(set(names) - set(known)):
        sys.exit(f"there is no benchmark {unknown[0]!r}; they are {', '.join(known)}")
    kept = json.loads(FIGURES.read_text("utf-8")) if names and FIGURES.exists() else None
    if kept and kept["machine"] != machine():
        sys.exit("the other figures are of another machine or other versions: run them all")
    figures = kept or {"machine": machine(), "rows": {}}
    for name in names or known:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures["rows"][name] = [
                *map(dataclasses.asdict, process.submit(measure, name).result())
            ]
        FIGURES.write_text(json.dumps(figures, indent=1) + "\n", "utf-8")
    rows = {name: [Row(**row) for row in figures["rows"].get(name, ())] for name in known}
    page = TABLE.sub(lambda mark: mark[1] + table(rows[mark[2]]), PAGE.read_text("utf-8"))
    PAGE.write_text(MACHINE.sub(lambda mark: mark[1] + figures["machine"], page), "utf-8")
    draw([row for section in rows.values() for row in section], CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
