"""The public names of `lect`, which are imported when one of them is first used."""

from typing import TYPE_CHECKING, TypeAlias

from lect import expr, files, sizes
from lect.arrays.conversion import as_array, check_values, match_shapes
from lect.compilation.compiler import compile, optimized
from lect.compilation.jit import jit
from lect.compilation.libraries import build, load_executable
from lect.dataflow import BackwardAnalysis, ForwardAnalysis
from lect.dialect import Dialect
from lect.errors import (
    DeclarationError,
    InputError,
    LectError,
    UnknownElementsError,
    VerificationError,
)
from lect.execution.executable import BoundCall, Executable
from lect.execution.host import HostRegion, run_on_host
from lect.execution.kernels import Kernel, KernelTable, prepared, traced
from lect.execution.session import Session, SessionState
from lect.execution.steps import ExpandedWeights, Step, StepCost
from lect.execution.target import CompileOptions, Target
from lect.formats import Format, load, save
from lect.foundation import Foundation
from lect.hooks import hookimpl, hookspec
from lect.ir import context
from lect.ir.builder import Builder
from lect.ir.function_interfaces import FunctionLike, IndirectCallLike
from lect.ir.op_interfaces import (
    AssertionLike,
    CallLike,
    Commutative,
    ConstantLike,
    Elementwise,
    FunctionReference,
    Interface,
    IsolatedFromAbove,
    LowLevel,
    NoTerminator,
    Pure,
    RegionBranchLike,
    Symbol,
    SymbolTable,
    Terminator,
)
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.storage import AbstractType, TypeId, TypeStorage, get_type_name
from lect.ir.type_interfaces import ElementType, ElementTypeLike, ShapedType
from lect.ir.types import Attribute, Type
from lect.lazy import lazy_exports
from lect.location import FusedLocation, Location
from lect.ops.definition import OpDefinition
from lect.passes.base import Pass
from lect.passes.instruments import Instrument, IrDump, PassTimer
from lect.passes.manager import apply_passes
from lect.passes.standard import RewritePass, available_passes
from lect.pinning import pin_shapes
from lect.plugins import Plugin, PluginWarning
from lect.program import Program, parse
from lect.rewriting.matching import Match
from lect.rewriting.rules import NearMiss, Rewrite
from lect.sizes import Dim, Size
from lect.text.op_parser import Parser
from lect.text.printer import Printer
from lect.text.scanner import ParseError
from lect.text.syntax import OpSyntax
from lect.tracing.tables import LookupTable, with_lookup_tables
from lect.tracing.tensor import Tensor, constant
from lect.tracing.trace import require, require_equal, trace, trace_region

if TYPE_CHECKING:
    IrContext: TypeAlias = context.IrContext[Foundation, Dialect, Target, KernelTable, Pass, Format]
else:
    IrContext = context.IrContext

__all__ = [
    "AbstractType",
    "AssertionLike",
    "Attribute",
    "BackwardAnalysis",
    "Block",
    "BoundCall",
    "Builder",
    "CallLike",
    "Commutative",
    "CompileOptions",
    "ConstantLike",
    "DeclarationError",
    "Dialect",
    "Dim",
    "ElementType",
    "ElementTypeLike",
    "Elementwise",
    "Executable",
    "ExpandedWeights",
    "Format",
    "ForwardAnalysis",
    "Foundation",
    "FunctionLike",
    "FunctionReference",
    "FusedLocation",
    "HostRegion",
    "IndirectCallLike",
    "InputError",
    "Instrument",
    "Interface",
    "IrContext",
    "IrDump",
    "IsolatedFromAbove",
    "Kernel",
    "LectError",
    "Location",
    "LookupTable",
    "LowLevel",
    "Match",
    "NearMiss",
    "NoTerminator",
    "OpDefinition",
    "OpSyntax",
    "Operation",
    "ParseError",
    "Parser",
    "Pass",
    "PassTimer",
    "Plugin",
    "PluginWarning",
    "Printer",
    "Program",
    "Pure",
    "Region",
    "RegionBranchLike",
    "Rewrite",
    "RewritePass",
    "Session",
    "SessionState",
    "ShapedType",
    "Size",
    "Step",
    "StepCost",
    "Symbol",
    "SymbolTable",
    "Target",
    "Tensor",
    "Terminator",
    "Type",
    "TypeId",
    "TypeStorage",
    "UnknownElementsError",
    "Value",
    "VerificationError",
    "apply_passes",
    "as_array",
    "available_passes",
    "build",
    "check_values",
    "compile",
    "constant",
    "expr",
    "files",
    "get_type_name",
    "hookimpl",
    "hookspec",
    "jit",
    "lazy_exports",
    "load",
    "load_executable",
    "match_shapes",
    "optimized",
    "parse",
    "pin_shapes",
    "prepared",
    "require",
    "require_equal",
    "run_on_host",
    "save",
    "sizes",
    "trace",
    "trace_region",
    "traced",
    "with_lookup_tables",
]
