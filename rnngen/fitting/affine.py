"""Lets linear theory serve any spec whose first stage is a free linear system, whatever it calls its parts.

A system is the matrix M of [next state; output] = M [state; input; 1]. Probing the network's step tells
whether each entry of M is a weight of its own, and which.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights, per_weight, stages
from rnngen.spec.targets import outputs_read_targets

_MOST_ENTRIES = 10_000
_TOLERANCE = 1e-4
# A first state is fitted to this many samples.
_HEAD = 1000


@dataclass(frozen=True, eq=False)
class AffineForm:
    """M is `origin + slopes * w[weights]`, entry by entry.

    A predictor keeps past targets in its state, which no weight can move: its M can only be read.
    """

    n_state: int
    weights: Array
    origin: Array
    slopes: Array
    writable: bool

    def read(self, w: Array) -> Array:
        return np.asarray(self.origin + self.slopes * w[self.weights])

    def write(self, w: Array, system: Array) -> Array:
        written = w.copy()
        written[self.weights] = (system - self.origin) / self.slopes
        return written

    def pulled_back(self, by_entry: Array, size: int) -> Array:
        """A gradient by the entries of M, as one by `size` weights."""
        return np.bincount(self.weights.ravel(), (by_entry * self.slopes).ravel(), size)


def affine_form(network: Network) -> AffineForm | None:
    """Of the first stage, with the later ones at their initial values."""
    spec, n, width = network.spec, network.n_state, network.n_state + network.n_inputs
    free = np.flatnonzero(free_weights(spec) & (per_weight(spec, "stage") == stages(spec)[0]))
    entries, fed = (n + network.n_outputs) * (width + 1), outputs_read_targets(spec)
    bounded = np.isfinite([per_weight(spec, side)[free] for side in ("lower", "upper")]).any()
    if spec.physical or bounded or not n or not len(free) <= entries <= _MOST_ENTRIES:
        return None
    if not len(free) or (len(free) < entries and not fed):
        return None
    w, random = network.init(0).astype(float), np.random.default_rng(0)
    no_targets = np.zeros((1, network.n_outputs)) if fed else None

    def step(values: Array | float, point: Array) -> Array:
        w[free] = values
        output, state = network.simulate(w, point[None, n:], point[:n], True, y=no_targets)
        return np.concatenate([state, output[0]], dtype=np.float64)

    def system(values: Array | float) -> Array:
        constant = step(values, np.zeros(width))
        return np.column_stack([*(step(values, point) - constant for point in np.eye(width)), constant])

    with np.errstate(all="ignore"):
        origin = system(0.0)
        slopes = system(1.0) - origin
        slopes[np.abs(slopes) < _TOLERANCE] = 0
        # With each weight at its own number, an entry shows whose it is.
        numbers = (
            np.nan_to_num((system(np.arange(len(free))) - origin) / slopes).round().clip(0, len(free) - 1)
        )
        writable = not fed and bool(slopes.all()) and len(np.unique(numbers)) == entries
        form = AffineForm(n, free[numbers.astype(int)], origin, slopes, writable)
        point = random.normal(0, 3, width)
        stepped = step(random.normal(size=len(free)), point)
        agrees = np.allclose(stepped, form.read(w) @ np.append(point, 1), _TOLERANCE, _TOLERANCE * width)
    return form if agrees and (writable or fed) else None


class LinearStart(NamedTuple):
    system: Array
    rates: Array  # the size of each state's steps


def whitened(system: Array, states: Array) -> LinearStart:
    """In coordinates where `states` have zero mean and unit covariance, and slow ones stand apart."""
    system, states = standardised_states(system, states)
    n, mean = states.shape[1], states.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T, bias=True)))
    basis = axes * np.sqrt(np.maximum(variances, 1e-6))
    steps = np.linalg.solve(basis, np.diff(states, axis=0).T)
    # The jump from one record to the next is no step.
    steps = steps[:, np.argsort(np.abs(steps).max(axis=0))[: max(len(states) - 9, len(states) // 2)]]
    squares, turn = np.linalg.eigh(steps @ steps.T / max(steps.shape[1], 1))
    basis, result = basis @ turn, system.copy()
    result[:, -1] += system[:, :n] @ mean
    result[:n, -1] -= mean
    result[:, :n] = result[:, :n] @ basis
    result[:n] = np.linalg.solve(basis, result[:n])
    return LinearStart(result, np.clip(np.sqrt(np.abs(squares)), 1 / len(states), 1))


def standardised_states(system: Array, states: Array) -> tuple[Array, Array]:
    """The system and its states, with each state scaled to unit variance, so that modes stay apart."""
    n, units = states.shape[1], np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1.0)
    result = system.copy()
    result[:, :n] *= units
    result[:n] /= units[:, None]
    return result, states / units


def one_sample_later(system: Array, n: int) -> Array:
    """The same plant for an input that is delayed by one more sample. It must have no feedthrough."""
    result = system.copy()
    result[n:] = system[n:, :n] @ system[:n]
    result[n:, -1] += system[n:, -1]
    return result


def first_state(system: Array, n: int, errors: Array) -> Array:
    """The likeliest correction to a whitened system's initial state, given its errors; NaN is missing."""
    seen, power = system[None, n:, :n], system[:n, :n]
    while len(seen) < min(len(errors), _HEAD):
        seen, power = np.concatenate([seen, seen @ power]), power @ power
    known = np.isfinite(errors := errors[: len(seen)])
    rows = seen[: len(errors)][known]
    noise = np.mean((errors[known] - rows @ regress(rows, errors[known])) ** 2) if known.any() else 1.0
    return np.asarray(-np.linalg.solve(rows.T @ rows + (noise + 1e-12) * np.eye(n), rows.T @ errors[known]))


def regress(regressors: Array, responses: Array) -> Array:
    gram = regressors.T @ regressors
    gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-30
    return np.asarray(np.linalg.solve(gram, regressors.T @ responses))
