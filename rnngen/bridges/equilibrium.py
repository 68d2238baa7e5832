"""Finds the state that a model keeps under a steady input, by a damped Newton method."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from rnngen.bridges.slopes import Slopes, next_state, slopes_at
from rnngen.errors import DataError
from rnngen.runtime.arrays import Array
from rnngen.system import System

_SETTLING_STEPS, _SETTLING_ROUNDS = 500, 40
_ITERATIONS, _HALVINGS, _TRAINING_STARTS = 60, 20, 4
# Some hundreds of rounding errors, relative to a step's terms, and a floor for a state at zero.
_TOLERANCE, _FLOOR = 1e-13, 1e-14
# A pole this near to 1 is an integrator: inverting its rounding error would invent a distant equilibrium.
_INTEGRATOR = 1e-11


def find_equilibrium(model: System, u: Array, guess: Array | None) -> Array:
    """The one that Newton's method finds from `guess`, or else the one that the model settles to."""
    unstable = None
    with np.errstate(all="ignore"):
        for start in _starts(model, u) if guess is None else [guess]:
            if found := _newton(model, start, u):
                state, here = found
                if guess is not None or np.abs(linalg.eigvals(here.A)).max() <= 1 + 1e-6:
                    return state
                unstable = state if unstable is None else unstable
    if unstable is not None:
        return unstable
    at = f" at u = {model.input_scaling.to_physical(u).round(12).tolist()}" if len(u) else ""
    raise DataError(
        f"found no equilibrium{at}{'' if guess is None else ' from this guess'}: the state keeps moving, "
        "as it does where the model integrates its input. Give another steady input, a state to search "
        "from as guess=, or the state to linearize at as state="
    )


def _starts(model: System, u: Array) -> Iterator[Array]:
    yield _settled(model, u)
    yield model.state.astype(np.float64)
    if model.prior:
        yield from model.prior.states[:: max(len(model.prior.states) // _TRAINING_STARTS, 1)]
    # Physical equations are often singular at zero.
    yield np.ones(len(model.state))


def _settled(model: System, u: Array) -> Array:
    state, steady = model.state, np.tile(u, (_SETTLING_STEPS, 1))
    for _ in range(_SETTLING_ROUNDS):
        before, (_, state) = state, model.network.simulate(model.w, steady, state, True)
        if not (np.abs(state - before) > 1e-6 * np.abs(state) + _FLOOR).any():
            break
    return state.astype(np.float64)


def _newton(model: System, state: Array, u: Array) -> tuple[Array, Slopes] | None:
    was_near = False
    for _ in range(_ITERATIONS):
        here = slopes_at(model, state, u)
        drift = np.abs(here.next_state - state)
        if not (np.isfinite(drift).all() and np.isfinite(here.A).all()):
            break
        rounding = _TOLERANCE * (np.abs(state) + np.abs(here.A) @ np.abs(state))
        # Under the floor, one more step serves a state whose units are tiny.
        near = bool((drift <= rounding + _FLOOR).all())
        done = (drift <= rounding).all() or (near and was_near)
        if done or (better := _improved(model, state, u, here)) is None:
            return (state, here) if near else None
        state, was_near = better, near
    return None


def _improved(model: System, state: Array, u: Array, here: Slopes) -> Array | None:
    """A damped Newton step. Balancing keeps the states' units from deciding what counts as singular."""
    balanced, (units, _) = linalg.matrix_balance(np.eye(len(state)) - here.A, permute=False, separate=True)
    inverse = linalg.pinv(balanced, atol=_INTEGRATOR) / units
    move = inverse @ (here.next_state - state)
    for halving in range(_HALVINGS):
        trial = state + 0.5**halving * units * move
        if np.linalg.norm(inverse @ (next_state(model, trial, u) - trial)) < np.linalg.norm(move):
            return np.asarray(trial)
    return None
