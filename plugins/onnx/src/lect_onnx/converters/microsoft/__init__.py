"""The ops of `com.microsoft` that ONNX Runtime's optimiser, quantisers and model builder write."""

import functools
from collections.abc import Sequence
from typing import Any

from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import converter

contrib = functools.partial(converter, domain="com.microsoft")


def refuse(**features: Any) -> None:
    """Each keyword is an input or an attribute that must be absent or zero."""
    for name, value in features.items():
        if value is not None and not (isinstance(value, int | float | Sequence) and not value):
            raise UnsupportedError(f"{name!r} is not supported")
