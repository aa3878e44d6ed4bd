"""Runs a list of compiled kernels in one native call, on a pool of threads.

A kernel is `void kernel(ptr words, ptr slots, i64 begin, i64 end, i64 worker)`. It runs the tasks
from `begin` up to `end` and reads its j-th argument as the i64 `words[slots[j]]`, where slots are
i32. `worker` is below the frame's thread count, and no two threads in one step have the same. To
report a bad index, a kernel stores a non-zero code to `words[0]`.
"""

from lect_cpu.runtime.frame import Address, Frame, LaunchRow, LaunchTable
from lect_cpu.runtime.runner import runtime
from lect_cpu.runtime.size_program import Opcode, Register, SizeProgram

__all__ = [
    "Address",
    "Frame",
    "LaunchRow",
    "LaunchTable",
    "Opcode",
    "Register",
    "SizeProgram",
    "runtime",
]
