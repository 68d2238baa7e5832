"""One start of the search, which leaves a candidate model after each phase that it reaches.

A start is a plain function of picklable arguments, so any executor can run it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf, nan
from time import monotonic, time

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting import affine, splits
from rnngen.fitting.descent import Iterate, TrainingBudget, at_chance, descend, error_of, in_rounds
from rnngen.fitting.loss import Loss
from rnngen.fitting.plan import FitPlan, PathStep
from rnngen.fitting.states import checked_value, first_states, free_run_errors, with_linear_states
from rnngen.optim.blas import one_thread
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import centers, free_weights, per_weight

# The penalty pulls a random weight towards this share of its first value.
_ANCHOR = 0.3
# Of the time and iterations left, for refining each first guess.
_GUESS_SHARE = 0.1
# The first phase is run up to this often while it is at chance, since lower rates would never leave it.
_PERSISTENCE = 4


@dataclass(frozen=True, eq=False)
class Candidate:
    phase: int
    point: Iterate
    trained_error: float
    error: float  # on the held-out samples and the others together
    validation: float  # NaN if none were held out
    held_squares: Array  # for each output: the weighted sum of squared held-out errors, and of their weights
    independent: float = 1.0  # how many of its training errors count as that


def run_remotely(
    plan: FitPlan, number: int, warm_start: Array | None, iterations: float, end: float
) -> list[Candidate] | None:
    """None if its turn comes after `end`, which is by the wall clock, since machines share no other."""
    plan.compile(1)
    if (seconds := end - time()) <= 0:
        return None
    with one_thread():
        return run_start(plan, number, warm_start, TrainingBudget(iterations, monotonic() + seconds), 1)


def run_start(
    plan: FitPlan, number: int, warm_start: Array | None, budget: TrainingBudget, threads: int
) -> list[Candidate]:
    """`warm_start` is a point to continue from. There is no candidate if no finite start can be found."""
    # Starts in a race share a fold, and so their pieces, so that their errors compare.
    kept, withheld = splits.fold(plan.data, plan.options.validation or 0.0, 0 if plan.plentiful else number)
    loss = plan.loss(kept, threads)
    held = loss.reweighted(withheld.weight) if withheld else None
    random = np.random.default_rng([plan.options.seed, number])
    candidates: list[Candidate] = []
    # minimize raises DataError at a point where the loss or its gradient is not finite.
    with np.errstate(all="ignore"), suppress(DataError):
        point = (
            _first_point(plan, loss, number, random, budget)
            if warm_start is None
            else Iterate(warm_start, loss.parts(warm_start)[0], trained=True)
        )
        for index, phase in enumerate(plan.phases):
            if index and phase.stage > plan.phases[index - 1].stage:
                point = _next_stage(plan, point, index)
            share = min(2 / (len(plan.phases) - index + 1), 1)
            point = _trained(plan, loss, held, point, index, budget, share)
            raced = bool(phase.pieces) and phase.stage == plan.phases[-1].stage
            candidates.append(_candidate(index, point, loss, held, raced))
            if budget.exhausted or _overfits(candidates):
                break
    return [candidate for candidate in candidates if candidate.error < inf]


def _trained(
    plan: FitPlan,
    loss: Loss,
    held: Loss | None,
    point: Iterate,
    index: int,
    budget: TrainingBudget,
    share: float,
) -> Iterate:
    """Through one phase of the plan."""
    phase, on_innovations = plan.phases[index], plan.network is not plan.plant
    surveyed = not index and plan.system is not None and phase.stage < plan.phases[-1].stage
    if surveyed and on_innovations:
        # The survey's plant stands, but its states must suit the innovations.
        return descend(plan, loss, held, point, replace(phase, stage=-1, iterations=3), budget, share)
    if surveyed and plan.plentiful:
        return point
    if phase.pieces:
        return on_pieces(plan, loss, point, phase, partial(in_rounds, plan, phase, budget, share))
    # From random weights, the first phase has the furthest to go.
    if not (index or plan.system is not None or plan.plentiful):
        phase = replace(phase, iterations=4 * phase.iterations)
    for _ in range(1 if index else _PERSISTENCE):
        point = descend(plan, loss, held, point, phase, budget, share)
        if not at_chance(plan, phase, error_of(loss, point.x)):
            break
    return point


def on_pieces(
    plan: FitPlan, loss: Loss, point: Iterate, phase: PathStep, train: Callable[[Loss, Iterate], Iterate]
) -> Iterate:
    """Trains on the phase's pieces of the loss's data, each from a state of its own."""
    assert phase.pieces
    part, x = loss.pieces(point.x, cuts := splits.spread(loss.data, *phase.pieces))
    trained = train(part, replace(point, x=x))
    w, states = part.parts(trained.x)
    x, found = (
        np.append(w, loss.parts(point.x)[1]),
        dict(zip((cut.start for cut in cuts), states, strict=True)),
    )
    firsts = [record.start for record in loss.data.records]
    if plan.form and plan.form.writable and not found.keys() >= set(firsts):
        x = with_linear_states(loss, plan.form, x)
    return replace(
        trained, x=np.append(w, [found.get(*each) for each in zip(firsts, loss.parts(x)[1], strict=True)])
    )


def _first_point(
    plan: FitPlan, loss: Loss, number: int, random: np.random.Generator, budget: TrainingBudget
) -> Iterate:
    spec = plan.network.spec
    center = centers(spec)
    w = plan.network.init(random if number else plan.options.seed).astype(np.float64)
    moving = free_weights(spec)
    if spec.physical and number:
        guesses = (
            moving & (per_weight(spec, "spread") == 0) & (per_weight(spec, "stage") <= plan.phases[0].stage)
        )
        guesses[plan.plant.n_weights :] = False
        w *= np.exp(guesses * random.normal(0, 0.6, len(w)))
        w = np.clip(w, per_weight(spec, "lower"), per_weight(spec, "upper"))
    for _ in range(8):
        x = first_states(loss, w)
        # Neither adam nor a race takes the gradient of the whole.
        value = loss.value(x) if plan.methods == ["adam"] or plan.plentiful else checked_value(loss, x)
        if value < (inf if spec.physical else 1e3 * loss.total_weight):
            break
        w = np.where(moving, (w + center) / 2, w)
    # Pulled all the way to zero, a hidden unit would lose its gradient and never come back.
    center = center + _ANCHOR * (w - center)
    point, phase = Iterate(x, center), plan.phases[0]

    if plan.form is not None and plan.system is not None:
        return _linear_point(plan, plan.form, plan.system, loss, point)
    if spec.physical and number % 2 and not plan.plentiful:
        # Over a short horizon, a wrong frequency or an unstable guess is still a small error.
        for horizon in (1 / 64, 1 / 16, 1 / 4):
            short = Loss(plan.network, splits.beginnings(loss.data, horizon), loss.threads)
            if np.count_nonzero(short.data.weight) > 5 * len(x):
                with suppress(DataError):
                    trial = descend(plan, short, None, point, phase, budget, _GUESS_SHARE)
                    point = replace(trial, resume={}) if checked_value(loss, trial.x) < inf else point
    return point


def _linear_point(
    plan: FitPlan, form: affine.AffineForm, system: Array, loss: Loss, point: Iterate
) -> Iterate:
    """The survey's plant, from the states that suit each record. The penalty pulls back to it."""
    w, states = loss.parts(point.x)
    w = form.write(w, system) * (1 if plan.zeros is None else ~plan.zeros)
    return Iterate(with_linear_states(loss, form, np.append(w, states)), w, trained=True)


