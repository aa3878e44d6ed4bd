"""From a file to a program, through the function of its architecture."""

from __future__ import annotations

from pathlib import Path

import lect
from lect import LectError
from lect_gguf.container import read_container
from lect_gguf.models.model import Model, trace_model
from lect_gguf.models.narrow_cache import MAY_NARROW


def load_model(
    path: Path, cache: lect.ElementType, may_narrow: bool, all_logits: bool
) -> lect.Program:
    plugins = cache.ir_context.plugins
    architectures = plugins.mapping("lect_gguf_architectures")
    try:
        metadata, tensors = read_container(path)
        name = metadata.get("general.architecture")
        if not isinstance(name, str):
            raise LectError("it names no architecture")
        if name not in architectures:
            known = ", ".join(sorted(architectures))
            raise plugins.missing(f"its architecture is {name!r:.60}, and the plugins have {known}")
        program = trace_model(architectures[name], Model(metadata, tensors, cache, all_logits))
    except LectError as error:
        raise LectError(
            f"cannot load {path}: {error.message}", error.location, error.notes
        ) from error
    program.main.subject.set_attribute(MAY_NARROW, may_narrow or None)
    return program
