"""Runs a fit's tasks away from the main thread, which keeps the clock, draws the bar and hears Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from math import inf
from time import monotonic
from types import FrameType
from typing import Any, TypeVar

from rnngen.fitting.descent import TrainingBudget
from rnngen.fitting.progress import ProgressLog
from rnngen.optim.blas import one_thread

Outcome = TypeVar("Outcome")
_POLL_SECONDS = 0.1


class TaskRunner:
    def __init__(self, threads: int, time_limit: float | None, bar: Any, log: ProgressLog | None) -> None:
        self.threads = threads
        self.interrupt = threading.Event()
        self._limit, self._bar, self._began = time_limit or inf, bar, monotonic()
        self._iterations, self._error, self._log = 0, inf, log

    @property
    def seconds(self) -> float:
        return monotonic() - self._began

    def deadline_at(self, share: float) -> float:
        """When this share of the time limit will have passed."""
        return self._began + share * self._limit

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        stopped = monotonic()
        try:
            yield
        finally:
            self._began += monotonic() - stopped

    def budget(self, iterations: float, deadline: float) -> TrainingBudget:
        return TrainingBudget(iterations, deadline, self.interrupt, self._report)

    def run(self, title: str, tasks: Sequence[Callable[[int], Outcome]]) -> list[Outcome]:
        """Runs the tasks in parallel. Each is told how many threads it may use, and must heed `interrupt`."""
        workers = min(self.threads, len(tasks))
        with one_thread(), ThreadPoolExecutor(workers, thread_name_prefix="rnngen-fit") as pool:
            try:
                futures = [pool.submit(one_thread()(task), self.threads // workers) for task in tasks]
                self.follow(title, futures, lambda: False)
                return [future.result() for future in futures]
            except BaseException:
                self.interrupt.set()
                raise

    def follow(self, title: str, futures: list[Future[Outcome]], enough: Callable[[], bool]) -> None:
        """Draws the bar until the futures are done, or it is enough."""
        while True:
            done, waiting = wait(futures, _POLL_SECONDS)
            if self._bar.desc != title or self._bar.n > len(done) or self._bar.total != len(futures):
                self._bar.desc, self._error = title, inf
                self._bar.reset(len(futures))
            if self._error < inf:
                self._bar.set_postfix_str(f"{self._iterations} iterations, error {self._error:.4g}", False)
            self._bar.update(len(done) - self._bar.n)
            if not waiting or enough():
                return

    def conclude(self, errors: Iterable[float]) -> None:
        """Takes a finished model's history, if no task has reported one, as none does in a linear fit."""
        for error in () if self._iterations else errors:
            self._report(error)

    def _report(self, error: float) -> None:
        self._iterations += 1
        self._error = min(self._error, error)
        if self._log:
            self._log.note(error)


@contextmanager
def task_runner(threads: int, time_limit: float | None, progress: bool | None) -> Iterator[TaskRunner]:
    """The clock starts here. A terminal gets a bar. Anything else gets a few lines, if `progress` asks."""
    from tqdm import tqdm

    layout = "{desc} {bar:20} {n}/{total} {elapsed}{postfix}"
    log = ProgressLog() if progress and not sys.stderr.isatty() else None
    hidden = None if progress is None or progress else True
    with tqdm(desc="", total=1, disable=hidden, leave=False, miniters=0, bar_format=layout) as bar:
        bar.desc = ""
        runner = TaskRunner(threads, time_limit, bar, log)
        with _first_interrupt_sets(runner.interrupt):
            yield runner
    if log:
        log.show()


@contextmanager
def _first_interrupt_sets(event: threading.Event) -> Iterator[None]:
    """Raised between two tasks, a KeyboardInterrupt would lose all that they had found."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            if event.is_set():
                raise
            event.set()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
