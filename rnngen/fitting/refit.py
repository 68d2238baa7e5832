"""Trains the selected candidates again on every sample, and keeps the best."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting.dataset import Dataset
from rnngen.fitting.descent import Iterate, TrainingBudget, descend, error_of
from rnngen.fitting.loss import Loss
from rnngen.fitting.plan import FitPlan, PathStep
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.search import SearchResult
from rnngen.fitting.selection import ranking
from rnngen.fitting.start import on_pieces
from rnngen.fitting.uncertainty import residual_statistics
from rnngen.runtime.arrays import Array
import os

_MOST_REFITTED = 6
# This many first samples of a record may together weigh this many times the whole of it.
_WEIGHTED_HEAD, _MOST_HEAD_WEIGHT = 20, 100
# Training has converged when a round of iterations lowers the error by less than this share.
_LEAST_GAIN, _LEAST_PHYSICAL_GAIN = 2e-3, 5e-8


def refit(
    found: SearchResult, data: Dataset, warm_start: Array | None, runner: TaskRunner, deadline: float
) -> tuple[Iterate, bool]:
    """The best point, and whether it stays bounded on new input. A `warm_start` competes too."""
    plan, _, stress_test, selection = found
    loss = plan.loss(data, runner.threads)
    points = [candidate.point for candidate in selection.ranked if error_of(loss, candidate.point.x) < inf]
    points = points[: 1 if plan.plentiful else min(_MOST_REFITTED, (len(selection.ranked) + 1) // 2)]
    if warm_start is not None:
        points = [point for point in points if error_of(loss, point.x) < error_of(loss, warm_start)]
        points = points or [Iterate(warm_start, warm_start[: plan.network.n_weights], trained=True)]
    if not points:
        raise DataError("every model found on parts of the data diverges on the whole: try more starts")
    # Where validation has stopped the search, more training than it has judged would overfit.
    to_the_end = plan.plentiful or plan.is_linear(plan.phases[selection.phase]) or selection.phase == len(plan.phases) - 1
    trained = retrained(found, data, points, to_the_end, runner, deadline)
    for group in (trained, points):
        if bounded := {point: y for point in group if (y := stress_test.response(point.x)) is not None}:
            others = [] if plan.plentiful else selection.responses
            order = ranking([error_of(loss, point.x) for point in bounded], list(bounded.values()), others)
            return list(bounded)[order[0]], True
    return min(trained, key=lambda point: error_of(loss, point.x)), False


def retrained(
    found: SearchResult, data: Dataset, points: list[Iterate], to_the_end: bool, runner: TaskRunner, deadline: float
) -> list[Iterate]:
    """For one round, or to the end: through the plan's later phases, and then until the error levels off."""
    plan, limit = found.plan, found.plan.options.max_iter
    phase = replace(plan.phases[found.selection.phase], rate=plan.phases[-1].rate)
    later = [replace(each, stage=phase.stage) for each in plan.later if to_the_end]
    phase = replace([phase, *plan.later][-1], stage=phase.stage, pieces=None)

    def task(point: Iterate, threads: int) -> Iterate:
        loss = plan.loss(data, threads)
        budget = runner.budget(inf if limit is None else limit - len(point.history), deadline)
        with np.errstate(all="ignore"), suppress(DataError):
            for each in later:
                point = on_pieces(plan, loss, point, each, budget, 1.0)
            budget.iterations = budget.iterations if limit is not None else plan.last_iterations / len(points)
            return _train(plan, loss, point, phase, to_the_end, budget)
        return replace(point, reason="non-finite")

    return runner.run("training", [partial(task, point) for point in points])


def _train(
    plan: FitPlan, loss: Loss, point: Iterate, phase: PathStep, to_the_end: bool, budget: TrainingBudget
) -> Iterate:
    """Rounds of iterations. The penalties follow the error down from one round to the next."""
    goal = loss if plan.method == "adam" or not os.environ.get("HEADS") else _with_weighted_heads(loss, point.x)
    run = partial(descend, plan, loss, None, phase=phase, budget=budget, goal=goal)
    if not to_the_end:
        return replace(run(point, noise=point.noise), reason=budget.exhausted or "validation")
    rounding = 1e-14 * np.nanmax(np.abs(loss.data.y))
    least = _LEAST_PHYSICAL_GAIN if plan.network.spec.physical else _LEAST_GAIN
    while True:
        before = error_of(goal, point.x)
        point = run(point)
        if reason := budget.exhausted:
            return replace(point, reason=reason)
        if before - error_of(goal, point.x) <= least * abs(before) + rounding:
            return replace(point, reason="converged")


def _with_weighted_heads(loss: Loss, x: Array) -> Loss:
    """The loss with more weight on each record's first samples, as far as its errors drift slowly.

    A free initial state would contradict those samples to hide part of the drift. Predictions start from
    measured outputs, and could not.
    """
    data = loss.data
    correlation = np.clip(residual_statistics(loss.errors(x), data.weight)[1], 0, 1 - 1e-9)
    extra = np.minimum(1 / (1 - correlation**2), _MOST_HEAD_WEIGHT * max(data.lengths)) / _WEIGHTED_HEAD
    if not loss.network.n_state or not (extra > 2).any():
        return loss
    weight = data.weight.copy()
    for record in data.records:
        weight[record][:_WEIGHTED_HEAD] *= np.maximum(extra, 1)
    return loss.reweighted(weight)
