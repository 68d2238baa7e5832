"""Multi-start search: runs each plan's starts, here or on an executor, and selects among them."""

from collections import defaultdict
from concurrent.futures import Executor
from functools import partial
from math import ceil, inf
from time import monotonic, time
from typing import NamedTuple

import numpy as np

from rnngen.fitting.dataset import Dataset
from rnngen.fitting.plan import FitPlan
from rnngen.fitting.remote import RemoteWorkers
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.selection import ModelSelection, StressTest, select
from rnngen.fitting.start import Candidate, run_remotely, run_start
from rnngen.runtime.arrays import Array

# The search's share of max_iter.
_ITERATIONS = 0.7
# A start is not begun with less than this share of the usual time left.
_LATE = 0.6
# Workers get this share of the time, so that their results are back by its end.
_REMOTE_SHARE = 0.9

# A start's number, and its plan.
_Job = tuple[int, FitPlan]
_Workers = RemoteWorkers[_Job, list[Candidate]]


class SearchResult(NamedTuple):
    plan: FitPlan
    starts: list[list[Candidate]]
    stress_test: StressTest
    selection: ModelSelection


class Search:
    """It remembers the starts that it has run. `warm_start` is a point for them to continue from."""

    def __init__(
        self, data: Dataset, warm_start: Array | None, runner: TaskRunner, executor: Executor | None
    ) -> None:
        self.data, self.runner = data, runner
        self._warm_start, self._remote = warm_start, None if executor is None else _Workers(executor)
        self._results: dict[_Job, list[Candidate]] = {}
        self._durations: dict[FitPlan, list[float]] = defaultdict(list)

    def run(self, plans: list[FitPlan], share: float, most: float = inf) -> list[SearchResult]:
        """Up to `most` starts of each plan, until `share` of the time limit. Failed plans are left out.

        Every plan has its first start before any has its second.
        """
        jobs = [(number, plan) for plan in plans for number in range(int(min(plan.starts, most)))]
        jobs.sort(key=lambda job: job[0])
        runner, results, deadline = self.runner, self._results, self.runner.deadline_at(share)
        remote, iterations, seconds = self._remote, iterations_of(plans[0]), deadline - monotonic()

        def task(job: _Job, threads: int) -> None:
            if remote and remote.outcome(job) is not None:
                return
            (number, plan), now = job, monotonic()
            late = deadline - now < _LATE * np.median(self._durations[plan] or [0])
            # With no time left, a start runs only if there is nothing else to return.
            if (late and number > 0) or ((late or runner.interrupt.is_set()) and any(results.values())):
                return
            budget = runner.budget(iterations, min(deadline, now + seconds * runner.threads / len(plans)))
            results[job] = run_start(plan, number, self._warm_start, budget, threads)
            self._durations[plan].append(monotonic() - now)

        def run_here() -> None:
            if missing := [partial(task, job) for job in jobs if job not in results]:
                runner.run("searching", missing)

        if remote is None or runner.interrupt.is_set() or seconds <= 0:
            run_here()
        else:
            new, end = [job for job in jobs if job not in results], time() + _REMOTE_SHARE * seconds
            tasks = {
                job: partial(run_remotely, job[1], job[0], self._warm_start, iterations, end) for job in new
            }
            with remote.running(tasks):
                self._await(remote, deadline)
                results |= remote.outcomes()
                # The workers keep their tasks meanwhile: they may only be slow, or yet to join.
                run_here()
                results |= remote.outcomes()
        starts: dict[FitPlan, list[list[Candidate]]] = defaultdict(list)
        for job in filter(results.get, jobs):
            starts[job[1]].append(results[job])
        return [self.result_of(plan, found) for plan, found in starts.items()]

    def _await(self, remote: _Workers, deadline: float) -> None:
        """Waits for the workers, but not so long that a silent executor leaves no time to search here."""
        runner, halfway = self.runner, (monotonic() + deadline) / 2

        def enough() -> bool:
            late = monotonic() > (deadline if remote.outcomes() else halfway)
            return late or runner.interrupt.is_set() or remote.has_no_workers()

        runner.follow("searching", list(remote.futures.values()), enough)
        # Ctrl-C at a terminal also reaches a pool's processes, and breaks their tasks.
        if not runner.interrupt.is_set():
            remote.warn_of_failures()

    def result_of(self, plan: FitPlan, starts: list[list[Candidate]]) -> SearchResult:
        stress_test = StressTest(plan, self.data, [start[0] for start in starts])
        return SearchResult(plan, starts, stress_test, select(plan, stress_test, starts))


def iterations_of(plan: FitPlan) -> float:
    """The most that one start may spend."""
    return inf if plan.options.max_iter is None else ceil(_ITERATIONS * plan.options.max_iter)
