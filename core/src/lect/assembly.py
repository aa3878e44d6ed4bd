"""Provides the services that lower layers call. Each imports its layer when it is first needed."""

from __future__ import annotations

from typing import Any

from lect import services
from lect.ir.context import IrContext


@services.hook_item_class.provide
def _hook_item_class(hook: str) -> type:
    match hook:
        case "lect_dialects":
            from lect.dialect import Dialect

            return Dialect
        case "lect_passes":
            from lect.passes.base import Pass

            return Pass
        case "lect_targets":
            from lect.execution.target import Target

            return Target
        case "lect_formats":
            from lect.formats import Format

            return Format
        case "lect_kernels":
            from lect.execution.kernels import Kernel

            return Kernel
    raise KeyError(hook)


@services.target_registry.provide
def _target_registry(ctx: IrContext) -> Any:
    from lect.execution.registry import TargetRegistry

    return TargetRegistry(ctx)


@services.pass_registry.provide
def _pass_registry(ctx: IrContext) -> Any:
    from lect.passes.standard import load_passes

    return load_passes(ctx)


@services.format_registry.provide
def _format_registry(ctx: IrContext) -> Any:
    from lect.formats import load_formats

    return load_formats(ctx)


@services.compute_eagerly.provide
def _compute_eagerly(*call: Any) -> Any:
    from lect.execution.eager import compute_now

    return compute_now(*call)


@services.convert.provide
def _convert(program: Any) -> bool:
    from lect.conversion.driver import convert

    return convert(program)


@services.interpret.provide
def _interpret(program: Any, target: str) -> Any:
    from lect.execution.reference import ReferenceExecutable

    return ReferenceExecutable(program, target)
