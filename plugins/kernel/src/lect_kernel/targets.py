"""What the author of a target needs. Only the names that the API reference lists are promised."""

from lect_kernel.cache import cached, fetch
from lect_kernel.compiler.backend import Backend, Runner, SubplanRunner
from lect_kernel.compiler.bufferize.accessors import KernelCode, KernelLaunch, Plan, Segment
from lect_kernel.compiler.bufferize.bodies import (
    Body,
    Branch,
    Control,
    Loop,
    SizeDefinition,
    with_symbols_of,
)
from lect_kernel.compiler.lower.context import Machine
from lect_kernel.compiler.pipeline import make_plan
from lect_kernel.compiler.schedule.nests import Nest, extent_indices, make_nest, nested_reductions
from lect_kernel.compiler.schedule.scan_loops import STEP, ScanLoops, Transfer
from lect_kernel.compiler.schedule.scheduling import Grid
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.schedule.stage_loops import RowBuffer, StageCloner, StageLoops
from lect_kernel.compiler.storage import ALIGNMENT, Stored, byte_count
from lect_kernel.language import indices, ops
from lect_kernel.language.bounds import CODE_BITS
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.functions import FUNCTIONS
from lect_kernel.language.indices import TASK, TASK_RANGE, bound_index, lane_count
from lect_kernel.language.ops import unpack
from lect_kernel.plan_cache.files import cached_program
from lect_kernel.plan_cache.plans import with_cached_plan
from lect_kernel.runtime.executable import PlanExecutable
from lect_kernel.runtime.host_backend import HostBackend, HostKernel
from lect_kernel.runtime.state import PlanState
from lect_kernel.vectorize import default_schedule

__all__ = [
    "ALIGNMENT",
    "CODE_BITS",
    "FUNCTIONS",
    "STEP",
    "TASK",
    "TASK_RANGE",
    "Backend",
    "Body",
    "Branch",
    "Control",
    "Emitter",
    "Grid",
    "HostBackend",
    "HostKernel",
    "KernelCode",
    "KernelLaunch",
    "Loop",
    "Machine",
    "Nest",
    "Plan",
    "PlanExecutable",
    "PlanState",
    "RowBuffer",
    "Runner",
    "ScanLoops",
    "Segment",
    "SizeDefinition",
    "Stage",
    "StageCloner",
    "StageLoops",
    "Stored",
    "SubplanRunner",
    "Transfer",
    "bound_index",
    "byte_count",
    "cached",
    "cached_program",
    "default_schedule",
    "extent_indices",
    "fetch",
    "indices",
    "lane_count",
    "make_nest",
    "make_plan",
    "nested_reductions",
    "ops",
    "unpack",
    "with_cached_plan",
    "with_symbols_of",
]
