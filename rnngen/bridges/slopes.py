"""One free-running step of a model and its exact Jacobians, in float64 and in the network's own units."""

from dataclasses import dataclass

import numpy as np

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
    return model.network.kernels.eager().simulate(model.w, state, u[None])[1]


def slopes_at(model: System, state: Array, u: Array) -> Slopes:
    network, n, count = model.network.kernels.eager(), len(state), len(state) + len(u)
    jacobian = np.zeros((n + model.spec.n_outputs, count))
    for first in range(0, count, _DIRECTIONS_AT_ONCE):
        unit = np.eye(min(_DIRECTIONS_AT_ONCE, count - first), count, first)
        dy, d_next = network.tangent(model.w, state, u[None], None, unit[:, :n], None, unit[:, None, n:])
        jacobian[:, first : first + len(unit)] = np.hstack([d_next, dy[:, 0]]).T
    (a, b), (c, d) = (np.hsplit(rows, [n]) for rows in np.vsplit(jacobian, [n]))
    y, following = network.simulate(model.w, state, u[None])
    return Slopes(following, y[0], a, b, c, d)
