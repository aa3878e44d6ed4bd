"""Loop kernels: explicit loops, vectors and scratch memory, for what a formula cannot say."""

from lect_kernel.compiler.lower.context import LoweringContext, Machine, is_constant, machine
from lect_kernel.language.loops import (
    Variable,
    check_index,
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
from lect_kernel.language.memory import Memory, fold, memory, scratch
from lect_kernel.language.updates import update

__all__ = [
    "LoweringContext",
    "Machine",
    "Memory",
    "Variable",
    "check_index",
    "first_lanes",
    "fold",
    "intrinsic",
    "is_constant",
    "lanes",
    "launch",
    "loop",
    "machine",
    "materialize",
    "memory",
    "scratch",
    "shuffle",
    "update",
    "vectors",
    "when",
]
