"""`.safetensors` files, as programs without inputs whose outputs are the file's tensors."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import lect
from lect import LectError, Location

_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "C64": "complex64",
}


def read(path: Path, ctx: lect.IrContext) -> lect.Program:
    import ml_dtypes  # noqa: F401 (It teaches NumPy the names of the narrow floats.)
    import safetensors

    place = Location(str(path))
    try:
        # The library's NumPy reader knows no narrow floats, so the tensors are taken as bytes.
        entries = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise LectError(f"this is not a safetensors file: {error}", place) from None
    program, names, values = lect.Program.create(ctx), sorted(entries), []
    with program.builder() as builder:
        builder.location = place
        for name in names:
            entry = entries[name]
            if entry["dtype"] not in _DTYPES:
                raise LectError(f"{name!r} is of {entry['dtype']}, which cannot be read", place)
            array = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
            array.flags.writeable = False
            values.append(lect.constant(array.reshape(entry["shape"])).value)
    program.set_outputs(values, names)
    return program


def write(program: lect.Program, path: Path) -> None:
    import safetensors.numpy

    arrays = {name: value.constant for name, value in program.outputs.items()}
    for name, array in arrays.items():
        if array is None:
            raise LectError(f"cannot write {path}: the output {name!r} is not a constant")
        if array.dtype.name not in _DTYPES.values() or name == "__metadata__":
            raise LectError(f"cannot write {path}: safetensors cannot hold {array.dtype} {name!r}")
    try:
        # The library reads `nbytes` from an array's address, whatever its strides.
        data = safetensors.numpy.save({n: np.asarray(a, order="C") for n, a in arrays.items()})
    except (safetensors.SafetensorError, UnicodeError, MemoryError) as error:
        raise LectError(f"cannot write {path}: {error}") from None
    with lect.files.atomic_write(path) as draft:
        draft.path.write_bytes(data)
