"""The step runner and the thread pool, driven by kernels written in LLVM IR."""

import gc
import os
import re
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lect_cpu import jit
from lect_cpu.processor import Processor
from lect_cpu.runtime import Frame, LaunchRow, LaunchTable
from lect_cpu.runtime.runner import runtime_ir


def kernel(name, arguments, body):
    """A kernel that runs `body` for each task `%i`, with `%a0`, `%a1`... as its array arguments."""
    loads = "".join(
        f"""
        %slot.at{j} = getelementptr i32, ptr %slots, i64 {j}
        %slot{j} = load i32, ptr %slot.at{j}
        %word{j} = getelementptr i64, ptr %words, i32 %slot{j}
        %a{j} = load ptr, ptr %word{j}"""
        for j in range(arguments)
    )
    return f"""
    define void @{name}(ptr %words, ptr %slots, i64 %begin, i64 %end, i64 %worker) {{
      entry: {loads}
        br label %task
      task:
        %i = phi i64 [%begin, %entry], [%next, %task]
        {body}
        %next = add i64 %i, 1
        %more = icmp slt i64 %next, %end
        br i1 %more, label %task, label %done
      done:
        ret void
    }}"""


# Counts the visits to each task, and notes the worker and the thread that made the last one.
VISIT = """
    %count = getelementptr i64, ptr %a0, i64 %i
    atomicrmw add ptr %count, i64 1 monotonic
    %worker.at = getelementptr [2 x i64], ptr %a1, i64 %i, i64 0
    store i64 %worker, ptr %worker.at
    %thread = call i64 @pthread_self()
    %thread.at = getelementptr [2 x i64], ptr %a1, i64 %i, i64 1
    store i64 %thread, ptr %thread.at"""
# a1[i] = a0[a2[i]] + 1: with a permutation in a2, each step reads what other threads wrote.
FOLLOW = """
    %index.at = getelementptr i64, ptr %a2, i64 %i
    %index = load i64, ptr %index.at
    %source = getelementptr i64, ptr %a0, i64 %index
    %old = load i64, ptr %source
    %new = add i64 %old, 1
    %target = getelementptr i64, ptr %a1, i64 %i
    store i64 %new, ptr %target"""
KERNELS = {
    "visit": (2, VISIT),
    "visit_slowly": (2, VISIT + "\n call i32 @usleep(i32 2000)"),
    "follow": (3, FOLLOW),
    "fail": (0, "store i64 7, ptr %words"),
}
SOURCE = "declare i64 @pthread_self()\ndeclare i32 @usleep(i32)\n" + "".join(
    kernel(name, *definition) for name, definition in KERNELS.items()
)
TASKS, WORK, WORDS = 4, 5, 6
HEAVY = 10**9


def load_kernels():
    return jit.load([jit.compile_object(SOURCE, Processor.host())], list(KERNELS))


@pytest.fixture(scope="module")
def library():
    return load_kernels()


def make_frame(table, arrays, tasks, threads, work=HEAVY):
    frame = Frame(table, WORDS, arrays, threads)
    frame.words[[TASKS, WORK]] = tasks, work
    return frame


def visit(library, name, tasks, threads, work=HEAVY):
    """Runs one step; returns each task's visits, worker and thread, and the same one past them."""
    table = LaunchTable([LaunchRow(library[name], [1, 2], TASKS, WORK)])
    counts, visitors = np.zeros(tasks + 1, np.int64), np.zeros((tasks + 1, 2), np.int64)
    assert make_frame(table, 2, tasks, threads, work).run((counts, visitors)) == 0
    assert counts.tolist() == [1] * tasks + [0]
    return visitors[:tasks, 0], visitors[:tasks, 1]


def chain(library, pairs):
    there, back = (
        LaunchRow(library["follow"], slots, TASKS, WORK) for slots in ([1, 2, 3], [2, 1, 3])
    )
    return LaunchTable([there, back] * pairs)


def check_chain(table, threads, runs, tasks=257):
    frame = make_frame(table, 3, tasks, threads)
    reverse = np.arange(tasks)[::-1].copy()
    for run in range(runs):
        values = np.arange(tasks) * run
        expected = values + len(table)
        assert frame.run((values, np.empty_like(values), reverse)) == 0
        assert np.array_equal(values, expected)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("tasks", [0, 1, 2, 7, 64, 1000, 100_003])
@pytest.mark.parametrize("work", [0, 50_000, HEAVY])
def test_each_task_runs_once(library, tasks, threads, work):
    workers, _ = visit(library, "visit", tasks, threads, work)
    assert (workers < threads).all()


def test_each_thread_has_its_own_worker_number_and_starts_on_its_own_share(library):
    workers, threads = visit(library, "visit_slowly", 120, 3)
    assert len(set(zip(workers, threads, strict=True))) == len(set(threads)) == 3
    assert workers[[0, 40, 80]].tolist() == [0, 1, 2]


def test_light_work_stays_on_the_calling_thread(library):
    _, threads = visit(library, "visit_slowly", 8, 4, work=1000)
    assert set(threads) == {threading.get_ident()}


