"""Takes plans; runs their starts, here or on an executor; gives each plan's candidates and a verdict."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import Executor
from functools import partial
from math import ceil, inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from rnngen.fitting.choice import Trial, Verdict, choose
from rnngen.fitting.crew import Crew
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.plan import Plan
from rnngen.fitting.start import Candidate, run_remotely, run_start
from rnngen.runtime.arrays import Array

# The search's share of max_iter.
_ITERATIONS = 0.7
# A start is not begun with less than this share of the usual time left.
_LATE = 0.6


class Findings(NamedTuple):
    plan: Plan
    starts: list[list[Candidate]]
    trial: Trial
    verdict: Verdict


class Search:
    """It remembers the starts that it has run. `begun` is a point for them to continue from."""

    def __init__(self, data: Dataset, begun: Array | None, crew: Crew, executor: Executor | None) -> None:
        self.data, self.crew = data, crew
        self._begun, self._executor = begun, executor
        self._results: dict[tuple[int, Plan], list[Candidate]] = {}
        self._durations: dict[Plan, list[float]] = defaultdict(list)

    def run(self, plans: list[Plan], share: float, most: float = inf) -> list[Findings]:
        """Up to `most` starts of each plan, until `share` of the time limit. Failed plans are left out.

        Every plan has its first start before any has its second.
        """
        jobs = [(number, plan) for plan in plans for number in range(int(min(plan.starts, most)))]
        jobs.sort(key=lambda job: job[0])
        crew, results, deadline = self.crew, self._results, self.crew.moment(share)
        iterations, seconds = iterations_of(plans[0]), deadline - monotonic()

        def task(job: tuple[int, Plan], threads: int) -> None:
            (number, plan), now = job, monotonic()
            late = deadline - now < _LATE * np.median(self._durations[plan] or [0])
            # With no time left, a start runs only if there is nothing else to return.
            if (late and number > 0) or ((late or crew.interrupt.is_set()) and any(results.values())):
                return
            allowance = crew.allowance(iterations, min(deadline, now + seconds * crew.threads / len(plans)))
            results[job] = run_start(plan, number, self._begun, allowance, threads)
            self._durations[plan].append(monotonic() - now)

        if self._executor is not None and not crew.interrupt.is_set():
            new = [job for job in jobs if job not in results]
            tasks = [partial(run_remotely, job[1], job[0], self._begun, iterations, seconds) for job in new]
            outcomes = crew.run_on(self._executor, "searching", tasks, deadline)
            results |= {job: found for job, found in zip(new, outcomes, strict=True) if found is not None}
        # Whatever an executor has lost runs here.
        if missing := [partial(task, job) for job in jobs if job not in results]:
            crew.run("searching", missing)
        starts: dict[Plan, list[list[Candidate]]] = defaultdict(list)
        for job in filter(results.get, jobs):
            starts[job[1]].append(results[job])
        return [self.judged(plan, found) for plan, found in starts.items()]

    def judged(self, plan: Plan, starts: list[list[Candidate]]) -> Findings:
        trial = Trial(plan, self.data, [start[0] for start in starts])
        return Findings(plan, starts, trial, choose(plan, trial, starts))


def iterations_of(plan: Plan) -> float:
    """The most that one start may spend."""
    return inf if plan.options.max_iter is None else ceil(_ITERATIONS * plan.options.max_iter)
