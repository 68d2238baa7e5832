"""Runs tasks on an executor or a Dask client, and warns of those that do not come back."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from rnngen.errors import warn
from rnngen.fitting.cluster import DaskExecutor, adapted

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class RemoteWorkers(Generic[Job, Outcome]):
    """Other processes, which may fail or vanish at any time. A task with nothing to give returns None."""

    def __init__(self, executor: Any) -> None:
        self._executor = adapted(executor)
        self.futures: dict[Job, Future[Outcome | None]] = {}
        self._warned: set[str] = set()

    @contextmanager
    def running(self, tasks: Mapping[Job, partial[Outcome | None]]) -> Iterator[None]:
        """What is unfinished at the end is cancelled."""
        try:
            for job, task in tasks.items():
                try:
                    self.futures[job] = self._executor.submit(task.func, *task.args)
                except Exception as error:  # A broken pool or a closed client refuses all work.
                    self.futures[job] = Future()
                    self.futures[job].set_exception(error)
            yield
        finally:
            for future in self.futures.values():
                future.cancel()
            self.futures = {}

    def outcome(self, job: Job) -> Outcome | None:
        future = self.futures.get(job)
        if future is None or not future.done() or future.cancelled() or future.exception():
            return None
        return future.result()

    def outcomes(self) -> dict[Job, Outcome]:
        return {job: outcome for job in self.futures if (outcome := self.outcome(job)) is not None}

    def has_no_workers(self) -> bool:
        """Whether it is known to have no worker."""
        return isinstance(self._executor, DaskExecutor) and self._executor.has_no_workers()

    def warn_of_failures(self) -> None:
        """Warns once of each kind of trouble."""
        messages = {}
        for future in self.futures.values():
            if future.cancelled():
                messages["cancelled"] = "the executor cancelled a start, so it is left to this machine"
            elif future.done() and (error := future.exception()):
                kind, cause = type(error).__name__, " ".join(str(error).split())
                messages[kind] = (
                    "a start failed on a worker, so it is left to this machine. "
                    f"The worker's error was {kind}: {cause}"
                )
        if not all(future.done() for future in self.futures.values()) and self.has_no_workers():
            messages["no workers"] = "the cluster has no workers, so the starts run on this machine"
        for kind, message in messages.items():
            if kind not in self._warned:
                self._warned.add(kind)
                warn(message)
