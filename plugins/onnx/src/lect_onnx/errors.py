"""The error for a valid model that lect cannot run, and how errors say what they concern."""

import contextlib
from collections.abc import Iterator

import lect


class UnsupportedError(lect.LectError):
    """A model uses an op, an attribute or a type that lect does not have."""


class UnknownRankError(UnsupportedError):
    """A rank follows only from the shapes of a call."""


@contextlib.contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts the subject in front of the message of any error."""
    try:
        yield
    except lect.LectError as error:
        error.message = f"{subject}: {error.message}"
        raise
