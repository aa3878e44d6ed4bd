"""From a program to the three files of a library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import lect
from lect import LectError
from lect_cpu.library.backend import LibraryBackend
from lect_cpu.library.image import Image
from lect_cpu.library.interface import dlpack_type, weights_path
from lect_cpu.library.linker import SOURCES, link, require_linker
from lect_cpu.library.routines import Routines
from lect_cpu.processor import Processor
from lect_kernel.targets import PlanExecutable

_DECLARATION = """
/* The library's functions, or NULL if it is older than that version. */
#ifdef __cplusplus
extern "C"
#endif
const LectApi *{}(uint32_t version);
"""


def build(
    programs: Sequence[lect.Program], path: Path, options: lect.CompileOptions, cpu: str | None
) -> list[Path]:
    require_linker()
    processor = Processor.current() if cpu in (None, "host") else Processor.named(str(cpu))
    if "linux" not in processor.triple:
        raise LectError("libraries are built for Linux only")
    _check_signature(programs[-1])
    backend = LibraryBackend(options, processor)
    with backend.compiling():
        executables = [PlanExecutable(program, backend) for program in programs]
        kernels = backend.object_codes([*backend.kernels.values()])
    general, image = executables[-1], Image([*backend.kernels])
    source = image.source(general, map(Routines, executables), processor)
    types = [*general.inputs.values(), *general.outputs.values()]
    constants = {
        "ENTRY_POINT": (entry_point := _entry_point(path)),
        "INPUT_COUNT": len(general.inputs),
        "OUTPUT_COUNT": len(general.outputs),
        "STATE_COUNT": len(general.state),
        "PROGRAM_COUNT": len(programs),
        "MAX_RANK": max([1, *(len(t.shape) for t in types if isinstance(t, lect.ShapedType))]),
        "WEIGHTS_BYTES": image.weights.size,
    }
    paths = [path, path.with_suffix(".h"), weights_path(path)]
    with ExitStack() as drafts:
        library, header, weights = (drafts.enter_context(lect.files.atomic_write(p)) for p in paths)
        link(kernels, source, constants, processor, library.path)
        header.path.write_text((SOURCES / "lect.h").read_text() + _DECLARATION.format(entry_point))
        image.weights.write(weights.path)
    return paths


def _entry_point(path: Path) -> str:
    """`my_model_api` for `my-model.so`."""
    name = re.sub(r"[^A-Za-z0-9]", "_", path.stem)
    return f"{name}_api" if name[:1].isalpha() and name != "lect" else f"model_{name}_api"


def _check_signature(program: lect.Program) -> None:
    for name, value in (*program.inputs.items(), *program.outputs.items()):
        if not isinstance(value.type, lect.ShapedType):
            raise LectError(
                f"{name!r} is a {value.type}, and a library takes and gives only tensors"
            )
        try:
            dlpack_type(value.type.element_type.dtype)
        except LectError as error:
            raise LectError(f"a library cannot take or give {name!r}: {error.message}") from None
