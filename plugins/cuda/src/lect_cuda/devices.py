"""All that lect asks of a GPU. Streams and addresses are plain integers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lect import LectError

Extent3 = tuple[int, int, int]

_OLDEST_CAPABILITY = 7, 5  # Turing. NVRTC 13 compiles for nothing older.


def require_capability(capability: tuple[int, int]) -> None:
    if capability < _OLDEST_CAPABILITY:
        raise LectError(
            "the target cuda needs a GPU of compute capability 7.5 (Turing) or newer, "
            "not {}.{}".format(*capability)
        )


class KernelSource(NamedTuple):
    """CUDA C that defines the kernel `name`. It is `generated` if it needs lect's prelude."""

    name: str
    text: str
    generated: bool = True


class Matrices(NamedTuple):
    """An operand of `Product`. `leading` elements part its columns, and `stride` its matrices."""

    address: int
    leading: int
    stride: int
    transposed: bool = False


@dataclass(frozen=True)
class Product:
    """`c = a @ b` for `batch` matrices in BLAS's terms, which go column by column."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrices
    b: Matrices
    c: Matrices
    dtype: str
    allows_tf32: bool
    workspace: int
    workspace_bytes: int


class Device(ABC):
    """Work is only queued on its stream. Every failure is a `LectError`."""

    ordinal: int

    @abstractmethod
    def activate(self) -> None:
        """Makes this the calling thread's device, which all the other methods need."""

    @abstractmethod
    def load(self, sources: Sequence[KernelSource]) -> list[Any]:
        """Compiles kernels, for `launch`."""

    @abstractmethod
    def allocate(self, size: int, stream: int) -> tuple[int, Callable[[], None]]:
        """The address of new memory, aligned to 256 bytes, and what frees it on that stream."""

    @abstractmethod
    def ordinal_of(self, address: int) -> int:
        """The device that some memory belongs to."""

    @abstractmethod
    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        """Either address may be the host's."""

    @abstractmethod
    def zero(self, address: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def launch(
        self, kernel: Any, grid: Extent3, block: Extent3, arguments: Sequence[int], stream: int
    ) -> None:
        """Each argument has 64 bits."""

    @abstractmethod
    def multiply(self, product: Product, stream: int) -> None: ...

    @abstractmethod
    def capture(self, enqueue: Callable[[int], None]) -> Callable[[int], None]:
        """Records what `enqueue` puts on a stream as one graph, and gives what launches that."""

    @abstractmethod
    def time(self, enqueues: Sequence[Callable[[int], None]], stream: int) -> list[float]:
        """Runs what each of these puts on the stream, and gives the seconds that it took there."""

    @abstractmethod
    def wait(self, stream: int, other: int) -> None:
        """Has what follows on `stream` wait for what is on `other` now."""

    @abstractmethod
    def synchronize(self, stream: int) -> None: ...
