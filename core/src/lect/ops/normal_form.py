"""Brings an op's attributes to the form that its normalizers give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lect.callbacks import raised
from lect.errors import LectError, suggestion
from lect.ir.operation import Value
from lect.ops.signature import Signature
from lect.tracing.tensor import Tensor


def normalized(
    normalizers: Sequence[Callable[..., Mapping[str, Any]]],
    signature: Signature,
    operands: Sequence[Value],
    segments: Sequence[int],
    keywords: dict[str, Any],
) -> dict[str, Any]:
    """Where the operands do not suit the op, the keywords stay, and its own function says why."""
    declared = [o for o, n in zip(signature.operands, segments, strict=True) for _ in range(n)]
    pairs = list(zip(declared, operands, strict=True))
    if not pairs or not all(isinstance(value.type, operand.type) for operand, value in pairs):
        return keywords
    flat = [Tensor(value) if operand.is_tensor else value for operand, value in pairs]
    arguments = signature.arguments(flat, segments)
    for normalizer in normalizers:
        try:
            changes = {**(normalizer(*arguments, **keywords) or {})}
        except LectError:
            raise
        except Exception as error:
            raise raised("its normalizer", error) from error
        for name in changes.keys() - keywords.keys():
            hint = suggestion(name, keywords)
            raise LectError(f"its normalizer gave the unknown attribute {name!r}{hint}")
        keywords = signature.keywords(keywords | changes, operands[0].type.ir_context)
    return keywords
