"""Block formats: element types that hold a run of weights in a few bytes."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import DeclarationError, LectError, Location, Tensor
from lect_kernel.contraction import Decoder
from lect_nn_ops.block_fields import ByteReader, FieldRead, Fields, caller_outside, check_layout
from lect_nn_ops.dialect import NnDialect

__lect_library__ = True

Array: TypeAlias = np.ndarray[Any, Any]

_RANDOM_SAMPLES = 30
_CHUNK_VALUES = 1 << 17


class BlockType(lect.ElementType):
    """An element that is a block of `size` floats, stored as the structured dtype `layout`.

    A subclass gives those two and `decode`, and may give `encode`. Any bytes must decode.
    """

    if TYPE_CHECKING:  # Annotations would make them parameters of the type.
        size: int
        layout: np.dtype[Any]
        _declared_at: Location

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._declared_at = caller_outside(globals())
        for name, value in list(vars(cls).items()):
            if type(value) is np.ndarray:  # For `self.TABLE[code]`.
                setattr(cls, name, value.view(lect.LookupTable))

    def decode(self, block: Any, i: kernel.Scalar) -> Any:
        """Value `i` of one block, whose fields are `block[name]`. It is traced, like a formula."""
        raise NotImplementedError

    def encode(self, values: Array) -> Array:
        """The blocks, of shape `[...]`, for f32 values of shape `[..., size]`, in plain NumPy."""
        raise NotImplementedError

    @property
    def bits(self) -> int:
        return 8 * self.layout.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout

    @property
    def carrier(self) -> lect.ElementType:
        byte: lect.ElementType = self.ir_context.foundation.element_type(np.uint8)
        return byte

    @property
    def kind(self) -> str:
        return "V"

    @property
    def can_encode(self) -> bool:
        return type(self).encode is not BlockType.encode

    def verify(self) -> None:
        try:
            size = getattr(self, "size", None)
            if type(size) is not int or size < 1:
                raise LectError(f"its `size` must be the number of values in a block, not {size!r}")
            check_layout(getattr(self, "layout", None), self.ir_context)
            if type(self).decode is BlockType.decode:
                raise LectError("it needs a method `decode(self, block, i)`")
        except LectError as error:
            message = f"{type(self).__name__}: {error.message}"
            raise DeclarationError(message, self._declared_at) from None
        self._decode  # noqa: B018 - A mistake shows now, and not in the middle of a compilation.

    def value(self, read_byte: ByteReader, i: kernel.Scalar) -> kernel.Scalar:
        """In a formula or a loop kernel: f32 value `i` of the block with bytes `read_byte(n)`."""
        block = Fields(self.layout, read_byte)
        value = lect.with_lookup_tables(self._decode, lambda decode: decode(self, block, i))
        return kernel.scalar(value).astype("f4")

    def values(self, data: Tensor) -> Tensor:
        """A formula for the `[..., size]` values of blocks with the bytes `[..., itemsize]`."""
        return _formula(self, self._decode, data)

    def quantize(self, array: Array) -> Array:
        """The `[..., K // size]` blocks for `[..., K]` floats, by `encode`."""
        if not self.can_encode:
            raise LectError(f"{self} has no `encode`, so it can be read but not written")
        array = np.asarray(array)
        if not array.ndim or array.shape[-1] % self.size:
            shape = list(array.shape)
            raise LectError(f"{self} needs rows of whole blocks of {self.size}, not {shape}")
        blocks = np.empty((*array.shape[:-1], array.shape[-1] // self.size), self.layout)
        values = array.reshape(blocks.size, self.size)
        for chunk in self._chunks(blocks.size):
            blocks.ravel()[chunk] = self._encoded(values[chunk].astype(np.float32))
        return blocks

    def dequantize(self, blocks: Any) -> Any:
        """The `[..., K]` f32 values of `[..., K // size]` blocks.

        The reference computes those of an array. For a traced tensor, this is `decode_blocks`.
        """
        if isinstance(blocks, Tensor):
            return NnDialect.ops["decode_blocks"](blocks)
        if getattr(blocks, "dtype", None) != self.layout or not blocks.ndim:
            raise LectError(f"expected an array of the layout of {self}, with one axis or more")
        data = np.ascontiguousarray(blocks).reshape(-1, 1).view(np.uint8)
        values = np.empty((blocks.size, self.size), np.float32)
        for chunk in self._chunks(blocks.size):
            values[chunk] = self._reference(data[chunk])
        return values.reshape(*blocks.shape[:-1], blocks.shape[-1] * self.size)

    def _chunks(self, count: int) -> list[slice]:
        """NumPy's temporaries may be many times the size of the values."""
        step = -(-_CHUNK_VALUES // self.size)
        return [slice(start, start + step) for start in range(0, count, step)]

    def _encoded(self, values: Array) -> Array:
        try:
            with np.errstate(all="ignore"):  # A block of zeros has the scale 0.
                blocks = self.encode(values)
            if getattr(blocks, "dtype", None) != self.layout or blocks.shape != (len(values),):
                given = f"{blocks.dtype} {list(blocks.shape)}" if hasattr(blocks, "dtype") else None
                wanted = f"an array of its layout with shape {[len(values)]}"
                raise LectError(f"must give {wanted}, not {given or type(blocks).__name__}")
        except Exception as error:
            raise self._blamed(type(self).encode, error) from error
        return blocks

    @functools.cached_property
    def _reference(self) -> lect.Executable:
        data = self.ir_context.foundation.tensor_type(["count", self.layout.itemsize], np.uint8)
        return lect.compile(lect.trace(self.values, data, ctx=self.ir_context), target="reference")

    @functools.cached_property
    def decoder(self) -> Decoder:
        """What the compiler finds in `decode`. Its `structure` is None if there is none."""
        return Decoder(self.ir_context, self.size, self.layout.itemsize, self.value)

    @functools.cached_property
    def _decode(self) -> Callable[..., Any]:
        """`decode` as a function that can look up in its tables, once it has run on samples."""
        try:
            return lect.with_lookup_tables(type(self).decode, self._tried)
        except Exception as error:
            raise self._blamed(type(self).decode, error) from error

    def _tried(self, decode: Callable[..., Any]) -> Callable[..., Any]:
        samples = np.random.default_rng(0).integers(
            256, size=(2 + _RANDOM_SAMPLES, self.layout.itemsize), dtype=np.uint8
        )
        samples[0], samples[1] = 0, 255
        reads: dict[lect.Operation | None, FieldRead] = {}
        program = lect.Program.create(self.ir_context)
        with program.builder():
            values = _formula(self, decode, lect.constant(samples), reads).value
        program.set_outputs([values])
        assert values.op is not None
        if load := _load_out_of_range(program, values.op):
            table = values.op.operands[load.operands[0].index]
            assert table.op is not None
            what, where = reads.get(load) or (f"a table {table.type}", table.op.location)
            raise LectError(f"an index is outside {what}", where)
        return decode

    def _blamed(self, method: Any, error: Exception) -> LectError:
        """The error for a mistake in a method, at the last line of the author's that it passed."""
        code = inspect.unwrap(method).__code__
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
        where = Location(code.co_filename, (lines or [code.co_firstlineno])[-1])
        if isinstance(error, LectError):
            message, where = error.message, where if lines else error.location or where
        else:
            message = f"{type(error).__name__}: {error}"
        return DeclarationError(f"{type(self).__name__}.{code.co_name}: {message}", where)


def _formula(
    format: BlockType,
    decode: Callable[..., Any],
    data: Tensor,
    reads: dict[lect.Operation | None, FieldRead] | None = None,
) -> Tensor:
    def value(*indices: kernel.Scalar) -> Any:
        *block, i = indices
        fields = Fields(format.layout, lambda n: kernel.element(data, [*block, n]), reads)
        return decode(format, fields, i)

    return kernel.compute([*data.shape[:-1], format.size], value, np.float32)


def _load_out_of_range(program: lect.Program, formula: lect.Operation) -> lect.Operation | None:
    """The first load that makes a program fail, found by dropping checks from the last one back."""
    loads, culprit = [op for op in formula.walk() if op.attribute("checked", False)], None
    while True:
        try:
            lect.compile(program, target="reference")()
        except LectError:
            if not loads:
                raise
            culprit = loads.pop()
            culprit.set_attribute("checked", False)
        else:
            return culprit
