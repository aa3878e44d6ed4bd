"""Operators: made once, set up on the caller's buffers, and run as often as wanted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

import lect
from lect_nn_ops.ops.channel_shuffle import row_span, shuffle_rows

Array: TypeAlias = np.ndarray[Any, Any]

# Their bound calls write straight into the caller's memory, and so can skip the gaps between rows.
_TARGETS_THAT_WRITE_IN_PLACE = ("cpu",)


class Status(StrEnum):
    INVALID_PARAMETER = "invalid_parameter"
    INVALID_STATE = "invalid_state"


class OperatorError(lect.LectError):
    """An operator refused a call, and is as it was before."""

    def __init__(self, message: str, status: Status = Status.INVALID_PARAMETER) -> None:
        super().__init__(message)
        self.status = status


class ChannelShuffle:
    """Copies rows of `groups * group_channels` elements, with the groups interleaved.

    Strides count elements. Nothing past the last row is read, and nothing between rows is written.
    An operator serves one thread at a time.
    """

    def __init__(
        self,
        groups: int,
        group_channels: int,
        input_stride: int | None = None,
        output_stride: int | None = None,
        dtype: Any = "uint8",
        target: str = "cpu",
        threads: int | None = None,
        *,
        ctx: lect.IrContext | None = None,
    ) -> None:
        self.groups = _count("groups", groups, 2)
        self.group_channels = _count("group_channels", group_channels, 1)
        self.channels = channels = self.groups * self.group_channels
        self.input_stride, self.output_stride = (
            channels if stride is None else _count(name, stride, channels)
            for name, stride in [("input_stride", input_stride), ("output_stride", output_stride)]
        )
        self._is_staged = (
            self.output_stride > channels and target not in _TARGETS_THAT_WRITE_IN_PLACE
        )
        foundation = (ctx or lect.IrContext.instance()).foundation
        try:
            self.dtype = foundation.element_type(dtype).dtype
            if self.dtype.itemsize > 4:
                raise lect.LectError(f"elements must have 8, 16 or 32 bits, unlike {self.dtype}")
            self._bits = np.dtype(f"u{self.dtype.itemsize}")
            shuffle = functools.partial(
                shuffle_rows,
                groups=self.groups,
                group_channels=self.group_channels,
                input_stride=self.input_stride,
                output_stride=channels if self._is_staged else self.output_stride,
            )
            program = lect.trace(shuffle, foundation.tensor_type(["elements"], self._bits))
            self._executable: lect.Executable | None = lect.compile(
                program, target, threads=threads
            )
        except lect.LectError as error:
            raise OperatorError(error.message) from error
        self._run: Callable[[], None] = _refuse_before_setup

    def setup(self, batch: int, input: Any, output: Any) -> None:
        """Binds `batch` rows of two flat or 2-D arrays, which `run` then uses as they are."""
        executable = self._executable or _refuse_after_close()
        batch = _count("batch", batch, 0)
        source = self._flat("input", input, batch, self.input_stride)
        destination = self._flat("output", output, batch, self.output_stride)
        if not destination.flags.writeable:
            raise OperatorError("the output is read-only")
        if np.may_share_memory(source, destination):
            raise OperatorError("the input and the output overlap")
        if batch == 0:
            self._run = lambda: None
        elif not self._is_staged:
            self._run = executable.bind([source], [destination]).run
        else:
            steps = self.output_stride * destination.itemsize, destination.itemsize
            rows = as_strided(destination, (batch, self.channels), steps)
            self._run = lambda: np.copyto(rows, executable(source).reshape(rows.shape))

    def run(self) -> None:
        self._run()

    def close(self) -> None:
        """Lets go of the buffers and the code. Closing again does nothing."""
        self._executable, self._run = None, _refuse_after_close

    def __enter__(self) -> Self:
        if self._executable is None:
            _refuse_after_close()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _flat(self, name: str, buffer: Any, batch: int, stride: int) -> Array:
        """The bits of `buffer` from its first row to its last, without a copy."""
        try:
            array = buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))
        except (TypeError, ValueError):
            raise OperatorError(f"the {name} must be an array, not {buffer!r:.60}") from None
        if array.dtype != self.dtype:
            raise OperatorError(f"the {name} must have dtype {self.dtype}, not {array.dtype}")
        try:
            bits = lect.as_array(array, name).view(self._bits)
        except lect.InputError as error:
            raise OperatorError(error.message) from None
        if bits.flags.c_contiguous:
            room = bits.size
        elif bits.strides == (stride * bits.itemsize, bits.itemsize):
            room = row_span(len(bits), bits.shape[1], stride) * (bits.shape[1] >= self.channels)
        else:
            raise OperatorError(f"the {name} must be contiguous, or rows {stride} elements apart")
        needed = int(row_span(batch, self.channels, stride)) if batch else 0
        if room < needed:
            raise OperatorError(
                f"the {name}, of shape {list(array.shape)}, is too small for {batch} rows of "
                f"{self.channels} elements that are {stride} apart"
            )
        return as_strided(bits, (needed,), (bits.itemsize,))


def _count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < least:
        raise OperatorError(f"{name} must be an integer of at least {least}, not {value!r:.60}")
    return int(value)


def _refuse_before_setup() -> NoReturn:
    raise OperatorError("the operator must be set up before it runs", Status.INVALID_STATE)


def _refuse_after_close() -> NoReturn:
    raise OperatorError("the operator is closed", Status.INVALID_STATE)
