"""Threads for jobs that release the GIL, while the caller goes on to make more of them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

T = TypeVar("T")


class WorkQueue:
    """Runs jobs on up to `threads` threads, including the caller's. Leaving `with` drops the rest.

    A worker ends when the queue is empty and never waits, so no interrupt can leave one behind.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._waiting: deque[Callable[[], None]] = deque()
        self._workers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._waiting.clear()
        self._join()

    def submit(self, job: Callable[[], T]) -> Callable[[], T]:
        """Gives a function that helps to finish all jobs, and then gives this one's result."""
        results: list[T] = []

        def result() -> T:
            if not results:
                self._work()
                self._join()
            # A job that failed runs again, so that its error is raised in the caller's thread.
            return results[0] if results else job()

        self._waiting.append(lambda: results.append(job()))
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        if len(self._workers) < self._threads - 1:
            with suppress(RuntimeError):  # The process may start no more threads.
                worker = threading.Thread(target=self._work, name="lect-compiler")
                worker.start()
                self._workers.append(worker)
        return result

    def _work(self) -> None:
        with suppress(IndexError):
            while True:
                job = self._waiting.popleft()
                with suppress(Exception):
                    job()

    def _join(self) -> None:
        for worker in self._workers:
            worker.join()
