"""Loop kernels, and what a target is built from. Nothing here is promised to stay."""

from lect_kernel.cache import cached
from lect_kernel.language.loops import (
    Variable,
    first_lanes,
    intrinsic,
    lanes,
    launch,
    loop,
    materialize,
    shuffle,
    vectors,
    when,
)
from lect_kernel.language.memory import Memory, as_size, fold, memory, scratch

__all__ = [
    "Memory",
    "Variable",
    "as_size",
    "cached",
    "first_lanes",
    "fold",
    "intrinsic",
    "lanes",
    "launch",
    "loop",
    "materialize",
    "memory",
    "scratch",
    "shuffle",
    "vectors",
    "when",
]
