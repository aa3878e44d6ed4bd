"""The hooks of the gguf plugin."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


def _read(
    path: Path, ctx: lect.IrContext, cache: Any = None, all_logits: bool = False
) -> lect.Program:
    from lect_kernel.targets import cached_program

    element = ctx.foundation.element_type("float32" if cache is None else cache)
    if element.kind != "f" or element.bits > 32:
        raise lect.LectError(f"the cache holds floats of at most 32 bits, not {element}")

    def convert() -> lect.Program:
        from lect_gguf.models.loading import load_model

        return load_model(path, element, cache is None, all_logits)

    return cached_program(path, ctx, [f"{element} {cache is None} {bool(all_logits)}"], convert)


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_gguf.exports import GgufDialect  # From there, so that it has all of its types.

    return [GgufDialect]


@lect.hookimpl
def lect_passes() -> list[type[lect.Pass]]:
    from lect_gguf.models.narrow_cache import NarrowCache

    return [NarrowCache]


@lect.hookimpl
def lect_formats() -> list[lect.Format]:
    return [lect.Format(".gguf", _read)]


@lect.hookspec
def lect_gguf_architectures() -> dict[str, Any]:  # type: ignore[empty-body]
    """Functions from a `Model` and new tokens to logits, by `general.architecture`."""


@lect.hookimpl(specname="lect_gguf_architectures")
def _own_architectures() -> dict[str, Any]:
    from lect_gguf.models.architectures import llama, qwen2, qwen3

    return {"llama": llama, "qwen2": qwen2, "qwen3": qwen3}
