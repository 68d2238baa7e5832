"""Runs the optimiser on the penalised loss for one phase of training."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf, isfinite, nan, sqrt
from time import monotonic
from typing import Any

import numpy as np

from rnngen.fitting.loss import Loss
from rnngen.fitting.plan import FitPlan, PathStep
from rnngen.fitting.poles import PoleBarrier
from rnngen.optim import Penalized, Progress, minimize
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import per_weight

# A run has levelled off when its last few steps gained less than this share.
_PLATEAU, _PHYSICAL_PLATEAU = 1e-3, 1e-7
# Training has converged when a round of iterations lowers the error by less than this share.
_LEAST_GAIN, _LEAST_PHYSICAL_GAIN, _ROUND = 2e-3, 5e-8, 8
_CHANCE = 0.9
_LINEAR_STRENGTH = 0.1
_BARRIER_SHARE = 0.01
# Too little damping costs a few cheap rejected steps; too much would pass for levelling off.
_DAMPING = 1e-5
# Random weights explain nothing yet: their error says nothing about the noise.
_FIRST_NOISE, _FIRST_LINEAR_NOISE = 0.25, 0.02


@dataclass
class TrainingBudget:
    """What one run of training may still spend. `report` hears the error after each iteration."""

    iterations: float = inf
    deadline: float = inf
    interrupt: threading.Event = field(default_factory=threading.Event)
    report: Callable[[float], None] = lambda error: None

    @property
    def seconds(self) -> float:
        return max(self.deadline - monotonic(), 0.0)

    @property
    def exhausted(self) -> str | None:
        if self.interrupt.is_set():
            return "interrupted"
        return "max_iter" if self.iterations < 1 else None if self.seconds else "time_limit"


@dataclass(frozen=True, eq=False)
class Iterate:
    """Weights and initial states, with how they were reached and what it takes to go on from them."""

    x: Array
    center: Array  # the weights that the automatic penalty pulls towards
    trained: bool = False
    noise: float = 0.0  # the variance that the last penalties were scaled by
    l2: float = 0.0
    reason: str = "max_iter"
    resume: dict[str, float] = field(default_factory=dict)
    history: Sequence[tuple[float, float]] = ()  # training and validation error


def error_of(loss: Loss, x: Array) -> float:
    """The RMSE, if the loss is the default one. A spec's own may be negative."""
    value = loss.value(x)
    return float(np.sign(value)) * sqrt(2 * abs(value) / loss.total_weight) if isfinite(value) else inf


def at_chance(plan: FitPlan, phase: PathStep, error: float) -> bool:
    """Whether adam is no better than the mean yet. Before a long dependency is found, that lasts a while."""
    return phase.method == "adam" and not plan.network.spec.losses and error > _CHANCE


