"""The functions that authors hand to lect: checked when declared, and blamed when they raise."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from lect.errors import DeclarationError, LectError
from lect.location import caller_location, is_library


def check_parameters(
    function: Callable[..., Any], what: str, positional: Sequence[str], named: Sequence[str] = ()
) -> None:
    """Refuses a function that could not be called with these arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*positional, **dict.fromkeys(named))
    except ValueError:
        pass  # Some built-in functions do not tell their parameters.
    except TypeError:
        wanted = ", ".join([*positional, "*", *named] if named else positional)
        message = f"{what} must be a function that takes ({wanted})"
        raise DeclarationError(message, caller_location()) from None


def raised(what: str, error: Exception) -> LectError:
    """The error for an exception from an author's function, with the author's line as a note."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(f.f_code.co_filename, line) for f, line in frames if not is_library(f)]
    # The first of these is in the author's file. Later ones may be in whatever that calls.
    notes = [f"raised at {file}:{line}" for file, line in own if file == own[0][0]]
    return LectError(f"{what} raised {error!r:.200}", notes=notes[-1:])
