"""Trains the selected candidates again on every sample, and keeps the best."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.descent import Iterate, descend, error_of, until_levelled
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.search import SearchResult
from rnngen.fitting.selection import ranking
from rnngen.fitting.start import on_pieces
from rnngen.runtime.arrays import Array

# The share of the time left that is for the pieces of all the data, and the iterations on the whole after it.
_ON_PIECES, _CLOSING = 0.85, 2


def refit(
    found: SearchResult, data: Dataset, warm_start: Array | None, runner: TaskRunner, deadline: float
) -> tuple[Iterate, bool]:
    """The best point, and whether it stays bounded on new input. A `warm_start` competes too."""
    plan, _, stress_test, selection = found
    loss = plan.loss(data, runner.threads)
    points = [candidate.point for candidate in selection.ranked if error_of(loss, candidate.point.x) < inf]
    points = points[: min(plan.finalists, (len(selection.ranked) + 1) // 2)]
    if warm_start is not None:
        points = [point for point in points if error_of(loss, point.x) < error_of(loss, warm_start)]
        points = points or [Iterate(warm_start, warm_start[: plan.network.n_weights], trained=True)]
    if not points:
        raise DataError("every model found on parts of the data diverges on the whole: try more starts")
    # Where validation has stopped the search, more training than it has judged would overfit.
    to_the_end = (
        plan.plentiful
        or plan.is_linear(plan.phases[selection.phase])
        or selection.phase == len(plan.phases) - 1
    )
    trained = retrained(found, data, points, to_the_end, runner, deadline)
    for group in (trained, points):
        if bounded := {point: y for point in group if (y := stress_test.response(point.x)) is not None}:
            others = [] if plan.plentiful else selection.responses
            order = ranking([error_of(loss, point.x) for point in bounded], list(bounded.values()), others)
            return list(bounded)[order[0]], True
    return min(trained, key=lambda point: error_of(loss, point.x)), False


def retrained(
    found: SearchResult,
    data: Dataset,
    points: list[Iterate],
    to_the_end: bool,
    runner: TaskRunner,
    deadline: float,
) -> list[Iterate]:
    """For one round, or to the end: through the plan's later phases, and then until the error levels off."""
    plan, limit = found.plan, found.plan.options.max_iter
    chosen = replace(plan.phases[found.selection.phase], rate=plan.phases[-1].rate)
    later = [replace(each, stage=chosen.stage) for each in plan.later]
    phase = later[-1] if later else chosen

    def task(point: Iterate, threads: int) -> Iterate:
        loss = plan.loss(data, threads)
        budget = runner.budget(inf if limit is None else limit - len(point.history), deadline)
        with np.errstate(all="ignore"), suppress(DataError):
            if not to_the_end:
                point = descend(plan, loss, None, point, phase, budget, noise=point.noise)
                return replace(point, reason=budget.exhausted or "validation")
            for each in later[:-1]:
                point = on_pieces(plan, loss, point, each, partial(until_levelled, plan, each, budget))
            if limit is None:
                budget.iterations = plan.last_iterations / len(points)
            if not later:
                return until_levelled(plan, phase, budget, loss, point)
            most = replace(budget, deadline=monotonic() + _ON_PIECES * budget.seconds)
            point = on_pieces(plan, loss, point, phase, partial(until_levelled, plan, phase, most))
            if phase.pieces and phase.pieces[1] >= max(data.lengths):
                return point
            # A piece's own state can hide an error that builds up over the whole record.
            budget.iterations = max(most.iterations, _CLOSING * (limit is None))
            closed = descend(plan, loss, None, point, replace(phase, iterations=_CLOSING), budget)
            return replace(closed, reason=point.reason)
        return replace(point, reason="non-finite")

    return runner.run("training", [partial(task, point) for point in points])
