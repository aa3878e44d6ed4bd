"""Writes bytecode and its tables as constant C data, and its arrays as a file of weights."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import lect
from lect_cpu.library.features import required_features
from lect_cpu.library.interface import dlpack_type
from lect_cpu.library.messages import messages
from lect_cpu.library.routines import Port, Routines
from lect_cpu.processor import Processor
from lect_cpu.runtime import Address, LaunchTable
from lect_kernel.targets import ALIGNMENT

HEADER_BYTES = ALIGNMENT
_MAGIC = b"lect weights\n"


class Weights:
    """A header with a digest of the rest, and then each distinct array."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._offsets: dict[bytes, int] = {}
        self.size = HEADER_BYTES

    def offset(self, array: np.ndarray[Any, Any]) -> int:
        content = array.reshape(-1).view(np.uint8)
        if (digest := hashlib.sha256(content.data).digest()) not in self._offsets:
            self._offsets[digest] = self.size
            self._arrays.append(content)
            self.size += content.size + -content.size % ALIGNMENT
        return self._offsets[digest]

    @property
    def header(self) -> bytes:
        return (_MAGIC + hashlib.sha256(b"".join(self._offsets)).digest()).ljust(
            HEADER_BYTES, b"\0"
        )

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self.header)
            for content in self._arrays:
                file.writelines([content.data, bytes(-content.size % ALIGNMENT)])


class _Code(str):
    """C, where any other string is text."""


def _c(value: Any) -> str:
    if isinstance(value, _Code):
        return value
    if isinstance(value, str):
        return _c(value.encode(errors="backslashreplace"))
    if isinstance(value, bytes):
        is_plain = [32 <= byte < 127 and byte not in b'"\\?' for byte in range(256)]
        return '"' + "".join(chr(b) if is_plain[b] else f"\\{b:03o}" for b in value) + '"'
    if isinstance(value, Iterable):
        return "{" + ",".join(map(_c, value)) + "}"
    return "INT64_MIN" if value == -(2**63) else str(int(value))


class Image:
    """The definitions that host.h declares."""

    def __init__(self, kernels: Sequence[str]) -> None:
        self.weights, self._kernels = Weights(), kernels
        self._lines = ['#include "host.h"', *(f"void {name}(void);" for name in kernels)]

    def source(
        self, executable: lect.Executable, programs: Iterable[Routines], processor: Processor
    ) -> str:
        inputs, outputs, state = executable.inputs, executable.outputs, executable.state
        previous = {output: input for input, output in state.items()}
        definitions = {
            "Program programs[]": [*map(self._program, programs)],
            "LectTensorInfo input_infos[]": [*self._infos(inputs, state, [*outputs]), [0]],
            "LectTensorInfo output_infos[]": [*self._infos(outputs, previous, [*inputs]), [0]],
            "Feature features[]": [*required_features(processor), [0]],
            "char weights_header[WEIGHTS_HEADER_BYTES]": self.weights.header.rstrip(b"\0"),
        }
        self._lines += [f"const {name} = {_c(value)};" for name, value in definitions.items()]
        return "\n".join(self._lines) + "\n"

    def _array(self, type: str, items: Iterable[Any], end: Any = -1) -> _Code:
        body = _c([*items, end])
        name = _Code(f"table_{len(self._lines)}")
        self._lines.append(f"static {type} const {name}[] = {body};")
        return name

    def _infos(
        self, types: Mapping[str, Any], partners: Mapping[str, str], others: list[str]
    ) -> Iterable[Any]:
        for name, type in types.items():
            yield (
                name,
                dlpack_type(type.element_type.dtype),
                len(type.shape),
                self._array("int64_t", [n if isinstance(n, int) else -1 for n in type.shape]),
                self._array("const char *", map(str, type.shape), 0),
                others.index(partners[name]) if name in partners else -1,
            )

    def _program(self, routines: Routines) -> Any:
        code = routines.code
        arrays = {at: w.owner for at, w in enumerate(code.words) if isinstance(w, Address)}
        words = [
            self.weights.offset(arrays[at]) if at in arrays else w
            for at, w in enumerate(code.words)
        ]
        rows = [self._table(x) if isinstance(x, Address) else x for row in code.rows for x in row]
        return (
            self._array("Word", rows),
            self._array("Word", words),
            len(words),
            self._array("int", arrays),
            routines.first_state,
            routines.check,
            self._ports(routines.inputs),
            self._ports(routines.outputs),
            self._array("int", routines.empty_blocks),
            routines.overwrites_state,
            self._array("Message", messages(code), [0]),
        )

    def _ports(self, ports: Iterable[Port]) -> _Code:
        def fields(port: Port) -> list[Any]:
            return [f if isinstance(f, int) else self._array("int", f) for f in port]

        return self._array("Port", map(fields, ports), [0])

    def _table(self, address: Address) -> _Code:
        """Of launches, or of a size program."""
        if isinstance(table := address.owner, LaunchTable):
            words: list[Any] = []
            for step in table.steps:
                addresses = self._kernels[step.function], self._array("int32_t", step.slots)
                words += [*(_Code(f"(Word){name}") for name in addresses), step.tasks, step.work]
        else:
            words = table.ravel().tolist()
        return _Code(f"(Word){self._array('Word', words)}")
