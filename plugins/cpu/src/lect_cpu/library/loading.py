"""A built library as an executable. This imports neither LLVM nor the compiler."""

from __future__ import annotations

import ctypes as c
import functools
import math
import os
import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import lect
from lect import InputError, LectError, sizes
from lect_cpu.library.interface import API_VERSION, dlpack_type, dtype_name, weights_path
from lect_cpu.processor import default_threads

_BAD_ARGUMENT, _CPU = 1, 1
_MACHINES = {62: "x86_64", 183: "aarch64"}  # By ELF's numbers.
_Address, _Count, _Extents = c.c_void_p, c.c_size_t, c.POINTER(c.c_int64)


def _struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def _returning_status(*parameters: Any) -> Any:
    return c.CFUNCTYPE(c.c_int, *parameters)


# As in lect.h.
_DataType = _struct(code=c.c_uint8, bits=c.c_uint8, lanes=c.c_uint16)
_Tensor = _struct(
    data=_Address,
    device=c.c_int32 * 2,
    ndim=c.c_int32,
    dtype=_DataType,
    shape=_Extents,
    strides=_Address,
    byte_offset=c.c_uint64,
)
_Info = _struct(
    name=c.c_char_p,
    dtype=_DataType,
    ndim=c.c_int32,
    shape=_Extents,
    sizes=c.POINTER(c.c_char_p),
    partner=c.c_int32,
)
_Options = _struct(threads=c.c_int64, parallel_for=_Address, context=_Address)
_Free = c.CFUNCTYPE(None, _Address)
_Run = _returning_status(_Address, _Address, _Count, _Address, _Count)
_Api = _struct(
    input_count=_Count,
    output_count=_Count,
    inputs=c.POINTER(_Info),
    outputs=c.POINTER(_Info),
    last_error=c.CFUNCTYPE(c.c_char_p),
    load=_returning_status(c.c_char_p, _Address, _Address),
    free_model=_Free,
    output_shapes=_Run,
    run=_Run,
    free_tensor=_Free,
    open_session=_returning_status(_Address, _Address),
    run_session=_Run,
    set_state=_returning_status(_Address, _Address, _Count),
    get_state=_returning_status(_Address, _Address, _Count),
    free_session=_Free,
)


@functools.cache
def _open(path: Path, inode: int, modified: int) -> Any:
    """By a descriptor, since the loader would take a rebuilt file for the old one of its name."""
    with path.open("rb") as file:
        _check_whole(path, file.read(64))
    name = f"/proc/self/fd/{os.open(path, os.O_RDONLY)}"
    try:
        entry = c.CFUNCTYPE(c.POINTER(_Api), c.c_uint32)(("lect_api", c.CDLL(name)))
    except OSError as error:
        raise LectError(f"cannot load {path}{str(error).removeprefix(name)}") from None
    except AttributeError:
        raise LectError(f"{path} is not a library that lect built") from None
    return entry(API_VERSION).contents


def _check_whole(path: Path, header: bytes) -> None:
    """The loader itself dies of a file that is cut short. The table of sections comes last."""
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        raise LectError(f"{path} is not a shared library")
    machine, table, entry_bytes, entries = struct.unpack_from("<H20xQ10xHH", header, 18)
    if path.stat().st_size < table + entry_bytes * entries:
        raise LectError(f"{path} is cut short")
    if (architecture := _MACHINES.get(machine, "another processor")) != os.uname().machine:
        raise LectError(f"{path} was built for {architecture}, and this is {os.uname().machine}")


