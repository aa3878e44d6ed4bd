"""The threads on which LLVM runs."""

import threading
from functools import partial

import numpy as np
import pytest

import lect
from lect_cpu import jit
from lect_cpu.backend import CpuBackend
from lect_cpu.work_queue import WorkQueue
from lect_kernel import cache
from lect_kernel.compiler import pipeline

X = np.ones((600, 700), np.float32)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "lect-compiler"]


@pytest.mark.parametrize("threads", [1, 3])
def test_as_many_jobs_run_at_once_as_there_are_threads(threads):
    together = threading.Barrier(threads)

    def job(number):
        together.wait(timeout=30)
        return number, threading.current_thread()

    with WorkQueue(threads) as queue:
        results = [queue.submit(partial(job, number)) for number in range(6)]
        numbers, seen = zip(*[result() for result in results], strict=True)
    assert numbers == tuple(range(6))
    assert len(set(seen)) == threads
    assert not workers()


def test_an_error_in_a_worker_reaches_the_caller():
    with WorkQueue(3) as queue:
        failing, other = queue.submit(lambda: [][0]), queue.submit(lambda: 2)
        assert other() == 2
        with pytest.raises(IndexError):
            failing()


def test_an_interrupt_drops_the_waiting_jobs_and_leaves_no_thread():
    done = []

    def interrupted():
        with WorkQueue(2) as queue:
            for _ in range(500):
                queue.submit(lambda: done.append(threading.Event().wait(0.05)))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert len(done) < 500
    assert not workers()


def test_the_caller_works_alone_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with WorkQueue(4) as queue:
        assert queue.submit(lambda: 2)() == 2


@pytest.fixture
def compiled(monkeypatch):
    """The thread and the object code of each kernel that is compiled, with an empty cache."""
    lect.compile(lect.trace(np.exp, X), "cpu")  # Loads the runtime.
    found, compile_object = [], jit.compile_object

    def recording(*arguments):
        found.append((threading.current_thread(), code := compile_object(*arguments)))
        return code

    monkeypatch.setattr(cache, "_read", lambda entry: None)
    monkeypatch.setattr(jit, "compile_object", recording)
    return found


def three_kernels():
    return lect.trace(lambda x: (x @ x.T, np.exp(x)), X)


def test_one_thread_compiles_alone_and_gives_the_same_code(compiled, monkeypatch):
    monkeypatch.setenv("LECT_NUM_THREADS", "1")
    lect.compile(three_kernels(), "cpu")
    threads, alone = zip(*compiled, strict=True)
    assert set(threads) == {threading.current_thread()}
    compiled.clear()
    lect.compile(three_kernels(), "cpu", threads=4)
    assert sorted(code for _, code in compiled) == sorted(alone)
    assert not workers()


@pytest.mark.parametrize(("stage", "count"), [("schedule", 1), ("bufferize", 2)])
def test_kernels_are_compiled_while_later_passes_run(stage, count, compiled, monkeypatch):
    run, finished = getattr(pipeline, stage), []

    def run_after_workers(*arguments):
        for worker in workers():
            worker.join()
        finished.append(len(compiled))
        run(*arguments)

    monkeypatch.setattr(pipeline, stage, run_after_workers)
    lect.compile(three_kernels(), "cpu", threads=8)
    assert finished[0] >= count


def test_a_plan_alone_compiles_nothing(compiled):
    pipeline.make_plan(three_kernels(), CpuBackend(lect.CompileOptions("full", 4)))
    assert not compiled
    assert not workers()
