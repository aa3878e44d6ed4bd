"""All of `lect_kernel.loops`, and more for loop kernels that is not promised to stay."""

from lect_kernel.compiler.estimates import typical
from lect_kernel.compiler.inlining import can_inline, inline_element, reads_pointwise
from lect_kernel.compiler.lower.context import LoweringContext, Machine, is_constant, machine
from lect_kernel.language.accumulator import Accumulator
from lect_kernel.language.arithmetic import maximum, minimum
from lect_kernel.language.control import BranchLike, LoopLike, SizesLike
from lect_kernel.language.functions import identity_of
from lect_kernel.language.loops import (
    Variable,
    check_index,
    fault,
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
from lect_kernel.language.memory import Memory, entropy, fold, memory, scratch
from lect_kernel.language.records import as_bytes, from_bytes
from lect_kernel.language.routines import Gemm, call, gemm
from lect_kernel.language.scalar import apply, as_size, where
from lect_kernel.language.updates import Concatenation, update

__all__ = [
    "Accumulator",
    "BranchLike",
    "Concatenation",
    "Gemm",
    "LoopLike",
    "LoweringContext",
    "Machine",
    "Memory",
    "SizesLike",
    "Variable",
    "apply",
    "as_bytes",
    "as_size",
    "call",
    "can_inline",
    "check_index",
    "entropy",
    "fault",
    "first_lanes",
    "fold",
    "from_bytes",
    "gemm",
    "identity_of",
    "inline_element",
    "intrinsic",
    "is_constant",
    "lanes",
    "launch",
    "loop",
    "machine",
    "materialize",
    "maximum",
    "memory",
    "minimum",
    "reads_pointwise",
    "scratch",
    "shuffle",
    "typical",
    "update",
    "vectors",
    "when",
    "where",
]