class LibraryExecutable(lect.Executable):
    """Its `program` has the inputs and no ops."""

    target = "cpu"

    def __init__(self, path: Path, ctx: lect.IrContext, threads: int | None) -> None:
        about = path.stat()
        self.api = api = _open(path, about.st_ino, about.st_mtime_ns)
        inputs, outputs = api.inputs[: api.input_count], api.outputs[: api.output_count]
        symbols: dict[str, lect.Size] = defaultdict(sizes.fresh)
        super().__init__(lect.Program.create(ctx, _types(inputs, ctx, symbols)))
        self.outputs, self.threads = _types(outputs, ctx, symbols), threads or default_threads()
        self.state = {
            name: [*self.outputs][info.partner]
            for name, info in zip(self.inputs, inputs, strict=True)
            if info.partner >= 0
        }
        self.model, options = _Address(), _Options(self.threads)
        weights = os.fsencode(weights_path(path))
        self.check(api.load(weights, c.byref(options), c.byref(self.model)))
        weakref.finalize(self, api.free_model, self.model).atexit = False

    def check(self, status: int) -> None:
        if status:
            message = self.api.last_error().decode(errors="replace")
            raise (InputError if status == _BAD_ARGUMENT else LectError)(message)

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        arrays = self.accept(inputs)[0]
        run = functools.partial(self.api.run, self.model, _tensors(arrays), len(arrays))
        return self.results(run, self.outputs.values())

    def results(self, call: Callable[[Any, int], int], types: Collection[Any]) -> list[Any]:
        """The tensors that a call allocates, as arrays that own them."""
        self.check(call(tensors := (_Tensor * len(types))(), len(types)))
        arrays = []
        for tensor, type in zip(tensors, types, strict=True):
            shape, dtype = tensor.shape[: tensor.ndim], type.element_type.dtype
            memory = (c.c_char * (math.prod(shape) * dtype.itemsize)).from_address(tensor.data)
            weakref.finalize(memory, self.api.free_tensor, c.pointer(tensor)).atexit = False
            arrays.append(np.ndarray(shape, dtype, memory))
        return arrays

    def hold_state(self, arrays: Mapping[str, Any]) -> lect.SessionState:
        return _LibraryState(self, arrays)


class _LibraryState(lect.SessionState):
    def __init__(self, library: LibraryExecutable, initial: Mapping[str, Any]) -> None:
        self._library, self._session, api = library, _Address(), library.api
        library.check(api.open_session(library.model, c.byref(self._session)))
        weakref.finalize(self, api.free_session, self._session).atexit = False
        self._state = {n: type for n, type in library.inputs.items() if n in library.state}
        self._returned = [t for n, t in library.outputs.items() if n not in library.state.values()]
        arrays = [np.asarray(initial[name], order="C") for name in self._state]
        library.check(api.set_state(self._session, _tensors(arrays), len(arrays)))

    def step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        library = self._library
        arrays = [np.asarray(lect.as_array(x, name), order="C") for name, x in inputs.items()]
        run = functools.partial(
            library.api.run_session, self._session, _tensors(arrays), len(arrays)
        )
        return library.results(run, self._returned)

    def arrays(self) -> dict[str, Any]:
        get = functools.partial(self._library.api.get_state, self._session)
        return dict(zip(self._state, self._library.results(get, self._state.values()), strict=True))


def _types(
    infos: Iterable[Any], ctx: lect.IrContext, symbols: Mapping[str, lect.Size]
) -> dict[str, lect.Type]:
    """A size that is an expression becomes an unknown: the library checks it."""

    def size(text: str) -> lect.Size:
        if text.isdecimal():
            return int(text)
        return sizes.symbol(text) if text.isidentifier() else symbols[text]

    return {
        info.name.decode(): ctx.foundation.tensor_type(
            [size(text.decode()) for text in info.sizes[: info.ndim]],
            dtype_name(info.dtype.code, info.dtype.bits),
        )
        for info in infos
    }


def _tensors(arrays: Sequence[np.ndarray[Any, Any]]) -> Any:
    tensors = [
        _Tensor(
            a.ctypes.data, (_CPU, 0), a.ndim, dlpack_type(a.dtype), (c.c_int64 * a.ndim)(*a.shape)
        )
        for a in arrays
    ]
    return (_Tensor * len(arrays))(*tensors)
