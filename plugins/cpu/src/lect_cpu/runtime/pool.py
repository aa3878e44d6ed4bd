"""The process's thread pool, as native code.

Each thread has a seat; seat 0 is for whichever caller holds the pool. A step's tasks are grouped
into units, and each seat is dealt a contiguous share of them, so that a thread meets the same rows
from step to step. A thread claims from the front of its own share, then from the back of the
others'. The step ends when its units are done, so nobody waits for a worker that is asleep or has
lost its core and holds none.

A share is a single word and a claim is a compare-and-swap on it. The step's description is read
only after a claim, when the step cannot end, so a worker that wakes late never sees half of one.

A new thread inherits its creator's floating-point mode, which in a run is the default one, and its
creator's affinity, which a worker replaces with the process's.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from enum import IntEnum

from lect_cpu.runtime.function_builder import WORD_BYTES, FunctionBuilder, Word, WordLike, native

MAX_THREADS = 1024

# A thread joins a step only for this much work: a fork and a join, and moving the operands
# between the cores' caches, cost a few thousand cycles.
CYCLES_PER_THREAD = 12_000
_CYCLES_PER_UNIT = 3_000
_MAX_UNITS_PER_THREAD = 64

# Long enough to bridge the gaps between the steps of a run, and between runs called in a loop.
_SPIN_NANOSECONDS = 100_000
_SPINS_PER_CLOCK_READING = 128

_CLOCK_MONOTONIC_COARSE = 6
_STACK_BYTES = 8 * 1024 * 1024
_OPAQUE_WORDS = 16  # Room for a pthread_attr_t or a sigset_t on any system.
_CPU_SET_WORDS = 16  # Linux's cpu_set_t: a bit for each of 1,024 cores.


class _Pool(IntEnum):
    """Word offsets. What different threads write lies 128 bytes apart."""

    TAKEN = 0
    SEATS_READY = 1
    FUNCTION = 16
    WORDS = 17
    SLOTS = 18
    TASKS = 19
    UNITS = 20
    UNFINISHED = 32
    ALLOWED_CORES = 48  # A cpu_set_t of those that workers may use besides the main thread's.
    SEATS = 64


class _Seat(IntEnum):
    SHARE = 0
    ASLEEP = 1
    MUTEX = 16
    CONDITION = 24
    SIZE = 32


# A share's fields, from the low bits: its first unit, its end, and the step's thread count. The
# last keeps a worker that is still stealing from one step out of a narrower step that follows.
_FIELD_BITS = 20


def _pack(first: Word, end: Word, threads: Word) -> Word:
    return first | end << _FIELD_BITS | threads << 2 * _FIELD_BITS


def _unpack(share: Word) -> tuple[Word, Word, Word]:
    mask = (1 << _FIELD_BITS) - 1
    return share & mask, share >> _FIELD_BITS & mask, share >> 2 * _FIELD_BITS


def _pool(code: FunctionBuilder) -> Word:
    return code.static("lect_pool", _Pool.SEATS + MAX_THREADS * _Seat.SIZE)


def _seat(code: FunctionBuilder, index: WordLike) -> Word:
    return _pool(code).offset(index * _Seat.SIZE + _Pool.SEATS)


@native
def run_step(
    code: FunctionBuilder,
    function: Word,
    words: Word,
    slots: Word,
    tasks: Word,
    work: Word,
    threads: Word,
) -> None:
    """Run a kernel's tasks on up to `threads` threads, or alone if the pool is taken."""
    pool = _pool(code)
    wanted = (work // CYCLES_PER_THREAD).at_most(threads).at_most(tasks)
    with code.when(wanted > 1), code.when(pool[_Pool.TAKEN].replace(0, 1, "acquire")):
        members = _start_workers(code, wanted)
        units = (work // _CYCLES_PER_UNIT).at_most(members * _MAX_UNITS_PER_THREAD).at_most(tasks)
        pool[_Pool.FUNCTION].store(function)
        pool[_Pool.WORDS].store(words)
        pool[_Pool.SLOTS].store(slots)
        pool[_Pool.TASKS].store(tasks)
        pool[_Pool.UNITS].store(units)
        pool[_Pool.UNFINISHED].store(units, "monotonic")
        _deal(code, units, members)
        _take_part(code, 0, members)
        _wait(code, _seat(code, 0), lambda: pool[_Pool.UNFINISHED].load("seq_cst").equals(0))
        pool[_Pool.TAKEN].store(0, "release")
        code.leave()
    code.call_address(function, words, slots, 0, tasks, 0)


def _deal(code: FunctionBuilder, units: Word, members: Word) -> None:
    """Publish each thread's share, and wake those that sleep."""
    with code.count(0, members) as index:
        share = _pack(units * index // members, units * (index + 1) // members, members)
        _seat(code, index)[_Seat.SHARE].store(share, "release")
    code.fence()
    with code.count(1, members) as index:
        _wake(code, _seat(code, index))


@native
def _take_part(code: FunctionBuilder, worker: Word, members: Word) -> None:
    """Empty the thread's own share, and then its neighbours' in turn."""
    with code.count(worker, worker + members) as turn:
        _drain(code, (turn < members).choose(turn, turn - members), worker)


@native
def _drain(code: FunctionBuilder, owner: Word, worker: Word) -> None:
    """Claim and run units of `owner`'s share until none is left.

    Each claim is for half of the rest: few claims, and small ones as the step nears its end.
    """
    pool, cell = _pool(code), _seat(code, owner)[_Seat.SHARE]
    is_own = owner.equals(worker)
    finished = code.variable(0)
    with code.loop() as leave_if:
        share = cell.load("monotonic")
        first, end, members = _unpack(share)
        leave_if((first >= end) | (worker >= members))
        count = (end - first + 1) // 2
        rest = is_own.choose(_pack(first + count, end, members), _pack(first, end - count, members))
        with code.when(cell.replace(share, rest, "acquire")):
            start = is_own.choose(first, end - count)
            _run_units(code, start, start + count, worker)
            finished.store(finished.load() + count)
    with code.when(finished.load() > 0):
        unfinished = pool[_Pool.UNFINISHED].update("sub", finished.load(), "seq_cst")
        with code.when(unfinished.equals(finished.load())):
            _wake(code, _seat(code, 0))


def _run_units(code: FunctionBuilder, first: Word, end: Word, worker: Word) -> None:
    pool = _pool(code)
    tasks, units = pool[_Pool.TASKS].load(), pool[_Pool.UNITS].load()
    code.call_address(
        pool[_Pool.FUNCTION].load(),
        pool[_Pool.WORDS].load(),
        pool[_Pool.SLOTS].load(),
        tasks * first // units,
        tasks * end // units,
        worker,
    )


def _wait(
    code: FunctionBuilder,
    seat: Word,
    ready: Callable[[], Word],
    *,
    polite: bool = False,
    before_sleep: Callable[[], object] = lambda: None,
) -> None:
    """Spin until `ready()`, and sleep whenever that has lasted too long.

    The caller sleeps too: that frees its core for a worker that lost its own in mid-task. A polite
    thread offers its core to others while it spins.
    """
    deadline = code.variable(0)
    spins = code.variable(0)
    with code.loop() as leave_if:
        leave_if(ready())
        code.relax()
        spins.store(spins.load() + 1)
        with code.when(spins.load() >= _SPINS_PER_CLOCK_READING):
            spins.store(0)
            now = nanoseconds(code)
            with code.when(deadline.load().equals(0)):
                deadline.store(now + _SPIN_NANOSECONDS)
            if polite:
                code.libc("sched_yield")
            with code.when(now > deadline.load()):
                before_sleep()
                _sleep_unless(code, seat, ready)
                deadline.store(0)


def _sleep_unless(code: FunctionBuilder, seat: Word, ready: Callable[[], Word]) -> None:
    """Sleep until woken.

    The sleeper raises its flag and then looks for news; a waker publishes news and then looks at
    the flag. All four are sequentially consistent, so at least one sees what the other wrote.
    """
    mutex = seat.offset(_Seat.MUTEX)
    code.libc("pthread_mutex_lock", mutex)
    seat[_Seat.ASLEEP].store(1, "seq_cst")
    with code.when(~ready()):
        code.libc("pthread_cond_wait", seat.offset(_Seat.CONDITION), mutex)
    seat[_Seat.ASLEEP].store(0, "monotonic")
    code.libc("pthread_mutex_unlock", mutex)


@native
def _wake(code: FunctionBuilder, seat: Word) -> None:
    asleep = seat[_Seat.ASLEEP]
    with code.when(asleep.load("seq_cst").equals(1)), code.when(asleep.replace(1, 0, "seq_cst")):
        # The mutex is free only once the sleeper is inside its wait, where a signal reaches it.
        code.libc("pthread_mutex_lock", seat.offset(_Seat.MUTEX))
        code.libc("pthread_mutex_unlock", seat.offset(_Seat.MUTEX))
        code.libc("pthread_cond_signal", seat.offset(_Seat.CONDITION))


@native
def _read_clock(code: FunctionBuilder, clock: Word) -> None:
    timespec = code.stack(2)
    code.libc("clock_gettime", clock, timespec)
    code.leave(timespec[0].load() * 1_000_000_000 + timespec[1].load())


def nanoseconds(code: FunctionBuilder, coarse: bool = False) -> Word:
    """A coarse reading may be some milliseconds old, and takes a fraction of the time."""
    clock = _CLOCK_MONOTONIC_COARSE if coarse and code.is_linux else time.CLOCK_MONOTONIC
    return _read_clock(code, clock)


@native
def _serve(code: FunctionBuilder, worker: Word) -> None:
    """A worker's life. It touches no Python object, so the process may exit at any time."""
    _block_signals(code)
    seat, cores = _seat(code, worker), code.stack(_CPU_SET_WORDS)
    code.libc("memset", cores, 0, _CPU_SET_WORDS * WORD_BYTES)
    _widen_affinity(code, cores)

    def has_work() -> Word:
        first, end, _ = _unpack(seat[_Seat.SHARE].load("seq_cst"))
        return first < end

    with code.loop():
        _wait(code, seat, has_work, polite=True, before_sleep=lambda: _widen_affinity(code, cores))
        _, _, members = _unpack(seat[_Seat.SHARE].load("monotonic"))
        _take_part(code, worker, members)


@native
def _widen_affinity(code: FunctionBuilder, cores: Word) -> None:
    """Add the process's cores to the set `cores`, and if it grows, make it the thread's affinity.

    It never shrinks, since a main thread that is bound later says nothing about the process.
    """
    if not code.is_linux:
        return
    main, size = code.stack(_CPU_SET_WORDS), _CPU_SET_WORDS * WORD_BYTES
    with code.when(code.libc("sched_getaffinity", code.libc("getpid"), size, main).equals(0)):
        has_grown = code.variable(0)
        with code.count(0, _CPU_SET_WORDS) as index:
            before = cores[index].load()
            allowed = _pool(code)[index + _Pool.ALLOWED_CORES].load("monotonic")
            cores[index].store(before | main[index].load() | allowed)
            with code.when(cores[index].load().differs(before)):
                has_grown.store(1)
        with code.when(has_grown.load().equals(1)):
            code.libc("sched_setaffinity", 0, size, cores)


@native
def allow_core(code: FunctionBuilder, core: Word) -> None:
    """Let workers use a core of the process's that the main thread is kept off."""
    with code.when(core < _CPU_SET_WORDS * 64):
        bit = code.variable(1).load() << (core & 63)
        _pool(code)[(core >> 6) + _Pool.ALLOWED_CORES].update("or", bit, "monotonic")


def _block_signals(code: FunctionBuilder) -> None:
    """Leave signals to the host's threads, whose system calls they are meant to interrupt."""
    blocked = code.stack(_OPAQUE_WORDS)
    code.libc("sigfillset", blocked)
    for fault in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        code.libc("sigdelset", blocked, fault)
    code.libc("pthread_sigmask", signal.SIG_BLOCK, blocked, 0)


@native
def _start_workers(code: FunctionBuilder, wanted: Word) -> None:
    """Grow the pool to `wanted` seats, and return how many of them there are threads for."""
    ready = _pool(code)[_Pool.SEATS_READY]
    with code.count(ready.load(), wanted) as index:
        seat = _seat(code, index)
        seat[_Seat.SHARE].store(0, "monotonic")
        seat[_Seat.ASLEEP].store(0, "monotonic")
        code.libc("pthread_mutex_init", seat.offset(_Seat.MUTEX), 0)
        code.libc("pthread_cond_init", seat.offset(_Seat.CONDITION), 0)
        with code.when(index > 0), code.when(_start_thread(code, index).differs(0)):
            code.leave(index)
        ready.store(index + 1)
    code.leave(wanted)


def _start_thread(code: FunctionBuilder, worker: Word) -> Word:
    attributes, thread = code.stack(_OPAQUE_WORDS), code.stack(1)
    code.libc("pthread_attr_init", attributes)
    # Kernels get the main thread's usual stack everywhere; macOS and musl would give far less.
    code.libc("pthread_attr_setstacksize", attributes, _STACK_BYTES)
    serve = code.address_of(_serve.define(code.module))
    status = code.libc("pthread_create", thread, attributes, serve, worker)
    code.libc("pthread_attr_destroy", attributes)
    return status


@native
def forget_workers(code: FunctionBuilder) -> None:
    """For a forked child, which has none of its parent's threads and starts its own."""
    pool = _pool(code)
    pool[_Pool.SEATS_READY].store(0)
    pool[_Pool.TAKEN].store(0)
