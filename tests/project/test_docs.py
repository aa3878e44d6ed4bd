"""Runs the code of the README and of every page in docs/.

The `python` blocks of a page run in order, as one script, in an empty folder. An `output` block
holds lines that they must print. `<!-- not run: why -->` on the line before a block leaves it out,
and `<!-- slow -->` or `<!-- gpu -->` anywhere gives the page that marker.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from lect.testing import available_targets
from lect_nn_ops.array_functions import ARRAY_FUNCTIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .*? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def blocks(text, language):
    """The code of each block, and the number of lines before it."""
    found = [match for match in BLOCK.finditer(text) if match[2] == language and not match[1]]
    return [(match[3], text.count("\n", 0, match.start(3))) for match in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_with_code():
    for page in PAGES:
        text = page.read_text("utf-8")
        marks = [getattr(pytest.mark, name) for name in re.findall("<!-- (slow|gpu) -->", text)]
        if blocks(text, "python"):
            yield pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", list(pages_with_code()))
def test_the_code_runs(page, tmp_path, request):
    if request.node.get_closest_marker("gpu") and "cuda" not in available_targets():
        pytest.skip("there is no GPU")
    text, script = page.read_text("utf-8"), ""
    for code, line in blocks(text, "python"):
        script += "\n" * (line - script.count("\n")) + code  # Tracebacks give the page's lines.
    (tmp_path / "example.py").write_text(script, "utf-8")
    command = [sys.executable, "-W", "error", "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    for expected, line in blocks(text, "output"):
        assert expected in done.stdout, f"{page.name}:{line} is not in:\n{done.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_page_on_tracing_names_each_array_function():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/tracing.md").read_text("utf-8")))
    assert {function.__name__ for function in ARRAY_FUNCTIONS} - named == {"asarray", "getitem"}


@pytest.mark.slow
def test_the_page_of_ops_is_current():
    written = subprocess.check_output([sys.executable, "-m", "lect_cli", "ops", "--markdown"])
    current = written == (ROOT / "docs/ops.md").read_bytes()
    assert current, "run `make docs`"
