"""The stream that work goes to, and memory whose life is ordered by streams."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from lect import LectError
from lect_cuda.devices import Device

_LARGEST_ALLOCATION = 1 << 62


@dataclass(frozen=True)
class Stream:
    """A `CUstream`, and the object that keeps it alive."""

    handle: int
    owner: object = field(default=None, compare=False)


DEFAULT = Stream(1)
"""The legacy default stream, which is also PyTorch's and CuPy's. DLPack knows it only as 1."""

current_stream: ContextVar[Stream] = ContextVar("stream", default=DEFAULT)


@contextmanager
def stream(chosen: Any) -> Iterator[None]:
    """Inside this, lect's work goes to a stream of PyTorch, CuPy or cuda.core."""
    try:
        _, handle = chosen.__cuda_stream__()
    except (AttributeError, TypeError, ValueError):
        raise LectError(f"expected a stream with __cuda_stream__, not {chosen!r:.60}") from None
    token = current_stream.set(Stream(int(handle) or DEFAULT.handle, chosen))
    try:
        yield
    finally:
        current_stream.reset(token)


@dataclass(eq=False)
class Allocation:
    """Memory of a device, which is ready for use on its `home` stream.

    It is freed there too, after the work of any other stream that has used it. `owner` keeps
    another library's memory alive.
    """

    device: Device
    address: int
    home: Stream
    owner: object = None
    _free: Callable[[], None] | None = None
    _guests: dict[Stream, bool] = field(default_factory=dict)  # Whether each has written.

    @classmethod
    def allocate(cls, device: Device, size: int, stream: Stream) -> Self:
        if size > _LARGEST_ALLOCATION:
            raise LectError(f"the GPU has not enough memory left for {size:,} bytes")
        address, free = device.allocate(size, stream.handle) if size else (0, None)
        return cls(device, address, stream, None, free)

    def show_to(self, handle: int, writes: bool = False) -> None:
        """Has a stream wait for all that has been written, and if it `writes` for all reads too."""
        guests = self._guests.copy()  # Another thread may be adding its stream.
        earlier = [guest for guest, has_written in guests.items() if has_written or writes]
        for stream in (self.home, *earlier):
            if stream.handle != handle:
                self.device.wait(handle, stream.handle)

    def use_on(self, stream: Stream, writes: bool = False) -> None:
        if stream != self.home or self._guests:
            self.show_to(stream.handle, writes)
        if stream != self.home:
            self._guests[stream] = writes or self._guests.get(stream, False)

    def __del__(self) -> None:
        if self._free is None:
            return
        with suppress(LectError):  # A device that has failed says so at its next use.
            for guest in self._guests:
                self.device.activate()
                self.device.wait(self.home.handle, guest.handle)
        self._free()
