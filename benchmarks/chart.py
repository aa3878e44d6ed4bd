"""The chart of docs/performance.md: a bar for each comparison of times on one thread."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from timing import Row

AHEAD, BEHIND = "#2a7ab0", "#d1603d"


def draw(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if row.threads == 1 and row.unit == "s"]
    figure = Figure(figsize=(10, 1 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)),
        [row.ratio - 1 for row in rows],
        left=1,
        color=[AHEAD if row.ratio >= 1 else BEHIND for row in rows],
        tick_label=[f"{row.work} ({row.peer})" for row in rows],
    )
    axes.bar_label(bars, [f"{row.ratio:.2f}" for row in rows], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    axes.set(xlabel="the peer's time over lect's, on one thread", ylim=(len(rows), -1))
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    # Text as text, and no date or random names, keep the file small and its changes few.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lect"}):
        figure.savefig(path, metadata={"Date": None})
