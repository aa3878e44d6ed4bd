"""Keeps Python's cycle collector from going over the IR again and again while it is being built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """At Python's own threshold, collections take an eighth of a compilation and free little.

    The threshold is the process's. Among nested or concurrent uses, the first restores it.
    """
    threshold = gc.get_threshold()[0]
    is_first = 0 < threshold < _OBJECTS_BETWEEN_COLLECTIONS
    try:
        if is_first:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield
    finally:
        if is_first and gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(threshold)
