"""What `lect opt` needs for IR tests: the cases of a file, and the errors that they expect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import lect

SEPARATOR = "// -----"

_SEPARATOR = re.compile(rf"^[ \t]*{SEPARATOR}-*[ \t]*$", re.MULTILINE)
_KEYWORD = re.compile(r"//.*?\bexpected-(error|note|warning|remark)(-re)?\b(.*)")
_REST = re.compile(r"\s*(?:@\s*(?P<where>[+-]\d+|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*")


def split_cases(text: str) -> Iterator[str]:
    """Each starts with empty lines for those before it, so that it keeps its line numbers."""
    before = 0
    for case in _SEPARATOR.split(text):
        yield "\n" * before + case
        before += case.count("\n")


@dataclass(frozen=True)
class _Expectation:
    kind: str
    line: int | None
    """None for an error that has no place in the file."""
    text: str
    pattern: re.Pattern[str]
    location: lect.Location

    def is_met_by(self, error: lect.LectError, line: int | None) -> bool:
        messages = {"error": [error.message], "note": error.notes}.get(self.kind, [])
        return self.line == line and any(map(self.pattern.search, messages))


def mismatches(text: str, filename: str, error: lect.LectError | None) -> list[lect.LectError]:
    """How the error of a case, or its success, departs from its `expected-error` comments."""
    place = error.location if error else None
    line = place.line if place and place.file == filename and place.line else None
    expected = list(_expectations(text, filename))
    met = [each for each in expected if error and each.is_met_by(error, line)]
    found = [
        lect.LectError(f'expected {each.kind} "{each.text}" was not produced', each.location)
        for each in expected
        if each not in met
    ]
    if error and not any(each.kind == "error" for each in met):
        found.insert(0, lect.LectError(f"unexpected error: {error.message}", place, error.notes))
    return found


def _expectations(text: str, filename: str) -> Iterator[_Expectation]:
    lines = dict(enumerate(text.split("\n"), 1))
    comments = {number: found for number, line in lines.items() if (found := _KEYWORD.search(line))}
    for number, comment in comments.items():
        location, rest = lect.Location(filename, number), _REST.fullmatch(comment[3])
        if rest is None:
            raise lect.LectError("write it as expected-error @+1 {{part of the message}}", location)
        where = rest["where"] or "+0"
        step = {"above": -1, "below": 1}.get(where, 0)
        line = number + (step or (0 if where == "unknown" else int(where)))
        while step and line in comments and lines[line].lstrip().startswith("//"):
            line += step
        pattern = _pattern(rest["text"], location) if comment[2] else re.escape(rest["text"])
        target = None if where == "unknown" else line
        yield _Expectation(comment[1], target, rest["text"], re.compile(pattern), location)


def _pattern(text: str, location: lect.Location) -> str:
    """Plain text, with regular expressions in `{{...}}`."""
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text)
    pattern = "".join(f"(?:{p})" if at % 2 else re.escape(p) for at, p in enumerate(parts))
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise lect.LectError(
            f"the regular expression is not valid: {error.msg}", location
        ) from None
