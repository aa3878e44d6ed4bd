"""For formats and targets: atomic writes, and weights that are mapped from a file."""

from lect.files.atomic import atomic_write
from lect.files.mapping import check_unchanged, detach_weights, map_file

__all__ = ["atomic_write", "check_unchanged", "detach_weights", "map_file"]
