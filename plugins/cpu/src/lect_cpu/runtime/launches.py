"""The native function that runs a table of launches."""

from __future__ import annotations

from enum import IntEnum

from lect_cpu.runtime import pool
from lect_cpu.runtime.function_builder import FunctionBuilder, Word, native


class Column(IntEnum):
    """The words of one step in a table."""

    FUNCTION = 0
    SLOTS = 1
    TASKS = 2
    WORK = 3


@native
def run_launches(
    code: FunctionBuilder, words: Word, table: Word, count: Word, threads: Word, times: Word
) -> None:
    """Gives 0, or 1 + the step that faulted. `times` is null, or takes each step's nanoseconds."""
    words[0].store(0)
    with code.count(0, count) as index:
        row = table.offset(index * len(Column))
        tasks = words[row[Column.TASKS].load()].load()
        with code.when(tasks > 0):
            with code.when(times.differs(0)):
                times[index].store(pool.nanoseconds(code))
            function, slots = row[Column.FUNCTION].load(), row[Column.SLOTS].load()
            work = words[row[Column.WORK].load()].load()
            pool.run_step(code, function, words, slots, tasks, work, threads)
            with code.when(times.differs(0)):
                times[index].store(pool.nanoseconds(code) - times[index].load())
            with code.when(words[0].load().differs(0)):
                code.leave(index + 1)