def _next_stage(plan: FitPlan, point: Iterate, index: int) -> Iterate:
    """What the earlier stages found becomes the centre of their weights' penalty."""
    spec = plan.network.spec
    done = per_weight(spec, "stage") < plan.phases[index].stage
    return replace(
        point, center=np.where(done, point.x[: spec.n_weights], point.center), noise=0.0, resume={}
    )


def _candidate(phase: int, point: Iterate, loss: Loss, held: Loss | None, raced: bool) -> Candidate:
    # After pieces, the whole's error is mostly that of untrained initial states and of rare extremes.
    error = point.history[-1][0] if raced and point.history else error_of(loss, point.x)
    if held is None:
        return Candidate(phase, point, error, error, nan, np.zeros((2, loss.data.y.shape[1])))
    validation, weight = error_of(held, point.x), held.data.weight
    both = np.average(
        [error * abs(error), validation * abs(validation)], weights=[loss.total_weight, held.total_weight]
    )
    squares = np.array([(weight * free_run_errors(held, point.x, 1) ** 2).sum(axis=0), weight.sum(axis=0)])
    both = error if raced else float(np.sign(both) * np.sqrt(abs(both)))
    independent = np.count_nonzero(loss.data.weight) / loss.noise(point.x)[1]
    return Candidate(phase, point, error, both, validation, squares, independent)


def _overfits(candidates: list[Candidate]) -> bool:
    errors = [candidate.validation for candidate in candidates]
    return len(errors) > 3 and min(errors[-2:]) > 1.5 * abs(min(errors))
