"""What both products share: a task is a block of rows times a panel of columns, tile by tile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx

LINE_WORDS = 16  # The 32-bit words in a line of the cache.
_BLOCK_ROWS = 144  # A multiple of every tile's height.


def pieces(size: Any, step: Any) -> Any:
    """How many pieces of `step` cover `size`."""
    return (size + step - 1) // step


@dataclass(frozen=True)
class Tiling:
    """The result is `[batch, rows, columns]`. A tile is `height` rows of `registers` registers."""

    batch: Size
    rows: Size
    columns: Size
    height: int
    registers: int

    @property
    def lanes(self) -> int:
        return kx.machine().vector_bytes // 4

    @property
    def width(self) -> int:
        return self.registers * self.lanes

    @property
    def panels(self) -> Size:
        return pieces(self.columns, self.width)  # type: ignore[no-any-return]

    def column_lanes(self) -> list[Scalar]:
        """For each register of a row, the columns of the panel that it holds."""
        return [r * self.lanes + kx.lanes(self.lanes) for r in range(self.registers)]

    def launch(self, fill: Callable[[Block], None], like: Tensor, dtype: Any, work: Size) -> Tensor:
        """The product, where `fill` computes the sums of a block."""

        def task(result: kx.Memory, batch: Scalar, block: Scalar, panel: Scalar) -> None:
            first = block * _BLOCK_ROWS
            count = kx.minimum(self.rows - first, _BLOCK_ROWS)
            sums = kx.scratch([_BLOCK_ROWS, self.width], dtype)
            fill(Block(self, batch, panel, first, count, sums))
            # One loop writes everything, so that the ops fused into it are compiled once.
            start, lane = panel * self.width, kx.lanes(self.width)
            is_whole = self.columns % self.width == 0
            mask = None if is_whole else kx.first_lanes(self.columns - start, self.width)
            for row in kx.loop(count):
                result.write([batch, first + row, start + lane], sums[row, lane], mask)

        type = like.ir_context.foundation.tensor_type([self.batch, self.rows, self.columns], dtype)
        tasks = [self.batch, pieces(self.rows, _BLOCK_ROWS), self.panels]
        return kx.launch(task, type, tasks=tasks, work=work)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Block:
    """A task's share: `count` rows from `first` on, whose results go to `sums`."""

    tiling: Tiling
    batch: Scalar
    panel: Scalar
    first: Scalar
    count: Scalar
    sums: kx.Memory

    def tiles(self) -> Iterator[Tile]:
        """Loops over the tiles, and stores each one's sums. The body is traced for each height."""
        tiling = self.tiling
        for number in kx.loop(self.tile_count):
            top = number * tiling.height
            for height, fits in self._heights(self.count - top):
                for _ in kx.when(fits):
                    # A tile may reach past the last row, which it then computes again.
                    rows = [
                        kx.minimum(self.first + top + r, tiling.rows - 1) for r in range(height)
                    ]
                    tile = Tile(number, rows, [self.zeros() for _ in rows])
                    yield tile
                    for r, totals in enumerate(tile.sums):
                        self.store(top + r, totals)

    @property
    def tile_count(self) -> Scalar:
        return pieces(self.count, self.tiling.height)  # type: ignore[no-any-return]

    def _heights(self, left: Scalar) -> list[tuple[int, Any]]:
        """A whole tile and a short one, each with when it suits the rows that are left."""
        rows, whole = self.tiling.rows, self.tiling.height
        short = rows % whole if isinstance(rows, int) else max(1, whole // 3)
        if isinstance(rows, int) and (rows < whole or not short):
            return [(short or whole, True)]
        return [(whole, left > short), (short, left <= short)]

    def zeros(self) -> list[kx.Variable]:
        """The sums of one row."""
        lanes, registers = self.tiling.lanes, self.tiling.registers
        return [kx.Variable(0, self.sums.element, lanes) for _ in range(registers)]

    def store(self, row: Any, totals: Sequence[kx.Variable]) -> None:
        for columns, total in zip(self.tiling.column_lanes(), totals, strict=True):
            self.sums[row, columns] = total.value


@dataclass(frozen=True)
class Tile:
    """Some `rows` of the left operand, each with its registers of `sums`."""

    number: Scalar
    rows: Sequence[Scalar]
    sums: Sequence[Sequence[kx.Variable]]

    def accumulate(
        self, add: Callable[..., Any], left: Iterable[Any], right: Sequence[Any]
    ) -> None:
        """Sets each sum to `add(a, b, sum)`, with an a for each row and a b for each register."""
        for a, totals in zip(left, self.sums, strict=True):
            for b, total in zip(right, totals, strict=True):
                total.value = add(a, b, total.value)
