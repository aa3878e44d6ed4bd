"""Seeded random programs, and a check of a target against the reference on them.

`check(generate(seed), target="cpu")` is one test. `python -m random_programs`, from `tests/`, runs
thousands, and shrinks those that fail.
"""

from random_programs.checking import Tally, check, shrink
from random_programs.generator import Case, generate

__all__ = ["Case", "Tally", "check", "generate", "shrink"]
