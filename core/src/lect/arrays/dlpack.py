"""DLPack for the floats that NumPy can hold but not import, such as bfloat16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from lect.ir.context import IrContext

_UNSIGNED = 1
_NARROW_FLOATS = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
# Where the type code lies in the struct that each kind of capsule points to, with 64-bit pointers.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    """Exports what `source` does, with a narrow float relabelled as an unsigned integer."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        name = _name_of(capsule)
        if name in _CODE_OFFSETS:
            code = ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])
            if code.value in _NARROW_FLOATS:
                self.dtype, code.value = _NARROW_FLOATS[code.value], _UNSIGNED
        return capsule


def from_narrow_dlpack(source: Any) -> np.ndarray[Any, Any]:
    bits = _AsBits(source)
    array = np.from_dlpack(bits)
    if bits.dtype is None:
        return array
    if bits.dtype not in np.sctypeDict:
        _ = IrContext.instance().foundation  # Its plugin teaches NumPy these names.
    return array.view(bits.dtype)
