"""Guesses each record's initial state, and sums up the states and errors that training saw."""

from math import inf

import numpy as np

from rnngen.fitting import affine
from rnngen.fitting.descent import error_of
from rnngen.fitting.innovations import noise_outputs, plant_outputs, unaided
from rnngen.fitting.loss import Loss
from rnngen.fitting.uncertainty import residual_statistics
from rnngen.model.initial_state import estimate_state
from rnngen.runtime.arrays import Array
from rnngen.system import StatePrior

_PRIOR_STATES = 48
_LAGS, _MOST_LAGGED = (4, 16, 64), 100_000
_MOST_ESTIMATED_STATES, _HEAD = 16, 100


def free_run_errors(loss: Loss, x: Array, threads: int) -> Array:
    """With no help from a noise model."""
    data = unaided(loss.network.spec, loss.data)
    return (loss if data is loss.data else Loss(loss.network, data, threads)).errors(x)


def with_linear_states(loss: Loss, form: affine.AffineForm, x: Array) -> Array:
    """x with its initial states corrected as the linear part would have them, if that lowers the error."""
    (w, states), n, data = loss.parts(x.copy()), form.n_state, loss.data
    errors = free_run_errors(loss, x, loss.threads)
    if not np.isfinite(errors).all():
        return x
    parts = data.split(np.where(data.weight > 0, errors, np.nan))
    states[:, :n] += [affine.first_state(form.read(w), n, part) for part in parts]
    return min((x, np.append(w, states)), key=lambda each: error_of(loss, each))


def first_states(loss: Loss, w: Array) -> Array:
    """A guess at each record's initial state. Zero may be far off, or even singular, in physical units."""
    spec, data = loss.network.spec, loss.data
    states = np.zeros((len(data.lengths), spec.n_state))
    if not spec.physical:
        return np.append(w, states)
    firsts = np.nan_to_num([y[np.isnan(y).argmin(axis=0), range(y.shape[1])] for y in data.split(data.y)])
    widths = plant_outputs(spec)
    outputs = dict(zip(widths, np.hsplit(firsts, np.cumsum(list(widths.values()))), strict=False))
    guesses = []
    for hidden in (0.0, firsts.mean(axis=1, keepdims=True), 1.0):
        parts = [
            np.tile(outputs.get(m.label, hidden + np.zeros((len(firsts), m.size))), m.depth)
            for m in spec.memories
        ]
        guess = np.hstack([states[:, :0], *parts])
        guess[:, spec.n_state - noise_outputs(spec) :] = 0
        guesses.append(np.append(w, guess))
    return min(guesses, key=lambda x: checked_value(loss, x))


def checked_value(loss: Loss, x: Array) -> float:
    value, gradient = loss.value_and_grad(x)
    return value if np.isfinite(value) and np.isfinite(gradient @ gradient) else inf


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
