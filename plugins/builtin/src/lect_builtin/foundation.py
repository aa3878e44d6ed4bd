"""What core builds with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar

import numpy as np

import lect
from lect import LectError, Size
from lect_builtin import attributes, functions, literals, ops
from lect_builtin.containers import ForeignType, FunctionType, TensorType
from lect_builtin.dialects import BuiltinDialect
from lect_builtin.elements import elements
from lect_builtin.scalars import Float64Type, IndexType, Int64Type, ScalarType, UInt64Type

__lect_library__ = True


class BuiltinFoundation(lect.Foundation):
    literal_dialect = BuiltinDialect.name
    op_keywords: ClassVar[Mapping[str, str]] = {
        "module": functions.module.name,
        "return": functions.return_.name,
        "call": functions.call.name,
        "call_indirect": "func.call_indirect",
        "constant": "func.constant",
    }

    def __init__(self, ctx: lect.IrContext) -> None:
        super().__init__(ctx)
        scalars = [t for t in BuiltinDialect.types.values() if issubclass(t, ScalarType)]
        self._by_dtype = {t.get(ctx).dtype: t.get(ctx) for t in scalars if t is not IndexType}
        self._int64 = Int64Type.get(ctx)

    def element_type(self, dtype: Any) -> lect.ElementType:
        if isinstance(dtype, lect.ElementType):
            return dtype
        try:
            return self._by_dtype.get(dtype) or self._by_dtype[np.dtype(dtype).newbyteorder("=")]
        except (KeyError, TypeError):
            hint = "; name its type, as in lect.constant(array, type) or tensor_type(shape, type)"
            message = f"there is no element type for the dtype {dtype}"
            raise LectError(message + hint * bool(getattr(dtype, "names", None))) from None

    def tensor_type(self, shape: Sequence[Size | str], element: Any) -> TensorType:
        return TensorType.get(self.ir_context, shape, self.element_type(element))

    def attribute(self, value: Any) -> lect.Attribute:
        ctx = self.ir_context
        if isinstance(value, lect.Attribute):
            if value.ir_context is not ctx:
                raise LectError(f"{value} belongs to another context")
            return value
        if isinstance(value, Enum):
            return attributes.StringAttr.get(ctx, value.name)
        if isinstance(value, (bool, np.bool_)):
            return attributes.BoolAttr.get(ctx, bool(value))
        if isinstance(value, (int, np.integer)):
            width = self._int64 if int(value) < 1 << 63 else UInt64Type.get(ctx)
            return attributes.IntegerAttr.get(ctx, int(value), width)
        if isinstance(value, (float, np.floating)):
            return attributes.FloatAttr.get(ctx, np.float64(value), Float64Type.get(ctx))
        if isinstance(value, str):
            return attributes.StringAttr.get(ctx, value)
        if isinstance(value, bytes):
            return attributes.StringAttr.get(ctx, value.decode(errors="surrogateescape"))
        if isinstance(value, (tuple, list)):
            return attributes.ArrayAttr.get(ctx, [self.attribute(item) for item in value])
        if isinstance(value, lect.Dim):
            return attributes.SizeAttr.get(ctx, value)
        if isinstance(value, lect.Type):
            return attributes.TypeAttr.get(ctx, value)
        if isinstance(value, np.ndarray):
            return elements(_plain(value), self.element_type(value.dtype))
        if isinstance(value, Mapping):
            entries = [(name, self.attribute(value[name])) for name in sorted(value)]
            return attributes.DictionaryAttr.get(ctx, entries)
        if value is None:
            return attributes.UnitAttr.get(ctx)
        raise LectError(f"a {type(value).__name__} cannot be an attribute")

    def module(self) -> lect.Operation:
        return self._detached(functions.module, {}, lect.Block())

    def function(self, name: str, inputs: Mapping[str, lect.Type]) -> lect.Operation:
        block = lect.Block(inputs.values())
        lect.Builder(self.ir_context, block).create(functions.return_)
        given = {
            "sym_name": name,
            "function_type": FunctionType.get(self.ir_context, list(inputs.values()), []),
            "arg_attrs": [{functions.NAME: input} for input in inputs] or None,
        }
        return self._detached(functions.func, given, block)

    def _detached(
        self, definition: lect.OpDefinition, given: Mapping[str, Any], block: lect.Block
    ) -> lect.Operation:
        builder = lect.Builder(self.ir_context, lect.Block())
        op = builder.create(definition, attributes=given, regions=[lect.Region([block])])
        op.detach()
        return op

    def constant(
        self,
        builder: lect.Builder,
        array: np.ndarray[Any, Any],
        element: lect.ElementType | None = None,
    ) -> lect.Value[Any]:
        value = elements(_plain(array), element or self.element_type(array.dtype))
        return builder.create(ops.constant, (), [value.type], {"value": value}).results[0]

    def assertion(self, builder: lect.Builder, size: Size, message: str) -> None:
        builder.create(ops.require, attributes={"size": size, "message": message})

    def terminate(self, builder: lect.Builder, values: Sequence[lect.Value]) -> None:
        builder.create(ops.yield_, values)

    def parse_type(self, parser: lect.Parser) -> lect.Type:
        return literals.parse_type(parser)

    def parse_attribute(self, parser: lect.Parser) -> lect.Attribute:
        return literals.parse_attribute(parser)

    def foreign_type(self, text: str) -> lect.Type:
        return ForeignType.get(self.ir_context, text)

    def foreign_attribute(self, text: str) -> lect.Attribute:
        return attributes.ForeignAttr.get(self.ir_context, text)


def _plain(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array if type(array) is np.ndarray else lect.as_array(array, "constant")
