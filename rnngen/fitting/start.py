"""One start of the search, which leaves a candidate model after each phase that it reaches.

A start is a plain function of picklable arguments, so any executor can run it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf, nan
from time import monotonic, time

import numpy as np

from rnngen.errors import DataError
from rnngen.fitting import affine, splits
from rnngen.fitting.descent import Iterate, TrainingBudget, descend, error_of
from rnngen.fitting.loss import Loss, compile_kernels
from rnngen.fitting.plan import FitPlan
from rnngen.optim.blas import one_thread
from rnngen.optim.objective import matrix_entries
from rnngen.runtime.arrays import Array
from rnngen.runtime.weights import centers, free_weights, per_weight

_HORIZONS = (15, 6, 30, 10)
# The penalty pulls a random weight towards this share of its first value.
_ANCHOR = 0.3
# Of the time and iterations left, for refining each first guess.
_GUESS_SHARE = 0.2
# A gap in the targets is short if it is at most this many times their usual spacing.
_BRIDGED = 4
_GAIN_DAMPING = 1e-8


@dataclass(frozen=True, eq=False)
class Candidate:
    phase: int
    point: Iterate
    trained_error: float
    error: float  # on the held-out samples and the others together
    validation: float  # NaN if none were held out
    held_squares: Array  # for each output: the weighted sum of squared held-out errors, and of their weights


def run_remotely(
    plan: FitPlan, number: int, warm_start: Array | None, iterations: float, end: float
) -> list[Candidate] | None:
    """None if its turn comes after `end`, which is by the wall clock, since machines share no other."""
    compile_kernels(plan.network, [plan.excerpt], plan.method, 1)
    if (seconds := end - time()) <= 0:
        return None
    with one_thread():
        return run_start(plan, number, warm_start, TrainingBudget(iterations, monotonic() + seconds), 1)


def run_start(
    plan: FitPlan, number: int, warm_start: Array | None, budget: TrainingBudget, threads: int
) -> list[Candidate]:
    """`warm_start` is a point to continue from. There is no candidate if no finite start can be found."""
    kept, withheld = splits.fold(plan.excerpt, plan.options.validation or 0.0, number)
    loss = Loss(plan.network, kept, threads)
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
                point = _next_stage(plan, loss, point, index)
            alone = len(plan.phases) == 1 or (index == 0 and not (plan.form and plan.form.writable))
            iterations = plan.phase_iterations * (4 if alone else 1)
            share = min(2 / (len(plan.phases) - index + 1), 1)
            point = descend(plan, loss, held, point, phase, iterations, budget, share)
            candidates.append(_candidate(index, point, loss, held))
            if budget.exhausted or _overfits(candidates):
                break
    return [candidate for candidate in candidates if candidate.error < inf]


def first_states(loss: Loss, w: Array) -> Array:
    """A guess at each record's initial state. Zero may be far off, or even singular, in physical units."""
    spec, data = loss.network.spec, loss.data
    states = np.zeros((len(data.lengths), spec.n_state))
    if not spec.physical:
        return np.append(w, states)
    firsts = np.nan_to_num([y[np.isnan(y).argmin(axis=0), range(y.shape[1])] for y in data.split(data.y)])
    outputs = dict(zip(spec.outputs, np.hsplit(firsts, np.cumsum(list(spec.outputs.values()))), strict=False))
    guesses = []
    for hidden in (0.0, firsts.mean(axis=1, keepdims=True), 1.0):
        parts = [
            np.tile(outputs.get(m.label, hidden + np.zeros((len(firsts), m.size))), m.depth)
            for m in spec.memories
        ]
        guesses.append(np.append(w, np.hstack([states[:, :0], *parts])))
    return min(guesses, key=lambda x: _checked_value(loss, x))


def _checked_value(loss: Loss, x: Array) -> float:
    value, gradient = loss.value_and_grad(x)
    return value if np.isfinite(value) and np.isfinite(gradient @ gradient) else inf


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
        w *= np.exp(guesses * random.normal(0, 0.6, len(w)))
        w = np.clip(w, per_weight(spec, "lower"), per_weight(spec, "upper"))
    for _ in range(8):
        x = first_states(loss, w)
        # adam never takes the gradient of the whole.
        value = loss.value(x) if plan.method == "adam" else _checked_value(loss, x)
        if value < (inf if spec.physical else 1e3 * loss.total_weight):
            break
        w = np.where(moving, (w + center) / 2, w)
    # Pulled all the way to zero, a hidden unit would lose its gradient and never come back.
    center = center + _ANCHOR * (w - center)
    point, phase = Iterate(x, center), plan.phases[0]

    if plan.form is not None and plan.form.writable:
        center[plan.form.free] = 0
        return _linear_point(plan, plan.form, loss, point, number, budget)
    if spec.physical and number % 2:
        # Over a short horizon, a wrong frequency or an unstable guess is still a small error.
        for horizon in (1 / 64, 1 / 16, 1 / 4):
            short = Loss(plan.network, splits.beginnings(loss.data, horizon), loss.threads)
            if np.count_nonzero(short.data.weight) > 5 * len(x):
                with suppress(DataError):
                    trial = descend(
                        plan, short, None, point, phase, plan.phase_iterations, budget, _GUESS_SHARE / 2
                    )
                    point = replace(trial, resume={}) if _checked_value(loss, trial.x) < inf else point
    return point


