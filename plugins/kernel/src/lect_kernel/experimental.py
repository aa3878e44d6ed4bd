"""Loop kernels, and what a target is built from. Nothing here is promised to stay."""

from lect_kernel.cache import cached
from lect_kernel.compiler.buffers import ALIGNMENT, slot_offsets, typical
from lect_kernel.compiler.code import KernelCode, Routine
from lect_kernel.compiler.executable import Backend, PlanExecutable, Runner, plan_for
from lect_kernel.compiler.formula import own_indices
from lect_kernel.compiler.graph import Buffer
from lect_kernel.compiler.grouping import Group, Member, Operand
from lect_kernel.compiler.machine import Machine, is_constant, machine
from lect_kernel.compiler.members import MemberLoops, MemberReplay, Row
from lect_kernel.compiler.nests import (
    Nest,
    extent_indices,
    make_nest,
    nested_reductions,
    pinned_indices,
)
from lect_kernel.compiler.plan import HostStep, Launch, Plan, Segment
from lect_kernel.compiler.replay import Replay
from lect_kernel.compiler.storage import Stored
from lect_kernel.language import ops
from lect_kernel.language.accumulator import Accumulator
from lect_kernel.language.arithmetic import maximum, minimum
from lect_kernel.language.emitter import LANE_PREFIX, TASK, Emitter, lane_name
from lect_kernel.language.functions import FUNCTIONS, identity_of
from lect_kernel.language.loops import (
    Variable,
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
from lect_kernel.language.memory import Memory, as_size, fold, memory, scratch
from lect_kernel.language.routines import Gemm, call, gemm
from lect_kernel.language.scalar import apply, where

__all__ = [
    "ALIGNMENT",
    "FUNCTIONS",
    "LANE_PREFIX",
    "TASK",
    "Accumulator",
    "Backend",
    "Buffer",
    "Emitter",
    "Gemm",
    "Group",
    "HostStep",
    "KernelCode",
    "Launch",
    "Machine",
    "Member",
    "MemberLoops",
    "MemberReplay",
    "Memory",
    "Nest",
    "Operand",
    "Plan",
    "PlanExecutable",
    "Replay",
    "Routine",
    "Row",
    "Runner",
    "Segment",
    "Stored",
    "Variable",
    "apply",
    "as_size",
    "cached",
    "call",
    "extent_indices",
    "fault",
    "first_lanes",
    "fold",
    "gemm",
    "identity_of",
    "intrinsic",
    "is_constant",
    "lane_name",
    "lanes",
    "launch",
    "loop",
    "machine",
    "make_nest",
    "materialize",
    "maximum",
    "memory",
    "minimum",
    "nested_reductions",
    "ops",
    "own_indices",
    "pinned_indices",
    "plan_for",
    "scratch",
    "shuffle",
    "slot_offsets",
    "typical",
    "vectors",
    "when",
    "where",
]
