"""Excitation signals to try a model on, in the network's units."""

import math

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.system import System

# Ranges of inputs to try, for equations that are not defined everywhere. Physical ones skip the first.
_RANGES = ((-1.0, 1.0), (0.1, 1.0), (0.01, 0.1), (1e-5, 1e-4))
_FINITE_STEPS, _STEPS, _LONGEST_LAG = 80, 200, 1000
_HELD = 16  # samples, for each level of the slow noise
_FACTORS, _RUNS = 73, 16


def probe(model: System, steps: int, given: Array | None) -> Array:
    """Those given, over and over, or else a mix of slow and fast noise on which the model starts finite."""
    spec = model.spec
    if given is not None:
        return np.resize(given, (steps, spec.n_inputs))
    random = np.random.default_rng(0)
    levels = random.random((steps // _HELD + 1, spec.n_inputs)).repeat(_HELD, axis=0)[:steps]
    unit = 0.7 * levels + 0.3 * np.random.default_rng(1).random((steps, spec.n_inputs))
    tries = [low + (high - low) * unit for low, high in _RANGES[spec.physical :]]
    prompt = model.without_delays()
    runs = prompt.network.kernels.eager().simulate(model.w, prompt.state, np.array(tries)[:, :_FINITE_STEPS])[
        0
    ]
    return next((u for u, y in zip(tries, runs, strict=True) if np.isfinite(y).all()), tries[0])


def like_training(model: System, given: Array | None) -> tuple[Array, float]:
    """Inputs such as the model will meet, for as long as it takes to respond; and its time constant."""
    u = _sized(model, probe(model, _STEPS, None)) if given is None else _most_exciting(model, _STEPS, given)
    lag = _time_constant(model, u)
    steps = max(_STEPS, round(3 * lag))
    if given is not None:
        return _most_exciting(model, steps, given), lag
    # A slow plant has slow inputs.
    return _sized(model, probe(model, _STEPS, None).repeat(math.ceil(lag / _HELD), axis=0)[:steps]), lag


def _most_exciting(model: System, steps: int, given: Array) -> Array:
    """The stretch in which the inputs vary most. A record often starts at rest."""
    stretches = np.array_split(given, max(len(given) // steps, 1))
    spread = given.std(axis=0)
    best = max(stretches, key=lambda u: float((u.std(axis=0) / np.where(spread > 0, spread, 1)).sum()))
    return probe(model, steps, best)


def typical_state(model: System) -> Array:
    """The middle of the states that `fit` saw. The model's own first state may be far from them."""
    state: Array = np.median(model.prior.states, axis=0) if model.prior else model.state
    return state


def _sized(model: System, u: Array) -> Array:
    """A physical spec has no scaling, so `u` gets the level and spread that give the states `fit` saw."""
    if not (model.spec.physical and model.prior and model.prior.states.any() and model.spec.n_inputs):
        return u
    used = model.prior.states.any(axis=0)
    seen, level, factor = model.prior.states[:, used], u.mean(axis=0), 1.0

    def reached(runs: Array) -> Array:
        return model.network.kernels.eager().simulate(model.w, typical_state(model), runs)[1][:, used]

    with np.errstate(all="ignore"):
        for decades in (9, 0.25):
            factors = factor * np.logspace(-decades, decades, _FACTORS)
            ratios = reached(factors[:, None, None] * np.full(u.shape, level)) ** 2 / (seen**2).mean(axis=0)
            # Where the states hardly tell, the level stays as it is.
            misfit = np.abs(np.log(ratios.max(axis=1))) + 1e-3 * np.abs(np.log(factors))
            factor = factors[np.nanargmin(misfit)] if np.isfinite(misfit).any() else factor
        ends = reached(factor * np.array([np.roll(u, len(u) * n // _RUNS, axis=0) for n in range(_RUNS)]))
        excess = np.nan_to_num(ends.std(axis=0) / seen.std(axis=0), posinf=0).max(initial=1)
    sized: Array = factor * (level + (u - level) / excess)
    return sized


def _time_constant(model: System, u: Array) -> float:
    """From how fast the outputs forget what a change of the weights did to the state.

    Delayed inputs and targets, which no weight reaches, do not count.
    """
    network = model.network.kernels.eager(free_run=False)
    state, y = typical_state(model), np.zeros((len(u), model.spec.n_outputs))
    nudged = model.w * np.random.default_rng(0).uniform(0.999, 1.001, len(model.w))
    moved, still = (network.simulate(w, state, u[:_HELD], y)[1] for w in (nudged, model.w))
    with np.errstate(all="ignore"):
        slopes, _ = network.tangent(model.w, state, u, y, moved - still, None, None)
        early, late = np.square(slopes).reshape(2, -1).sum(axis=1)
        decay = np.log(early / late) / len(u)
    return 1.0 if np.isnan(decay) else float(1 / np.clip(decay, 1 / _LONGEST_LAG, 1))