def _linear_point(
    plan: FitPlan, form: affine.AffineForm, loss: Loss, point: Iterate, number: int, budget: TrainingBudget
) -> Iterate:
    """The better of a subspace estimate and another kind of guess, both refined. Each start has its own."""
    network, w = plan.network, loss.parts(point.x)[0]

    def holding(system: Array) -> Array:
        return first_states(loss, form.write(w, system))

    estimates: list[Array] = []
    with suppress(np.linalg.LinAlgError):
        if systems := _subspace_systems(loss, number):
            estimates.append(holding(systems[0]))
            if plan.method == "lm":
                estimates.append(_with_best_gains(form, loss, holding(systems[1])))
    guesses = sorted(estimates, key=partial(error_of, loss))[:1]
    if number % 3 == 1:
        guesses.append(holding(form.read(w)))
    else:
        slowest = max(loss.data.lengths) ** np.random.default_rng([plan.options.seed, number]).uniform(0.3, 1)
        guesses.append(holding(affine.lag_system(form.n_state, network.n_inputs, network.n_outputs, slowest)))
    tried, iterations = [], 2 * plan.phase_iterations
    for x in guesses:
        with suppress(DataError, np.linalg.LinAlgError):
            guess = replace(point, x=_whitened(form, loss, x))
            tried.append(descend(plan, loss, None, guess, plan.phases[0], iterations, budget, _GUESS_SHARE))
    best = min(tried, key=lambda each: error_of(loss, each.x), default=point)
    return replace(best, x=_whitened(form, loss, best.x), resume={})


def _with_best_gains(form: affine.AffineForm, loss: Loss, x: Array) -> Array:
    """Given A and C, the outputs are linear in the rest of the system and the initial states: one solve."""
    n = loss.network.n_weights
    gains = np.indices(form.origin.shape)[1].ravel() >= form.n_state
    moves = np.zeros((len(x), gains.sum() + len(x) - n))
    moves[form.free, : gains.sum()], moves[n:, gains.sum() :] = form.inverse[:, gains], np.eye(len(x) - n)
    matrix = loss.normal_matrix(x)
    covered = moves[matrix_entries(loss, matrix, len(x))]
    curvature = covered.T @ matrix @ covered
    curvature += np.diag(_GAIN_DAMPING * curvature.diagonal() + 1e-30)
    return np.asarray(x - moves @ np.linalg.solve(curvature, moves.T @ loss.value_and_grad(x)[1]))


def _subspace_systems(loss: Loss, number: int) -> tuple[Array, Array] | None:
    data, n = loss.data, loss.network.n_state
    nu, ny = data.u.shape[1], data.y.shape[1]
    steps = np.arange(len(data.y))
    y = np.full(data.y.shape, nan)
    for column, weight in enumerate(data.weight.T):
        # A short gap is bridged. Across a held-out block, a line would pass for the plant's response.
        if len(known := steps[weight > 0]):
            gaps = np.diff(known, prepend=-1, append=len(steps))
            bridged = steps[
                (weight > 0) | (gaps[np.searchsorted(known, steps)] <= _BRIDGED * np.median(gaps))
            ]
            y[bridged, column] = np.interp(bridged, known, data.y[known, column])
    horizon = min(n + _HORIZONS[number % len(_HORIZONS)], max(len(steps) // (8 * (nu + ny)), n))
    horizon = min(horizon, max(max(data.lengths) // 4, n))
    return affine.subspace_systems(data.split(data.u), data.split(y), n, horizon)


def _whitened(form: affine.AffineForm, loss: Loss, x: Array) -> Array:
    w, firsts = loss.parts(x)
    states = loss.typical_states(x, 128)
    if not form.writable or not np.isfinite(states).all() or len(states) <= form.n_state:
        return x
    system, firsts = affine.whitened(form.read(w), states, firsts)
    moved = np.append(form.write(w, system), firsts)
    before = loss.value(x)
    return moved if loss.value(moved) <= 1.01 * before + 1e-9 else x


def _next_stage(plan: FitPlan, loss: Loss, point: Iterate, index: int) -> Iterate:
    """What the earlier stages found becomes the centre of their weights' penalty."""
    spec = plan.network.spec
    x = _whitened(plan.form, loss, point.x) if plan.form is not None and index == 1 else point.x
    done = per_weight(spec, "stage") < plan.phases[index].stage
    return replace(point, x=x, center=np.where(done, x[: spec.n_weights], point.center), noise=0.0, resume={})


def _candidate(phase: int, point: Iterate, loss: Loss, held: Loss | None) -> Candidate:
    error = error_of(loss, point.x)
    if held is None:
        return Candidate(phase, point, error, error, nan, np.zeros((2, loss.data.y.shape[1])))
    validation, weight = error_of(held, point.x), held.data.weight
    both = np.average(
        [error * abs(error), validation * abs(validation)], weights=[loss.total_weight, held.total_weight]
    )
    squares = np.array([(weight * held.errors(point.x) ** 2).sum(axis=0), weight.sum(axis=0)])
    return Candidate(phase, point, error, float(np.sign(both) * np.sqrt(abs(both))), validation, squares)


def _overfits(candidates: list[Candidate]) -> bool:
    errors = [candidate.validation for candidate in candidates]
    return len(errors) > 3 and min(errors[-2:]) > 1.5 * abs(min(errors))
