"""Takes plans; runs their starts, here or on an executor; gives each plan's candidates and a verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from math import ceil, inf
from time import monotonic, time
from typing import NamedTuple

import numpy as np

from rnngen.fitting.dataset import Dataset
from rnngen.fitting.plan import Plan
from rnngen.fitting.remote import Batch, Remote
from rnngen.fitting.runner import Crew
from rnngen.fitting.selection import Trial, Verdict, choose
from rnngen.fitting.start import Candidate, run_remotely, run_start
from rnngen.runtime.arrays import Array

# The search's share of max_iter.
_ITERATIONS = 0.7
# A start is not begun with less than this share of the usual time left.
_LATE = 0.6
# Workers get this share of the time, so that their results are back by its end.
_REMOTE_SHARE = 0.9

# A start's number, and its plan.
_Job = tuple[int, Plan]


class Findings(NamedTuple):
    plan: Plan
    starts: list[list[Candidate]]
    trial: Trial
    verdict: Verdict


class Search:
    """It remembers the starts that it has run. `begun` is a point for them to continue from."""

    def __init__(self, data: Dataset, begun: Array | None, crew: Crew, executor: Executor | None) -> None:
        self.data, self.crew = data, crew
        self._begun, self._remote = begun, None if executor is None else Remote(executor)
        self._results: dict[_Job, list[Candidate]] = {}
        self._durations: dict[Plan, list[float]] = defaultdict(list)

    def run(self, plans: list[Plan], share: float, most: float = inf) -> list[Findings]:
        """Up to `most` starts of each plan, until `share` of the time limit. Failed plans are left out.

        Every plan has its first start before any has its second.
        """
        jobs = [(number, plan) for plan in plans for number in range(int(min(plan.starts, most)))]
        jobs.sort(key=lambda job: job[0])
        crew, results, deadline = self.crew, self._results, self.crew.moment(share)
        iterations, seconds = iterations_of(plans[0]), deadline - monotonic()

        def task(job: _Job, threads: int) -> None:
            (number, plan), now = job, monotonic()
            late = deadline - now < _LATE * np.median(self._durations[plan] or [0])
            # With no time left, a start runs only if there is nothing else to return.
            if (late and number > 0) or ((late or crew.interrupt.is_set()) and any(results.values())):
                return
            allowance = crew.allowance(iterations, min(deadline, now + seconds * crew.threads / len(plans)))
            results[job] = run_start(plan, number, self._begun, allowance, threads)
            self._durations[plan].append(monotonic() - now)

        def run_here(is_back: Callable[[_Job], bool]) -> None:
            def unless_back(job: _Job, threads: int) -> None:
                if not is_back(job):
                    task(job, threads)

            if missing := [partial(unless_back, job) for job in jobs if job not in results]:
                crew.run("searching", missing)

        new = [job for job in jobs if job not in results]
        if self._remote is None or crew.interrupt.is_set() or seconds <= 0:
            run_here(lambda job: False)
        else:
            end = time() + _REMOTE_SHARE * seconds
            tasks = {job: partial(run_remotely, job[1], job[0], self._begun, iterations, end) for job in new}
            with self._remote.running(tasks) as batch:
                self._await(self._remote, batch, deadline)
                results |= batch.outcomes()
                # The workers keep their tasks meanwhile: they may only be slow, or yet to join.
                run_here(lambda job: batch.outcome(job) is not None)
                results |= batch.outcomes()
        starts: dict[Plan, list[list[Candidate]]] = defaultdict(list)
        for job in filter(results.get, jobs):
            starts[job[1]].append(results[job])
        return [self.judged(plan, found) for plan, found in starts.items()]

    def _await(self, remote: Remote, batch: Batch[_Job, list[Candidate]], deadline: float) -> None:
        """Waits for the workers, but not so long that a silent executor leaves no time to search here."""
        crew, halfway = self.crew, (monotonic() + deadline) / 2

        def enough() -> bool:
            late = monotonic() > (deadline if batch.outcomes() else halfway)
            return late or crew.interrupt.is_set() or remote.deserted()

        crew.follow("searching", list(batch.futures.values()), enough)
        # Ctrl-C at a terminal also reaches a pool's processes, and breaks their tasks.
        if not crew.interrupt.is_set():
            remote.tell(batch)

    def judged(self, plan: Plan, starts: list[list[Candidate]]) -> Findings:
        trial = Trial(plan, self.data, [start[0] for start in starts])
        return Findings(plan, starts, trial, choose(plan, trial, starts))


def iterations_of(plan: Plan) -> float:
    """The most that one start may spend."""
    return inf if plan.options.max_iter is None else ceil(_ITERATIONS * plan.options.max_iter)
