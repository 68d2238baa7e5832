"""Estimates a record's initial state from its first measured outputs, by maximum a posteriori.

A few samples say little about slow or hidden states, so the estimate leans on the states seen in training.
Derivatives are finite differences: predicting then needs no kernel but the simulation's.
"""

from typing import NamedTuple

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.system import StatePrior

_MOST_SAMPLES = 2000
# Each direction costs a simulation, so a state wider than this gets fewer samples and starts.
_WIDE = 32
_MOST_FREE_DIRECTIONS, _VISITED = 256, 32
_STARTS, _ITERATIONS = 3, 40
# A new record may start outside the cloud of training states: widen it, and give it some thickness.
_WIDENING, _THICKNESS = 2.0, 0.03
_NOISE_WITHOUT_PRIOR = 1e-3


class _Estimate(NamedTuple):
    cost: float
    z: Array
    log_determinant: float  # the log determinant of the cost's curvature: what a free state gains by chance


def estimate_state(
    network: Network, w: Array, u: Array, y: Array, default: Array, prior: StatePrior | None
) -> Array:
    """u and y are in the network's units, and equally long. NaN in y is a missing sample."""
    size = network.spec.n_undelayed_state
    whole, (default, lines) = default, np.split(default, [size])
    wide = size > _WIDE
    samples = _MOST_SAMPLES // 10 if wide else _MOST_SAMPLES
    u, y = u[:samples].astype(network.dtype), y[:samples]
    if not size or np.isnan(y).all():
        return whole
    if prior is None:
        states = default[None]
        if size > _MOST_FREE_DIRECTIONS:
            # Too many to move one by one: search among the states that this input leads to.
            visited = [whole]
            for part in np.array_split(u, min(len(u), _VISITED)):
                visited.append(network.simulate(w, part, visited[-1], True)[1])
            states = np.array([state[:size] for state in visited if np.isfinite(state).all()], np.float64)
        prior = StatePrior(states, np.full(y.shape[1], _NOISE_WITHOUT_PRIOR), np.zeros(y.shape[1]))
    rounding = float(np.finfo(network.dtype).eps)
    center, basis = _directions(prior.states)
    now, before, carried, spread = _whitening(y, prior, rounding)
    targets = y.astype(network.dtype)

    def misfit(z: Array) -> Array:
        errors = (network.simulate(w, u, np.append(center + basis @ z, lines), y=targets) - y).ravel()
        return np.asarray((errors[now] - carried * errors[before]) / spread)

    def cost(z: Array, expected: Array | float = 0.0) -> float:
        total = float(np.square(misfit(z)).sum() + np.square(z - expected).sum())
        return total if total < np.inf else np.inf

    def slopes_at(z: Array) -> tuple[Array, Array]:
        """The misfit, and its derivatives above those of the prior's term."""
        here, step, unit = misfit(z), rounding**0.5, np.eye(len(z))
        return here, np.vstack(
            [np.column_stack([(misfit(z + step * move) - here) / step for move in unit]), unit]
        )

    def descend(z: Array, expected: Array | float = 0.0) -> _Estimate:
        lowest = cost(z, expected)
        for _ in range(_ITERATIONS):
            here, slopes = slopes_at(z)
            if not np.isfinite(slopes).all():
                return _Estimate(lowest, z, 0.0)
            move, _, _, singular_values = np.linalg.lstsq(slopes, -np.append(here, z - expected), rcond=None)
            trials = (z + move * 0.25**halving for halving in range(8))
            better = next(
                ((value, trial) for trial in trials if (value := cost(trial, expected)) < lowest), None
            )
            if better is None:
                break
            gain, (lowest, z) = lowest - better[0], better
            if gain < 1e-3 * (1 + lowest):
                break
        return _Estimate(lowest, z, 2 * float(np.log(singular_values).sum()))

    with np.errstate(all="ignore"):
        offsets = np.vstack([default, center, prior.states]) - center
        known = np.linalg.lstsq(basis, offsets.T, rcond=None)[0].T
        starts = sorted(known, key=cost)[: 1 if wide else _STARTS]
        best = min(map(descend, starts), key=lambda each: each.cost)
        # Experiments often start alike. If the samples make that the likelier story, what they do not show
        # is taken from the default state, not from the middle of the cloud.
        if len(prior.states) > 1 and cost(known[0], known[0]) < best.cost + best.log_determinant:
            best = descend(known[0], known[0])
    return np.append(center + basis @ best.z, lines) if np.isfinite(best.cost) else whole


def _directions(states: Array) -> tuple[Array, Array]:
    """The prior is center + basis @ z, for a standard normal z."""
    center, size = states.mean(axis=0), states.shape[1]
    cloud = (states - center).T / np.sqrt(len(states))
    spread = states.std(axis=0)
    thickness = np.where(spread > 0, _THICKNESS * spread, 1.0 if len(states) == 1 else 0.0)
    if size > _MOST_FREE_DIRECTIONS:
        return center, _WIDENING * cloud
    return center, _WIDENING * np.linalg.qr(np.vstack([cloud.T, np.diag(thickness)])).R.T


def _whitening(y: Array, prior: StatePrior, rounding: float) -> tuple[Array, ...]:
    """Model errors drift, so each is judged by what is new since the last one of its output.

    Returns the flat positions of each sample and of the one before, the share carried over, and its error.
    """
    column, row = np.nonzero(~np.isnan(y).T)
    now = row * y.shape[1] + column
    follows = np.diff(column, prepend=-1) == 0
    correlation = np.clip(prior.correlation, 0, 1 - 1e-9)[column]
    carried = np.where(follows, correlation ** np.abs(np.diff(row, prepend=0)), 0.0)
    least = 100 * rounding * (np.nanmax(np.abs(y)) or 1.0)
    return now, np.roll(now, 1), carried, np.maximum(prior.noise[column] * np.sqrt(1 - carried**2), least)
