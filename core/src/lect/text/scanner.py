"""The characters of a text: spaces, words, strings and brackets, and errors that point at them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from lect.errors import LectError
from lect.location import Location

T = TypeVar("T")

MAX_NESTING = 64

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_STRING = re.compile(STRING)
_SPACE = re.compile(r"\s*+(?://[^\n]*+\s*+)*+").match
_WORD = re.compile(r"[^\W\d][\w$.]*+")
_INTEGER = re.compile(r"[0-9]{1,20}+(?![0-9])")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_TOKEN = re.compile(r"[%^@#!]?[\w$.]{1,40}|.", re.DOTALL)
LFS_POINTER = b"version https://git-lfs."
NOT_PULLED = "is a Git LFS pointer, not the file itself; run `git lfs pull`"
_SHOWN = 60  # Characters on each side of a caret: one line may hold megabytes of weights.


class ParseError(LectError):
    """A text is not well formed. The notes show the line, with a caret under the mistake."""


class Scanner:
    """A place in a text. `position` is at the next token, and `end` is just after the last."""

    position: int
    """Where the next token starts, for `error` and `check_types`."""

    def __init__(self, text: str | bytes, filename: str) -> None:
        if isinstance(text, bytes):
            text = _decoded(text, filename)
        if not isinstance(text, str):
            raise LectError(f"expected text to parse, not a {type(text).__name__}")
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.filename = filename
        self.depth = self.deepest = 0
        self._counted = self._line_start = 0
        self._line = 1
        self.seek(0)

    def seek(self, end: int) -> None:
        """Goes to the first token at or after `end`."""
        self.end = end
        self.position: int = _SPACE(self.text, end).end()  # type: ignore[union-attr]

    def at(self, token: str | tuple[str, ...]) -> bool:
        """Whether `token`, or one of several, comes next. It does not pass over it."""
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        """Passes over `token` if it comes next."""
        if self.text.startswith(token, self.position):
            self.seek(self.position + len(token))
            return True
        return False

    def expect(self, token: str) -> None:
        """Passes over `token`, which must come next."""
        if not self.accept(token):
            raise self.expected(repr(token))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Passes over what `pattern` matches, if that comes next."""
        found = pattern.match(self.text, self.position)
        if found:
            self.seek(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """As `match`, but a miss is an error that says `what` was expected."""
        found = self.match(pattern)
        if found is None:
            raise self.expected(what)
        return found

    def next_word(self) -> str:
        """The bare word that comes next, if any, without passing over it."""
        found = _WORD.match(self.text, self.position)
        return found[0] if found else ""

    def accept_word(self, word: str) -> bool:
        """As `accept`, but not for the start of a longer word."""
        return self.at(word) and self.next_word() == word and self.accept(word)

    def integer(self) -> int:
        """Reads a decimal number that is not negative."""
        return int(self.take(_INTEGER, "a number")[0])

    def string(self) -> str:
        """Reads a string in double quotes, and gives it without its escapes."""
        start = self.position
        found = self.match(_STRING)
        if found is None:
            raise (
                self.error("this string never ends") if self.at('"') else self.expected("a string")
            )
        body = found[0][1:-1]
        if "\\" not in body:
            return body
        try:
            raw = _ESCAPE.sub(_unescape, body.encode(errors="surrogatepass"))
        except ValueError:
            raise self.error("this string has an unknown escape", start) from None
        return raw.decode(errors="surrogateescape")

    def name(self) -> str:
        """Reads a bare word or a string."""
        return self.string() if self.at('"') else self.take(_WORD, "a name")[0]

    def items(self, opening: str, read: Callable[[], T], closing: str) -> list[T]:
        """Reads what `read` does, between brackets and separated by commas."""
        self.descend()
        self.expect(opening)
        found = []
        if not self.accept(closing):
            found.append(read())
            while self.accept(","):
                found.append(read())
            if not self.accept(closing):
                raise self.expected(f"',' or {closing!r}")
        self.depth -= 1
        return found

    def descend(self, levels: int = 1) -> None:
        """Counts a level of nesting. The caller lowers `depth` again on its way out."""
        self.depth += levels
        if self.depth > self.deepest:
            if self.depth > MAX_NESTING:
                raise self.error(f"the text is nested more than {MAX_NESTING} deep")
            self.deepest = self.depth

    def place(self, position: int) -> Location:
        """The line and column of `position`. Lines are counted from the last one asked for."""
        if position < self._counted:
            self._counted, self._line_start, self._line = 0, 0, 1
        if lines := self.text.count("\n", self._counted, position):
            self._line += lines
            self._line_start = self.text.rfind("\n", 0, position) + 1
        self._counted = position
        return Location(self.filename, self._line, position - self._line_start + 1)

    def error(self, message: str, position: int | None = None) -> ParseError:
        """An error with a caret at `position`, or else at the next token."""
        position = self.position if position is None else position
        place, text = self.place(position), self.text
        error = ParseError(message, place, self.excerpt(place))
        if text.find("\n", position) < 0 and text.count("{") > text.count("}"):
            error.notes.append("the text stops in this line with a '{' open: is it truncated?")
        return error

    def expected(self, what: str) -> ParseError:
        """The error to raise where `what` should come next and does not."""
        found = _TOKEN.match(self.text, self.position)
        if found is None:
            return self.error(f"expected {what}, but the text ends", self.end)
        return self.error(f"expected {what}, not {found[0]!r}")

    def excerpt(self, place: Location) -> list[str]:
        """The line of `place` and a caret under its column; nothing if it is not in this text."""
        lines = self.text.split("\n", min(place.line, len(self.text) + 1))
        if place.file != self.filename or not 0 < place.line <= len(lines) or not place.column:
            return []
        line, at = lines[place.line - 1], place.column - 1
        before = line[:at] if at <= _SHOWN else "..." + line[at - _SHOWN : at]
        after = line[at : at + _SHOWN] + ("..." if len(line) > at + _SHOWN else "")
        shown = "".join(c if c.isprintable() else " " for c in before + after)
        return [shown, " " * len(before) + "^"]


def _decoded(raw: bytes, filename: str) -> str:
    if raw.startswith(b"ML\xefR"):
        raise ParseError("this is MLIR bytecode; lect reads the text form", Location(filename))
    if raw.startswith(LFS_POINTER):
        raise ParseError(f"this {NOT_PULLED}", Location(filename))
    try:
        return raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        place = Location(filename, line, error.start - raw.rfind(b"\n", 0, error.start))
        raise ParseError("this is not UTF-8 text", place) from None


def _unescape(escape: re.Match[bytes]) -> bytes:
    return _ESCAPED.get(escape[1]) or bytes([int(escape[1], 16) if len(escape[1]) == 2 else -1])