def descend(
    plan: FitPlan,
    loss: Loss,
    held: Loss | None,
    point: Iterate,
    phase: PathStep,
    budget: TrainingBudget,
    share: float = 1.0,
    noise: float | None = None,
) -> Iterate:
    """Spends at most the phase's iterations and `share` of the budget."""
    if reason := budget.exhausted:
        return replace(point, reason=reason)
    spec = plan.network.spec
    noise = noise or _noise(plan, loss, point, phase)
    objective, l2 = _penalised(plan, loss, point, phase, noise)
    history = list(point.history)
    accepted: list[float] = []
    patience = 8 if phase.method == "adam" else max(phase.iterations // 4, 3)
    level = _PHYSICAL_PLATEAU if spec.physical else _PLATEAU

    def after_iteration(progress: Progress) -> bool:
        budget.iterations -= 1
        if accepted and progress.fun == accepted[-1]:
            history.append(history[-1])
        else:
            accepted.append(progress.fun)
            history.append((error_of(loss, progress.x), nan if held is None else error_of(held, progress.x)))
        budget.report(history[-1][0])
        earlier, lowest = min(accepted[:-patience], default=inf), min(accepted)
        levelled = earlier - lowest < level * abs(lowest) and not at_chance(plan, phase, history[-1][0])
        return budget.interrupt.is_set() or bool(levelled)

    settings: dict[str, Any] = {}
    if phase.method == "lm":
        scaling = (
            "diagonal" if spec.physical else np.append(plan.units**-2, np.ones(len(point.x) - spec.n_weights))
        )
        damping = point.resume.get("damping", _DAMPING)
        settings = {"damping": damping if phase.pieces else min(damping, _DAMPING), "scaling": scaling}
    elif phase.method == "adam":
        seed = plan.options.seed + len(point.history)
        settings = {"rate": phase.rate, "steps": loss.steps_per_sweep, "seed": seed, "beta2": 0.99}
    later = np.append(per_weight(spec, "stage") > phase.stage, np.zeros(len(point.x) - spec.n_weights, bool))
    if plan.zeros is not None:
        later[: spec.n_weights] |= plan.zeros
    # A drift is measured from where the first record starts.
    later[spec.n_weights :][plan.plant.n_state : spec.n_state] = True
    result = minimize(
        objective,
        point.x,
        phase.method,
        ceil(min(phase.iterations, share * budget.iterations)),
        after_iteration,
        share * budget.seconds,
        fixed=later if later.any() else None,
        # A fit judges its points by held-out error and other starts.
        diagnose=False,
        **settings,
    )
    return Iterate(result.x, point.center, True, noise, l2, result.reason.value, result.resume, history)


def in_rounds(
    plan: FitPlan, phase: PathStep, budget: TrainingBudget, share: float, loss: Loss, point: Iterate
) -> Iterate:
    """The phase's iterations, with penalties that follow the error down."""
    deadline = monotonic() + share * budget.seconds
    for _ in range(-(-phase.iterations // _ROUND)):
        if monotonic() < deadline or not point.history:
            point = descend(plan, loss, None, point, replace(phase, iterations=_ROUND), budget)
    return point


def until_levelled(
    plan: FitPlan, phase: PathStep, budget: TrainingBudget, loss: Loss, point: Iterate
) -> Iterate:
    """The phase again and again, with penalties that follow the error down."""
    rounding = 1e-14 * np.nanmax(np.abs(loss.data.y))
    least = _LEAST_PHYSICAL_GAIN if plan.network.spec.physical else _LEAST_GAIN
    if phase.pieces:
        # Less than what the weights gain by chance on these pieces says little about the rest.
        least = max(least, plan.network.spec.n_free / np.count_nonzero(loss.data.weight))
    while True:
        before = error_of(loss, point.x)
        point = descend(plan, loss, None, point, phase, budget)
        if reason := budget.exhausted:
            return replace(point, reason=reason)
        if before - error_of(loss, point.x) <= least * abs(before) + rounding:
            return replace(point, reason="converged")


def _noise(plan: FitPlan, loss: Loss, point: Iterate, phase: PathStep) -> float:
    """The variance of white noise that would hide as much as the present errors do."""
    square, span = loss.noise(point.x)
    span = 1.0 if plan.plentiful else span
    if plan.network.spec.physical:
        return square * span if point.trained and square < inf else 0.0
    unit = loss.total_weight / np.count_nonzero(loss.data.weight)
    if plan.is_linear(phase):
        # A first guess may owe its small error to a spare slow pole, which must meet the full barrier.
        return float(min(square * span, unit * span) if point.trained else unit * _FIRST_LINEAR_NOISE)
    # If it could rise, a penalty that made the errors large would be justified by them.
    return float(min(square * span, point.noise or unit * (span if point.trained else _FIRST_NOISE)))


def _penalised(plan: FitPlan, loss: Loss, point: Iterate, phase: PathStep, noise: float) -> tuple[Any, float]:
    """The objective, and its L2 weight."""
    spec, options = plan.network.spec, plan.options
    states = np.zeros(len(point.x) - spec.n_weights)
    if options.l2 is None:
        strength = _LINEAR_STRENGTH if plan.is_linear(phase) else phase.strength
        l2 = strength * noise * bool(plan.penalised.any())
        weights, center = l2 * plan.penalised / plan.units**2, point.center
    else:
        l2, weights, center = options.l2, np.full(spec.n_weights, options.l2), np.zeros(spec.n_weights)
    on_states = 0.0 if spec.physical else min(phase.strength, 1) * noise
    objective: Any = Penalized(loss, np.append(weights, states + on_states), center=np.append(center, states))
    if options.l1:
        objective = Penalized(objective, l1=np.append(np.full(spec.n_weights, options.l1), states))
    if plan.form is not None and noise > 0:
        # Among few independent samples, the barrier would outweigh the data.
        error = error_of(loss, point.x) if point.trained else 1.0
        weight = min(noise, _BARRIER_SHARE * loss.total_weight * error**2) or noise
        barrier = PoleBarrier(objective, plan.form, weight, max(plan.data.lengths))
        # A model that came unstable from elsewhere goes on as it is.
        objective = barrier if barrier.penalty(point.x) < inf else objective
    return objective, l2
