"""Runs tasks on an executor or a Dask client, and warns of those that do not come back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from rnngen.errors import warn
from rnngen.fitting.cluster import dask_executor_of

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class RemoteWorkers:
    """Other processes, which may fail or vanish at any time."""

    def __init__(self, executor: Any) -> None:
        self._cluster = dask_executor_of(executor)
        self._executor = self._cluster or executor
        self._warned: set[str] = set()

    @contextmanager
    def running(self, tasks: Mapping[Job, partial[Outcome | None]]) -> Iterator[Submission[Job, Outcome]]:
        """What is unfinished at the end is cancelled."""
        futures: dict[Job, Future[Outcome | None]] = {}
        try:
            for job, task in tasks.items():
                futures[job] = self._submit(task)
            yield Submission(futures)
        finally:
            for future in futures.values():
                future.cancel()

    def has_no_workers(self) -> bool:
        """Whether it is known to have no worker."""
        return self._cluster is not None and self._cluster.has_no_workers()

    def warn_of_failures(self, submission: Submission[Job, Outcome]) -> None:
        """Warns once of each kind of trouble."""
        failures = submission.failures()
        if not all(future.done() for future in submission.futures.values()) and self.has_no_workers():
            failures["no workers"] = "the cluster has no workers, so the starts run on this machine"
        for kind, message in failures.items():
            if kind not in self._warned:
                self._warned.add(kind)
                warn(message)

    def _submit(self, task: partial[Outcome]) -> Future[Outcome]:
        try:
            future: Future[Outcome] = self._executor.submit(task.func, *task.args)
        except Exception as error:  # A broken pool or a closed client refuses all work.
            future = Future()
            future.set_exception(error)
        return future


class Submission(Generic[Job, Outcome]):
    """Tasks that were sent off together. One that has nothing to give has the outcome None."""

    def __init__(self, futures: dict[Job, Future[Outcome | None]]) -> None:
        self.futures = futures

    def outcome(self, job: Job) -> Outcome | None:
        future = self.futures.get(job)
        if future is None or not future.done() or future.cancelled() or future.exception():
            return None
        return future.result()

    def outcomes(self) -> dict[Job, Outcome]:
        return {job: outcome for job in self.futures if (outcome := self.outcome(job)) is not None}

    def failures(self) -> dict[str, str]:
        """A message for each kind of failure."""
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
        return messages
