"""For formats and targets: atomic writes, and weights that are mapped from a file."""

from lect.files.atomic import atomic_write
from lect.files.mapping import (
    check_unchanged,
    detach_weights,
    detached,
    fingerprint,
    is_mapped,
    locate,
    map_file,
    mapped_weights,
    release_pages,
)

__all__ = [
    "atomic_write",
    "check_unchanged",
    "detach_weights",
    "detached",
    "fingerprint",
    "is_mapped",
    "locate",
    "map_file",
    "mapped_weights",
    "release_pages",
]