def test_workers_of_a_wide_step_stay_out_of_a_narrow_one(library):
    table = LaunchTable([LaunchRow(library["visit"], [1, 2], TASKS, WORK)])
    wide, narrow = (make_frame(table, 2, 512, threads) for threads in (6, 2))
    arrays = np.zeros(512, np.int64), np.zeros((512, 2), np.int64)
    for _ in range(2000):
        wide.run(arrays)
        narrow.run(arrays)
        assert arrays[1][:, 0].max() < 2
    assert (arrays[0] == 4000).all()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_step_sees_all_that_the_one_before_wrote(library, threads):
    check_chain(chain(library, 50), threads, runs=100)


def test_concurrent_callers_share_a_table_and_the_pool(library):
    table = chain(library, 5)
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda caller: check_chain(table, 1 + caller % 3, 300), range(8)))


def test_a_failing_step_ends_the_run_and_the_next_run_starts_clean(library):
    count = LaunchRow(library["visit"], [1, 2], TASKS, WORK)
    frame = make_frame(
        LaunchTable([count, LaunchRow(library["fail"], [], 3, WORK), count]), 2, 9, 2
    )
    arrays = np.zeros(9, np.int64), np.zeros((9, 2), np.int64)
    frame.words[3] = 4
    assert (frame.run(arrays), frame.words[0], set(arrays[0])) == (2, 7, {1})
    frame.words[3] = 0
    assert (frame.run(arrays), frame.words[0], set(arrays[0])) == (0, 0, {3})


def test_a_bound_run_reports_its_failing_step_and_leaks_nothing(library):
    def fail(step):
        raise IndexError(step)

    steps = [
        LaunchRow(library["visit"], [1, 2], TASKS, WORK),
        LaunchRow(library["fail"], [], 3, WORK),
    ]
    frame = make_frame(LaunchTable(steps), 2, 9, 2)
    counts = np.zeros(9, np.int64)
    words, run = frame.words, frame.bind((counts, np.zeros((9, 2), np.int64)), fail)
    del frame
    gc.collect()
    assert run() is None
    words[3] = 4
    with pytest.raises(IndexError, match="2"):
        run()
    assert set(counts) == {2}
    alive = weakref.ref(counts)
    del counts, run
    gc.collect()
    assert alive() is None


def test_addresses_come_from_the_arrays():
    class Subclass(np.ndarray):
        pass

    arrays = np.zeros(8)[3:], np.frombuffer(b"abc", np.uint8), np.zeros(2).view(Subclass)
    frame = Frame(LaunchTable([]), 4, 3, 1)
    assert frame.run(arrays) == 0
    assert frame.words[1:].tolist() == [array.ctypes.data for array in arrays]
    assert frame.run(arrays[:2]) < 0


def test_a_frame_must_hold_every_word_that_its_steps_read():
    with pytest.raises(ValueError, match="too few"):
        Frame(LaunchTable([LaunchRow(0, [9], 1, 2)]), 9, 0, 1)


def test_run_outlives_its_frame(library):
    run = make_frame(chain(library, 1), 3, 3, 1).run
    gc.collect()
    litter = [np.full(size, -1) for size in range(1, 9) for _ in range(20)]
    values = np.arange(3)
    assert run((values, np.empty_like(values), np.arange(3))) == 0
    assert values.tolist() == [2, 3, 4]
    assert all((array == -1).all() for array in litter)


def test_profile_gives_each_step_its_seconds(library):
    slow = library["visit_slowly"]
    frame = make_frame(LaunchTable([LaunchRow(slow, [1, 2], t, WORK) for t in (TASKS, 3)]), 2, 5, 1)
    start = time.perf_counter()
    ran, skipped = frame.profile((np.zeros(5, np.int64), np.zeros((5, 2), np.int64)))
    assert 0.010 <= ran <= time.perf_counter() - start
    assert skipped == 0


def test_idle_workers_use_no_processor_time(library):
    visit(library, "visit_slowly", 16, 4)
    time.sleep(0.05)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.02


def test_the_runtime_compiles_for_aarch64_with_ordered_accesses():
    neon = Processor.named("neon")
    code = jit.assembly(runtime_ir(neon), neon)
    assert all(instruction in code for instruction in ("ldar", "stlr", "dmb"))
    assert re.search(r"mrs\s+x\d+, FPCR", code) and re.search(r"msr\s+FPCR, xzr", code)


def test_children_forked_in_mid_step_get_workers_and_all_exit_cleanly():
    child = subprocess.run(
        [sys.executable, "-W", "ignore", __file__], capture_output=True, text=True, timeout=60
    )
    assert (child.returncode, child.stderr) == (0, "")


def fork_while_the_pool_runs(library):
    table = chain(library, 50)
    check_chain(table, 3, runs=1)
    threading.Thread(target=check_chain, args=(table, 3, 10**9), daemon=True).start()
    for _ in range(5):
        if (pid := os.fork()) == 0:
            check_chain(table, 3, runs=10)
            _, threads = visit(load_kernels(), "visit_slowly", 30, 2)
            os._exit(0 if len(set(threads)) == 2 else 1)
        assert os.waitpid(pid, 0)[1] == 0


if __name__ == "__main__":
    kernels = load_kernels()  # A global, as the daemon thread runs them until the very end.
    fork_while_the_pool_runs(kernels)
