"""Runs the benchmarks, and writes their table and chart into docs/.

    python benchmarks/run.py [NAME ...]

Each runs in a process of its own. The rows of those that are not named are kept as they were, and
each table says where it was measured.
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
PEERS = (
    "numpy",
    "onnxruntime",
    "openvino",
    "torch",
    "numba",
    "llama_cpp_python",
    "xdsl",
    "MNN",
    "llvmlite",
)

# The page says what each benchmark measures, and ends that with a mark for its table.
TABLE = re.compile(r"^(<!-- rows of (\w+) -->\n)(?:\|.*\n)*(?:\n<sub>.*\n)?", re.MULTILINE)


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
        f"{thread_counts()[-1]} cores of `{processor.name}` with "
        f"{8 * processor.vector_bytes}-bit vectors, under {platform.system()} and Python "
        f"{platform.python_version()}, with {', '.join(versions)}."
    )


def table(rows: list[Row], measured_on: str) -> str:
    lines = ["| Work | Threads | lect | Peer | | Ratio |", "|---|--:|--:|---|--:|--:|"]
    for row in rows:
        cells = row.work, row.threads, row.amount(row.ours), row.peer, row.amount(row.theirs)
        lines.append(f"| {' | '.join(map(str, cells))} | {row.ratio:.2f}x |")
    return "\n".join([*lines, "", f"<sub>{measured_on}</sub>", ""])


def main(names: list[str]) -> None:
    known = [name for _, name in TABLE.findall(PAGE.read_text("utf-8"))]
    if unknown := sorted(set(names) - set(known)):
        sys.exit(f"there is no benchmark {unknown[0]!r}; they are {', '.join(known)}")
    figures = json.loads(FIGURES.read_text("utf-8"))
    for name in names or known:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(measure, name).result()
        figures[name] = {"machine": machine(), "rows": [*map(dataclasses.asdict, measured)]}
        FIGURES.write_text(json.dumps(figures, indent=1) + "\n", "utf-8")
    rows = {
        name: [Row(**row) for row in figures[name]["rows"]] for name in known if name in figures
    }
    tables = {name: table(rows[name], figures[name]["machine"]) for name in rows}
    page = TABLE.sub(lambda mark: mark[1] + tables.get(mark[2], ""), PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")
    draw([row for section in rows.values() for row in section], CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
