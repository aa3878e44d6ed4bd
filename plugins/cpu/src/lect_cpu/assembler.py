"""Builds bytecode: hands out words, appends instructions, and notes what each failure means."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from lect import Dim, LectError, Size, sizes
from lect_cpu.frame_layout import ARENA, THREADS, size_error
from lect_cpu.runtime import Address, SizeProgram, bytecode
from lect_cpu.runtime.bytecode import State

Words: TypeAlias = Sequence[int]
Failure: TypeAlias = Callable[[Words], LectError]
"""Makes an instruction's error from the words of the call."""

_HOST_WORDS = {ARENA: State.ARENA, THREADS: State.THREADS}


@dataclass(frozen=True)
class SizeFailure:
    program: SizeProgram
    symbols: Mapping[str, int]

    def __call__(self, words: Words) -> LectError:
        return self.of(self.program.subject_of(words[State.DETAIL]), words)

    def of(self, subject: object, words: Words) -> LectError:
        return size_error(subject, {name: words[word] for name, word in self.symbols.items()})


class Output(NamedTuple):
    """The words of a tensor and of its extents."""

    tensor: int
    shape: Sequence[int]
    dtype: Any


@dataclass
class Bytecode:
    """`words` are those of a call at its start. `symbols` has the words of the sizes that it takes,
    `learned` of those that it finds, and `inputs` the first word of each input's block."""

    words: list[int]
    rows: list[list[int]] = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)
    symbols: dict[str, int] = field(default_factory=dict)
    learned: dict[str, int] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)


class Assembler:
    """`known` has the word of each size that is computed on every path to this point."""

    def __init__(self, inputs: int) -> None:
        self.code = Bytecode([0] * (State.INPUTS + inputs))
        self.known: ChainMap[Size, int] = ChainMap()
        self._constants: dict[int, int] = {}

    @property
    def position(self) -> int:
        return len(self.code.rows)

    def words(self, initial: Iterable[int]) -> int:
        """The first of some new words."""
        first = len(self.code.words)
        self.code.words += initial
        return first

    def word(self) -> int:
        return self.words([0])

    def constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self.words([value])
        return self._constants[value]

    def emit(
        self, instruction: bytecode.Instruction, *operands: int, failure: Failure | None = None
    ) -> list[int]:
        if failure:
            self.code.failures[self.position] = failure
        row = [bytecode.INSTRUCTIONS.index(instruction), *operands]
        self.code.rows.append(row + [0] * (bytecode.ROW_WORDS - len(row)))
        return self.code.rows[-1]

    def result(self, instruction: bytecode.Instruction, *operands: int) -> int:
        """A new word, which the instruction writes."""
        self.emit(instruction, word := self.word(), *operands)
        return word

    def forward(self, instruction: bytecode.Instruction, *operands: int) -> Callable[[], None]:
        """Emits a jump. It lands where the function that this gives is called."""
        row = self.emit(instruction, 0, *operands)
        return lambda: row.__setitem__(1, self.position)

    def move(self, targets: Iterable[int], sources: Iterable[int]) -> None:
        """All at once: a source may be another's target, as when a loop swaps two values."""
        moves = {to: source for to, source in zip(targets, sources, strict=True) if to != source}
        saved = {s: self.result(bytecode.move, s) for s in moves.values() if s in moves}
        for to, source in moves.items():
            self.emit(bytecode.move, to, saved.get(source, source))

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """For code that may not run. The sizes that it computes or defines are its own."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def size(self, size: Size) -> int:
        """The word that holds a size. A symbol that nothing has defined is the caller's."""
        if isinstance(size, int) and abs(size) < 2**63:
            return self.constant(size)
        if size in self.known:
            return self.known[size]
        if isinstance(size, Dim) and size.name:
            if size.name not in self.code.symbols:
                self.code.symbols[size.name] = self.word()
            return self.code.symbols[size.name]
        program, word = SizeProgram(), self.word()
        program.store(0, size)
        self.evaluate(program, word)
        self.known[size] = word
        return word

    def evaluate(self, program: SizeProgram, frame: int) -> None:
        """Runs a size program, whose words start at `frame`."""
        table, initial = program.tables
        registers, is_stale = self.words(initial.tolist()), self.words([1])
        symbols = {n: self.size(sizes.symbol(n)) for n in program.inputs if n not in _HOST_WORDS}
        for name, register in program.inputs.items():
            source = _HOST_WORDS.get(name) or symbols[name]
            self.emit(bytecode.set_input, registers + 2 * register.number, source, is_stale)
        operands = is_stale, Address.of(table), len(table), registers, frame
        self.emit(bytecode.evaluate, *operands, failure=SizeFailure(program, symbols))
