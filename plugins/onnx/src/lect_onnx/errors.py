"""The error for a valid model that lect cannot run."""

import lect


class UnsupportedError(lect.LectError):
    """A model uses an op, an attribute or a type that lect does not have."""
