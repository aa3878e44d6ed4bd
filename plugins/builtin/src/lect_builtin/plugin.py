"""The hooks of the builtin plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_CACHEABLE = True


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_builtin import exports, foundation  # noqa: F401  They declare the dialects' parts.
    from lect_builtin.dialects import BuiltinDialect, FuncDialect, LectDialect

    return [BuiltinDialect, FuncDialect, LectDialect]


@lect.hookimpl
def lect_foundation() -> type[lect.Foundation]:
    from lect_builtin.foundation import BuiltinFoundation

    return BuiltinFoundation


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    from lect_builtin.function_values import function_kernels
    from lect_builtin.ops import TUPLE_KERNELS

    return function_kernels(target) + (TUPLE_KERNELS if target == "reference" else [])


@lect.hookimpl
def lect_formats() -> list[lect.Format]:
    from lect_builtin import files, tensor_files

    return [
        lect.Format(
            ".mlir",
            files.read,
            files.write,
            recognizes=files.recognizes,
            read_bytes=files.read_bytes,
        ),
        lect.Format(".safetensors", tensor_files.read, tensor_files.write),
    ]
