"""Takes a model, a state and an input; gives one free-running step and its exact Jacobians.

All is in float64 and in the network's own units. The oracle's dual numbers carry the derivatives.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rnngen.oracle.hyperdual import HyperDual
from rnngen.oracle.interpreter import Interpreter
from rnngen.runtime.arrays import Array
from rnngen.system import System

# Every signal is held once for each direction, so a large state takes its directions in turns.
_DIRECTIONS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Slopes:
    next_state: Array
    y: Array
    A: Array
    B: Array
    C: Array
    D: Array


def next_state(model: System, state: Array, u: Array) -> Array:
    return _step(model, state, u, None)[0].x.ravel()


def slopes_at(model: System, state: Array, u: Array) -> Slopes:
    n, count = len(state), len(state) + len(u)
    jacobian = np.zeros((n + model.network.n_outputs, count))
    for first in range(0, max(count, 1), _DIRECTIONS_AT_ONCE):
        directions = np.eye(min(_DIRECTIONS_AT_ONCE, count - first), count, first)
        following, y = _step(model, state, u, directions if count else None)
        for rows, part in ((slice(n), following), (slice(n, None), y)):
            if part.a is not None:
                jacobian[rows, first : first + len(directions)] = part.a[:, 0, 0].T
    (a, b), (c, d) = (np.hsplit(rows, [n]) for rows in np.vsplit(jacobian, [n]))
    return Slopes(following.x.ravel(), y.x.ravel(), a, b, c, d)


def _step(model: System, state: Array, u: Array, directions: Array | None) -> tuple[HyperDual, HyperDual]:
    def dual(values: Array, columns: slice) -> HyperDual:
        change = None if directions is None else directions[:, None, None, columns]
        return HyperDual(values[None, None, None], change)

    weights = HyperDual(model.w.astype(np.float64)[None, None, None])
    with np.errstate(all="ignore"):
        interpreter = Interpreter(model.spec, weights, dual(state, slice(len(state))))
        missing = np.full((1, model.network.n_outputs), np.nan)
        y = interpreter.advance(dual(u, slice(len(state), None)), missing)
        return interpreter.carried(), y
