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
from rnngen.fitting.selection import ModelSelection, StressTest, ranking
from rnngen.fitting.start import first_states, linear_states
from rnngen.fitting.uncertainty import residual_statistics
from rnngen.model.initial_state import estimate_state
from rnngen.runtime.arrays import Array
from rnngen.system import StatePrior

_MOST_REFITTED = 6
_POLISHING_ITERATIONS = 60
# The expected error over the training error, beyond which a model is overfitting.
_SAFE_RATIO = 2.0
# A candidate is in a poor minimum if its error is this share above the lowest.
_POOR = 0.25
_PRIOR_STATES = 48
_LAGS, _MOST_LAGGED = (4, 16, 64), 100_000
# This many first samples of a record may together weigh this many times the whole of it.
_WEIGHTED_HEAD, _MOST_HEAD_WEIGHT = 20, 100
_MOST_ESTIMATED_STATES, _HEAD = 16, 100
# Training has converged when a round of iterations lowers the error by less than this share.
_LEAST_GAIN = 5e-4


def refit(
    plan: FitPlan,
    data: Dataset,
    whole: Dataset,
    stress_test: StressTest,
    selection: ModelSelection,
    warm_start: Array | None,
    runner: TaskRunner,
    deadline: float,
) -> tuple[Iterate, bool]:
    """The best point, and whether it stays bounded on new input. A `warm_start` competes too."""
    loss, on_part = Loss(plan.network, data, runner.threads), plan.excerpt is not whole
    count = 1 if on_part else _MOST_REFITTED
    phase, points = replace(plan.phases[selection.phase], rate=plan.phases[-1].rate), []
    ranked = selection.ranked
    if on_part:
        # The rest of the data will settle how a model extrapolates, but will not lift it from a poor minimum.
        lowest = min(candidate.error for candidate in ranked)
        ranked = sorted(ranked, key=lambda candidate: candidate.error - lowest > _POOR * abs(lowest))
    for candidate in ranked:
        point = candidate.point
        if on_part:
            prior = prior_of(Loss(plan.network, plan.excerpt, 1), point.x)
            w = point.x[: plan.network.n_weights]
            guesses = [with_states(loss, w, prior.states.mean(axis=0), prior)]
            if plan.form and plan.form.writable:
                guesses.append(linear_states(loss, w, plan.form.read(w), plan.form.n_state))
            point = replace(point, x=min(guesses, key=partial(error_of, loss)))
        if error_of(loss, point.x) < inf:
            points.append(point)
        if len(points) == min(count, (len(selection.ranked) + 1) // 2):
            break
    if warm_start is not None:
        points = [point for point in points if error_of(loss, point.x) < error_of(loss, warm_start)]
        points = points or [Iterate(warm_start, warm_start[: plan.network.n_weights], trained=True)]
    if not points:
        raise DataError("every model found on parts of the data diverges on the whole: try more starts")
    # Where validation has stopped the search, more training than it has judged would overfit.
    overfitting = selection.score > _SAFE_RATIO * min(
        candidate.point.history[-1][0] if candidate.point.history else inf for candidate in selection.ranked
    )
    unfinished = selection.phase == len(plan.phases) - 1 and not (
        overfitting and plan.options.validation and len(plan.phases) > 1
    )
    to_the_end = on_part or plan.is_linear(phase) or unfinished
    if plan.last_method != plan.method:
        plan = replace(plan, method=plan.last_method, phase_iterations=_POLISHING_ITERATIONS)

    def task(point: Iterate, threads: int) -> Iterate:
        limit = plan.options.max_iter
        most = plan.last_iterations / len(points) if limit is None else limit - len(point.history)
        budget = runner.budget(most, deadline)
        return _train(plan, Loss(plan.network, data, threads), point, phase, to_the_end, budget)

    trained = runner.run("training", [partial(task, point) for point in points])
    for group in (trained, points):
        bounded = {
            point: response for point in group if (response := stress_test.response(point.x)) is not None
        }
        if bounded:
            others = [] if on_part else selection.responses
            order = ranking([error_of(loss, point.x) for point in bounded], list(bounded.values()), others)
            return list(bounded)[order[0]], True
    return min(trained, key=lambda point: error_of(loss, point.x)), False


def retrained(
    plan: FitPlan, data: Dataset, selection: ModelSelection, point: Iterate, runner: TaskRunner, deadline: float
) -> Iterate:
    """One more round, for data that has changed a little."""
    plan, limit = replace(plan, method=plan.last_method), plan.options.max_iter
    phase = replace(plan.phases[selection.phase], rate=plan.phases[-1].rate)
    budget = runner.budget(inf if limit is None else limit - len(point.history), deadline)
    again = runner.run("training", [lambda threads: _train(plan, Loss(plan.network, data, threads), point, phase, False, budget)])
    return replace(again[0], reason=point.reason)


def prior_of(loss: Loss, x: Array) -> StatePrior:
    states = loss.typical_states(x, _PRIOR_STATES)
    errors, weight = loss.errors(x), loss.data.weight
    noise, correlation = residual_statistics(errors, weight)
    # Smooth errors move further over many samples than their single steps suggest. A state that was
    # estimated without allowing for that would follow them.
    errors, weight = errors[:_MOST_LAGGED], weight[:_MOST_LAGGED]
    for lag in _LAGS:
        later = residual_statistics(errors, weight, lag)[1]
        correlation = np.where(later > 0.5, np.minimum(correlation, np.abs(later) ** (1 / lag)), correlation)
    return StatePrior(states[np.isfinite(states).all(axis=1)], noise, correlation)


def with_states(loss: Loss, w: Array, default: Array, prior: StatePrior | None) -> Array:
    """The weights, then an initial state for each record."""
    data = loss.data
    guesses = [np.append(w, np.tile(default, len(data.lengths))), first_states(loss, w)]
    if len(data.lengths) <= _MOST_ESTIMATED_STATES and loss.network.n_state <= _MOST_ESTIMATED_STATES:
        heads = zip(data.split(data.u), data.split(np.where(data.weight > 0, data.y, np.nan)), strict=True)
        states = [estimate_state(loss.network, w, u[:_HEAD], y[:_HEAD], default, prior) for u, y in heads]
        guesses.append(np.append(w, states))
    return min(guesses, key=lambda x: error_of(loss, x)).astype(np.float64)


def _train(
    plan: FitPlan, loss: Loss, point: Iterate, phase: PathStep, to_the_end: bool, budget: TrainingBudget
) -> Iterate:
    """Rounds of iterations. The penalties follow the error down from one round to the next."""
    with np.errstate(all="ignore"), suppress(DataError):
        goal = loss if plan.method == "adam" else _with_weighted_heads(loss, point.x)
        run = partial(descend, plan, loss, None, iterations=plan.phase_iterations, budget=budget, goal=goal)
        if (
            plan.method == "lbfgs"
            and len(loss.data.lengths) > _MOST_ESTIMATED_STATES
            and plan.excerpt is not loss.data
        ):
            # The initial states are only guesses so far, and the weights must not make up for them.
            point = run(point, replace(phase, stage=-1), noise=point.noise, share=0.5)
        if not to_the_end:
            return replace(run(point, phase, noise=point.noise), reason=budget.exhausted or "validation")
        rounding = 1e-14 * np.nanmax(np.abs(loss.data.y))
        while True:
            before = error_of(goal, point.x)
            point = run(point, phase)
            if reason := budget.exhausted:
                return replace(point, reason=reason)
            least = _LEAST_GAIN * (1e-4 if plan.network.spec.physical else 1) * abs(before)
            if before - error_of(goal, point.x) <= least + rounding:
                return replace(point, reason="converged")
    return replace(point, reason="non-finite")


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
