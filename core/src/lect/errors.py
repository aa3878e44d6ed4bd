"""The errors that lect raises. All are `LectError`s, and carry their parts as data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `import lect` needs no location yet.
    from lect.location import Location


class LectError(Exception):
    """Something that lect was asked to do cannot be done.

    `location` is where the cause was written, and `notes` are further lines of explanation.
    """

    def __init__(
        self, message: str, location: Location | None = None, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.notes = list(notes)

    def __str__(self) -> str:
        head = f"{self.location}: {self.message}" if self.location else self.message
        return "\n  ".join([head, *self.notes])


class DeclarationError(LectError):
    """A dialect, type, op, pass or kernel is declared wrongly."""


class VerificationError(LectError):
    """An op or a program breaks a rule of the IR."""


class InputError(LectError):
    """The arrays given to an executable do not suit it."""


class UnknownElementsError(LectError):
    """NumPy asked for the elements of a traced value, as it does for an index into an array."""


# Python's protocols, such as `hasattr`, and code written for NumPy catch the built-in classes.
class LectAttributeError(LectError, AttributeError):
    pass


class LectTypeError(LectError, TypeError):
    pass


class LectValueError(LectError, ValueError):
    pass


class LectIndexError(LectError, IndexError):
    pass


class LectOverflowError(LectError, OverflowError):
    pass


def also_catchable_as(error: Exception) -> type[LectError]:
    """The `LectError` that a handler for the built-in class of `error` still catches."""
    twins = LectAttributeError, LectTypeError, LectValueError, LectIndexError, LectOverflowError
    return next((twin for twin in twins if isinstance(error, twin.__bases__[1])), LectError)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    import difflib

    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
