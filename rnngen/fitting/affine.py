"""Lets linear theory serve any spec whose first stage is a free linear system, whatever it calls its parts.

A system is the matrix M of [next state; output] = M [state; input; 1]. Probing the network's step tells
whether its weights can express every such M, and which weights express a given one.
"""

from dataclasses import dataclass

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.spec.targets import outputs_read_targets

_MOST_ENTRIES = 1000
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class AffineForm:
    """M's entries are `origin + slopes @ w[free]`.

    A predictor keeps past targets in its state, which no weight can move: its M can only be read.
    """

    n_state: int
    free: Array
    origin: Array
    slopes: Array
    inverse: Array
    writable: bool = True

    def read(self, w: Array) -> Array:
        return np.asarray(self.origin + (self.slopes @ w[self.free]).reshape(self.origin.shape))

    def write(self, w: Array, system: Array) -> Array:
        written = w.copy()
        written[self.free] = self.inverse @ (system - self.origin).ravel()
        return written


def affine_form(network: Network, w: Array, free: Array) -> AffineForm | None:
    """`free` holds the positions of the weights that may change; the others keep their values in w."""
    n, width = network.n_state, network.n_state + network.n_inputs
    entries = (n + network.n_outputs) * (width + 1)
    fed = outputs_read_targets(network.spec)
    if not n or not len(free) or max(entries, len(free)) > _MOST_ENTRIES or (len(free) < entries and not fed):
        return None

    def step(values: Array, point: Array) -> Array:
        weights = w.copy()
        weights[free] = values
        output, state = network.simulate(weights, point[None, n:], point[:n], True, y=no_targets)
        return np.concatenate([state, output[0]], dtype=np.float64)

    def system(values: Array) -> Array:
        constant = step(values, np.zeros(width))
        return np.column_stack([*(step(values, point) - constant for point in np.eye(width)), constant])

    def explains(matrix: Array, values: Array) -> bool:
        point = random.normal(0, 3, width)
        return np.allclose(step(values, point), matrix @ np.append(point, 1), _TOLERANCE, _TOLERANCE)

    random, no_targets = np.random.default_rng(0), np.zeros((1, network.n_outputs)) if fed else None
    values = random.normal(size=len(free))
    with np.errstate(all="ignore"):
        if not explains(system(values), values):
            return None
        origin = system(np.zeros(len(free)))
        slopes = np.column_stack([(system(unit) - origin).ravel() for unit in np.eye(len(free))])
    if not np.isfinite(slopes).all():
        return None
    form = AffineForm(n, free, origin, slopes, np.linalg.pinv(slopes), writable=not fed)
    if fed:
        return form if explains(origin + (slopes @ values).reshape(origin.shape), values) else None
    wanted = random.normal(size=origin.shape)
    return form if explains(wanted, form.write(w, wanted)[free]) else None


def whitened(system: Array, states: Array, first: Array) -> tuple[Array, Array]:
    """The system and its initial states, in coordinates where `states` have zero mean and unit covariance."""
    n, mean = states.shape[1], states.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T, bias=True)))
    spreads = np.sqrt(np.maximum(variances, 1e-12 * variances.max())) if variances.max() > 0 else np.ones(n)
    result = system.copy()
    result[:, -1] += system[:, :n] @ mean
    result[:n, -1] -= mean
    result[:, :n] = result[:, :n] @ (axes * spreads)
    result[:n] = (axes / spreads).T @ result[:n]
    return result, (first - mean) @ (axes / spreads)


def stabilised(transition: Array, radius: float) -> Array:
    """With the poles beyond `radius` drawn back to it."""
    poles, modes = np.linalg.eig(transition)
    sizes = np.abs(poles)
    if sizes.max() <= radius:
        return transition
    drawn = poles * np.minimum(1, radius / np.maximum(sizes, 1e-300))
    return np.asarray(((modes * drawn) @ np.linalg.pinv(modes)).real)


def subspace_systems(u: list[Array], y: list[Array], n: int, horizon: int) -> tuple[Array, Array] | None:
    """Two systems whose state is the part of the past that best predicts the future. None if data is short.

    The first is regressed on that state, which a short horizon biases. The second has only A and C, from
    the way that the predicted future shifts by one sample (as in PO-MOESP).
    """
    nu, ny = u[0].shape[1], y[0].shape[1]
    span = 2 * horizon + 1
    stride = 1 + sum(map(len, y)) // 3000
    cuts = [
        np.lib.stride_tricks.sliding_window_view(np.hstack(pair), span, axis=0)[::stride].transpose(0, 2, 1)
        for pair in zip(u, y, strict=True)
        if len(pair[0]) >= span
    ]
    cuts = [cut[~np.isnan(cut).any(axis=(1, 2))] for cut in cuts]
    count = sum(map(len, cuts))
    if count < 2 * horizon * (2 * nu + ny) or horizon * min(ny, nu + ny) < n or horizon * (nu + ny) > 400:
        return None
    windows = np.concatenate(cuts)
    past, next_past = (windows[:, shift : shift + horizon].reshape(count, -1) for shift in (0, 1))
    future = windows[:, horizon:-1]
    given = np.column_stack([future[..., :nu].reshape(count, -1), np.ones(count)])
    both = np.hstack([past, future[..., nu:].reshape(count, -1)])
    innovations, unexplained = np.hsplit(both - given @ regress(given, both), [past.shape[1]])
    gain = regress(innovations, unexplained)
    futures = np.linalg.svd(innovations @ gain, full_matrices=False)[2][:n].T
    to_state = gain @ futures
    to_state /= np.maximum((past @ to_state).std(axis=0), 1e-12)
    now = np.column_stack([past @ to_state, future[:, 0, :nu], np.ones(count)])
    system = regress(now, np.hstack([next_past @ to_state, future[:, 0, nu:]])).T
    shifted = np.zeros(system.shape)
    shifted[:n, :n], shifted[n:, :n] = regress(futures[:-ny], futures[ny:]), futures[:ny]
    for each in (system, shifted):
        each[:n, :n] = stabilised(each[:n, :n], 1 - 0.1 / max(map(len, y)))
    return system, shifted


def lag_system(n: int, nu: int, ny: int, slowest: float) -> Array:
    """First-order lags with time constants from `slowest` samples down: a start for oversampled plants."""
    rates = 1 - np.exp(-1 / np.geomspace(slowest, max(slowest / 100, 1), n))
    system = np.zeros((n + ny, n + nu + 1))
    system[:n, :n] = np.diag(1 - rates)
    system[:n, n:-1] = rates[:, None] * np.cos(np.outer(np.arange(n), np.arange(nu)))
    system[n:, :n] = 0.1
    return system


def regress(regressors: Array, responses: Array) -> Array:
    gram = regressors.T @ regressors
    gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-30
    return np.asarray(np.linalg.solve(gram, regressors.T @ responses))
