"""Estimates a record's initial state from its first measured outputs.

A few samples say little about slow states, and a model's own errors can pass for their effect. So hypotheses
compete by their evidence: the record starts near the saved state, or among the states seen in training, or
far outside them. Derivatives are finite differences: predicting then needs no kernel but the simulation's.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rnngen.model.start_errors import StartErrors
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.spec.model import Spec
from rnngen.system import Disturbance, StatePrior, with_held_input

_MOST_SAMPLES = 2000
# Each direction costs a simulation, so a state wider than this gets fewer samples and starts.
_WIDE = 32
_MOST_FREE_DIRECTIONS, _VISITED = 256, 32
_STARTS, _ITERATIONS, _ROUNDS = 3, 40, 4
# A new record may start outside the cloud of training states: widen it, and give it some thickness.
_WIDENING, _THICKNESS = 2.0, 0.03
_NOISE_WITHOUT_PRIOR = 1e-3
# How far the state may be from a hypothesis's centre, in such clouds, and -2 log of the odds for that.
_NEAR_SAVED, _NEAR_SAVED_WITH_ITS_INPUTS = {0.03: -10.0}, {0.03: -6.0}
_IN_CLOUD = {1.0: 0.0, 10.0: 6.0, 100.0: 8.0, 1e4: 10.0}
_LINE_PIECES = 12
# An outlier this far from the other samples, in their range or else in that of scaled data, is an error code.
_CODE_RANGES, _SCALED_RANGE = 3.0, 4.0


class _Hypothesis(NamedTuple):
    """The flat state is center + basis @ z, for a normal z of one of the `widths`."""

    center: Array
    basis: Array
    widths: dict[float, float]
    starts: Array  # values of z to descend from
    saved: bool = False


class EstimatedStart(NamedTuple):
    state: Array
    y: Array  # the measured outputs, with NaN for error codes


def estimate_state(
    network: Network, w: Array, u: Array, y: Array, default: Array, prior: StatePrior | None
) -> Array:
    return estimate_start(network, w, u, y, default, prior).state


def estimate_start(
    network: Network,
    w: Array,
    u: Array,
    y: Array,
    default: Array,
    prior: StatePrior | None,
    disturbance: Disturbance | None = None,
) -> EstimatedStart:
    """u and y are in the network's units, and equally long. NaN in y is a missing sample."""
    spec = network.spec
    wide = spec.n_undelayed_state > _WIDE
    unmeasured = np.logical_and.accumulate(np.isnan(y[:_MOST_SAMPLES]).all(axis=1)).sum()
    samples = unmeasured + (_MOST_SAMPLES // 10 if wide else _MOST_SAMPLES)
    given, u, y = y, u[:samples].astype(network.dtype), y[:samples]
    if not network.n_state or np.isnan(y).all():
        return EstimatedStart(default, given)
    # With no training behind it, the saved state is only a guess, and the model's errors are unknown.
    trained, prior = prior is not None, prior or _prior_without_training(network, w, u, default)
    rounding = float(np.finfo(network.dtype).eps)
    hypotheses = [
        each for each in _hypotheses(spec, u, default, prior) if trained or each.widths is not _NEAR_SAVED
    ]
    aside, tries = np.zeros(y.shape, bool), 1 if wide else _STARTS

    def errors_of(state: Array) -> Array:
        return np.asarray(network.simulate(w, u, state, y=believed.astype(network.dtype)) - y)

    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            believed = np.where(aside, np.nan, y)
            errors = StartErrors(believed, prior, disturbance, rounding)
            found = (_descents(each, errors_of, errors, rounding**0.5, tries) for each in hypotheses)
            ends = [end for each in found for end in each]
            cost, state = min(ends, key=lambda end: end[0])
            if cost == np.inf:
                return EstimatedStart(default, given)
            before, aside = aside, errors.outliers(np.array([errors_of(end) for _, end in ends]))
            if (aside == before).all():
                break
    return EstimatedStart(state, np.vstack([_without_codes(y, aside), given[samples:]]))


def _without_codes(y: Array, aside: Array) -> Array:
    """A surprise that may be real is kept, since a model that reads its targets should go on from it."""
    others = np.where(aside, np.nan, y)
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = _CODE_RANGES * np.maximum(high - low, _SCALED_RANGE)
    return np.where((y < low - margin) | (y > high + margin), np.nan, y)


def _descents(
    hypothesis: _Hypothesis, errors_of: Callable[[Array], Array], model: StartErrors, step: float, tries: int
) -> Iterator[tuple[float, Array]]:
    """Gauss-Newton from the likeliest starts. Each ends in -2 log of its evidence, and its state."""
    center, basis, widths, starts, saved = hypothesis

    def at(z: Array) -> Array:
        return errors_of(center + basis @ z)

    def first_cost(z: Array) -> float:
        total = np.square(model.whitened(at(z)[..., None])).sum() + z @ z
        return float(total) if total < np.inf else np.inf

    for z in sorted(starts, key=first_cost)[:tries]:
        lowest, missed = np.inf, False
        for _ in range(_ITERATIONS):
            here = at(z)
            slopes = np.zeros((*here.shape, len(z)))
            for i, move in enumerate(np.eye(len(z))):
                slopes[..., i] = (at(z + step * move) - here) / step
            if not np.abs(model.whitened(np.dstack([slopes, here]))).max() < 1e100:
                break
            under = model.explained(here, slopes, z, widths)
            lowest, missed = model.cost(here, z, under), bool(under.transient)
            trials = (z + (under.z - z) * 0.25**halving for halving in range(8))
            costs = ((model.cost(at(trial), trial, under), trial) for trial in trials)
            if (better := next((each for each in costs if each[0] < lowest), None)) is None:
                break
            gain, (lowest, z) = lowest - better[0], better
            if gain < 1e-3 * (1 + lowest - under.occam):
                break
        # Where the model misses what the plant does, it cannot tell a small move from its own errors.
        yield lowest, center if saved and missed else center + basis @ z


def _hypotheses(spec: Spec, u: Array, saved: Array, prior: StatePrior) -> Iterator[_Hypothesis]:
    """The inputs in the dead times are the first one held, unless the samples show otherwise."""
    size = spec.n_undelayed_state
    middle, directions = _directions(prior.states)
    basis = np.pad(directions, ((0, spec.n_state - size), (0, 0)))
    center, held = (with_held_input(spec, state, u[0]) for state in (middle, saved))
    offsets = np.vstack([saved[:size], middle, prior.states]) - middle
    starts = np.linalg.lstsq(directions, offsets.T, rcond=None)[0].T
    yield _Hypothesis(center, basis, _IN_CLOUD, starts)
    if len(prior.states) > 1:
        yield _Hypothesis(held, basis, _NEAR_SAVED, 0 * starts[:1], saved=True)
    if (held != saved).any():
        yield _Hypothesis(saved, basis, _NEAR_SAVED_WITH_ITS_INPUTS, 0 * starts[:1], saved=True)
    if (earlier := _earlier_inputs(spec, u)).any():
        starts = np.pad(starts, ((0, 0), (0, earlier.shape[1])))
        yield _Hypothesis(center, np.hstack([basis, earlier]), _IN_CLOUD, starts)


def _earlier_inputs(spec: Spec, u: Array) -> Array:
    """Directions that move the inputs in the dead times, as far as the samples see them and as u moves."""
    directions, start = [np.zeros((spec.n_state, 0))], spec.n_undelayed_state
    for delay, spread in zip(spec.delays, np.sqrt(np.square(u - u[0]).mean(axis=0)), strict=True):
        if seen := min(delay, len(u)):
            pieces = min(seen, _LINE_PIECES)
            directions.append(np.zeros((spec.n_state, pieces)))
            directions[-1][start + np.arange(seen), np.arange(seen) * pieces // seen] = spread
        start += delay
    return np.hstack(directions)


def _prior_without_training(network: Network, w: Array, u: Array, default: Array) -> StatePrior:
    size, ny, visited = network.spec.n_undelayed_state, network.n_outputs, [default]
    if size > _MOST_FREE_DIRECTIONS:
        # Too many to move one by one: search among the states that this input leads to.
        for part in np.array_split(u, min(len(u), _VISITED)):
            visited.append(network.simulate(w, part, visited[-1], True)[1])
    states = np.array([state[:size] for state in visited if np.isfinite(state).all()], np.float64)
    return StatePrior(states, np.full(ny, _NOISE_WITHOUT_PRIOR), np.zeros(ny))


def _directions(states: Array) -> tuple[Array, Array]:
    """The cloud is center + basis @ z, for a standard normal z."""
    center, size = states.mean(axis=0), states.shape[1]
    cloud = (states - center).T / np.sqrt(len(states))
    spread = states.std(axis=0)
    thickness = np.where(spread > 0, _THICKNESS * spread, 1.0 if len(states) == 1 else 0.0)
    if size > _MOST_FREE_DIRECTIONS:
        return center, _WIDENING * cloud
    return center, _WIDENING * np.linalg.qr(np.vstack([cloud.T, np.diag(thickness)])).R.T
