"""The hooks of the builtin plugin."""

from __future__ import annotations

import lect
from lect_builtin import files, tensor_files
from lect_builtin.dialects import BuiltinDialect, FuncDialect, LectDialect
from lect_builtin.foundation import BuiltinFoundation
from lect_builtin.function_values import function_kernels
from lect_builtin.ops import TUPLE_KERNELS

LECT_API = 1


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [BuiltinDialect, FuncDialect, LectDialect]


@lect.hookimpl
def lect_foundation() -> type[lect.Foundation]:
    return BuiltinFoundation


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    return function_kernels(target) + (TUPLE_KERNELS if target == "reference" else [])


@lect.hookimpl
def lect_formats() -> list[lect.Format]:
    return [
        lect.Format(".mlir", files.read, files.write),
        lect.Format(".safetensors", tensor_files.read, tensor_files.write),
    ]
