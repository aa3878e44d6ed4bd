"""The errors of bytecode as data: each is made once, of marks that stand for its numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from lect import InputError, LectError
from lect_cpu.assembler import Bytecode, SizeFailure
from lect_cpu.linking import LaunchFailure

WORD_MARK = "\x1f"
_ANY_DETAIL = 2**63 - 1
_BAD_ARGUMENT, _RUN_FAILED = 1, 2
_PLACE = "\udbff"  # A lone surrogate, which no name in a file can hold.


class Message(NamedTuple):
    """As in host.h."""

    position: int
    last: int
    fault: int
    code: int
    status: int
    text: str


class _Mark(int):
    def __repr__(self) -> str:
        return f"{_PLACE}{int(self)}{_PLACE}"


class _Marks:
    def __getitem__(self, word: int) -> _Mark:
        return _Mark(word)


def messages(code: Bytecode) -> Iterator[Message]:
    marks: Any = _Marks()
    for position, failure in code.failures.items():
        if isinstance(failure, SizeFailure):
            statuses = range(1, len(failure.program.tables[0]) + 1)
            for subject, group in itertools.groupby(statuses, failure.program.subject_of):
                yield _message(failure.of(subject, marks), position, max(group))
        elif isinstance(failure, LaunchFailure):
            for launch, fault, error in failure.layout.faults(marks, failure.frame):
                yield _message(error, position, launch, failure.frame, fault)
        else:
            yield _message(failure(marks), position, _ANY_DETAIL)


def _message(error: LectError, position: int, last: int, fault: int = -1, code: int = 0) -> Message:
    text = str(error).replace(WORD_MARK, " ").replace("\0", " ").replace(_PLACE, WORD_MARK)
    status = _BAD_ARGUMENT if isinstance(error, InputError) else _RUN_FAILED
    return Message(position, last, fault, code, status, text)
