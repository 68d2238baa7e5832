"""How a model's errors may look over a record's first samples, and the evidence for each possibility.

They are like those of training, or some times larger. On top may lie a transient, from modes that the plant
has and the model lacks. Every cost here is -2 log of a probability.
"""

from typing import NamedTuple

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.system import Disturbance, StatePrior

# Both are multiples of the errors in training. Steps this coarse leave an ordinary record at the first.
_SCALES, _TRANSIENTS = 3.0 ** np.arange(16), (0.0, 10.0, 100.0)
_SCALE_COST, _TRANSIENT_COST = 8.0, 6.0  # for each factor of e in the scale; for any transient
_SLOWEST_TRANSIENT = 1 / 3  # as a share of the samples: anything slower is the state's to explain
_OUTLIER = 6.0  # standard deviations
_SIGMAS_PER_MEDIAN = 1.4826


class Explanation(NamedTuple):
    """Sizes for the errors and for the state's move, and the likeliest move under them."""

    scale: float
    transient: float
    width: float
    z: Array
    occam: float  # what these sizes and the freedom of z cost, besides the misfit


class StartErrors:
    """For the samples of y that are not NaN. `rounding` is the relative precision of a simulation."""

    def __init__(self, y: Array, prior: StatePrior, disturbance: Disturbance | None, rounding: float) -> None:
        self._known = ~np.isnan(y)
        if disturbance is None:
            pole = np.clip(prior.correlation, 0, 1 - 1e-9)
            disturbance = Disturbance(pole, pole, prior.noise * np.sqrt(1 - pole**2))
        least = 100 * rounding * (np.nanmax(np.abs(y)) or 1.0)
        news = np.maximum(disturbance.innovation, least)
        self._size = np.maximum(prior.noise, news)
        self._gains, self._spread = _kalman(self._known, disturbance, news, self._size)
        self._carried = disturbance.pole - self._gains
        age = np.maximum(np.arange(len(y)) - self._known.any(axis=1).argmax(), 0)
        lags = 2.0 ** np.arange(np.floor(np.log2(_SLOWEST_TRANSIENT * (age[-1] + 1))) + 1)
        decays = np.exp(-age[:, None] / lags)
        shapes = np.einsum("kl,ij->kilj", decays, np.diag(self._size)).reshape(*y.shape, -1)
        white = np.nan_to_num(self.whitened(shapes), posinf=0, neginf=0)
        self._modes, self._strengths, _ = np.linalg.svd(white, full_matrices=False)

    def whitened(self, errors: Array) -> Array:
        """What is new in each known sample, over its spread. Columns go along the last of three axes."""
        errors = np.where(self._known[..., None], errors, 0)
        # v(k+1) = carried v(k) + gain error(k), over spans that double.
        v, carried, span = self._gains[..., None] * errors, self._carried[..., None].copy(), 1
        while span < len(v):
            v[span:] += carried[span:] * v[:-span]
            carried[span:] *= carried[:-span]
            span *= 2
        errors[1:] -= v[:-1]
        return np.asarray((errors / self._spread[..., None])[self._known])

    def cost(self, errors: Array, z: Array, under: Explanation) -> float:
        misfit = self._less_transient(self.whitened(errors[..., None]), under.transient) / under.scale
        total = float(np.square(misfit).sum() + np.square(z / under.width).sum()) + under.occam
        return total if total < np.inf else np.inf

    def explained(self, errors: Array, slopes: Array, z: Array, widths: dict[float, float]) -> Explanation:
        """The sizes with the most evidence, if the errors are linear in z. `widths` has each one's cost."""
        both = self.whitened(np.dstack([slopes, slopes @ z - errors]))
        width, scale = np.array([*widths])[:, None, None], _SCALES[:, None]
        scale_costs = (2 * len(both) + _SCALE_COST) * np.log(_SCALES) + np.array([*widths.values()])[:, None]
        options = []
        for transient in _TRANSIENTS:
            matrix, wanted = np.hsplit(self._less_transient(both, transient), [-1])
            left, strengths, right = np.linalg.svd(matrix, full_matrices=False)
            along = left.T @ wanted[:, 0]
            growth = 1 + (width * strengths / scale) ** 2
            occam = scale_costs + np.log(growth).sum(axis=2) + self._transient_cost(transient)
            misfit = np.square(wanted[:, 0] - left @ along).sum() + (along**2 / growth).sum(axis=2)
            costs = occam + misfit / _SCALES**2
            i, j = np.unravel_index(costs.argmin(), costs.shape)
            best = right.T @ (along * strengths * (width[i, 0] / scale[j]) ** 2 / growth[i, j])
            options.append(
                (costs[i, j], Explanation(_SCALES[j].item(), transient, width[i].item(), best, occam[i, j]))
            )
        return min(options, key=lambda option: option[0])[1]

    def outliers(self, runs: Array) -> Array:
        """The samples that stand far from the rest, given the errors of several runs, with NaN if missing.

        Outliers can drag the likeliest run to them, so the judge is the run with the least median deviation.
        """
        far = np.zeros(runs.shape[1:], bool)
        for column in np.flatnonzero(~np.isnan(runs).all(axis=(0, 1))):
            known = ~np.isnan(runs[..., column]).all(axis=0)
            errors = runs[:, known, column]
            distances = np.abs(errors - np.median(errors, axis=1, keepdims=True))
            medians = np.nan_to_num(np.median(distances, axis=1), nan=np.inf)
            spread = max(_SIGMAS_PER_MEDIAN * medians.min(), self._size[column])
            far[known, column] = distances[medians.argmin()] > _OUTLIER * spread
        return far

    def _less_transient(self, white: Array, transient: float) -> Array:
        taken = 1 - 1 / np.hypot(1, transient * self._strengths)
        return np.asarray(white - (self._modes * taken) @ (self._modes.T @ white))

    def _transient_cost(self, transient: float) -> float:
        return float(np.log1p((transient * self._strengths) ** 2).sum()) + _TRANSIENT_COST * bool(transient)


def _kalman(known: Array, disturbance: Disturbance, news: Array, size: Array) -> tuple[Array, Array]:
    """Each sample's gain and spread, for a disturbance that starts anywhere within errors of this size."""
    gains, spreads = np.zeros(known.shape), np.ones(known.shape)
    for column, (pole, gain) in enumerate(zip(disturbance.pole, disturbance.gain, strict=True)):
        variance = (size[column] / news[column]) ** 2 - 1  # of v, over that of the news
        for k, measured in enumerate(known[:, column]):
            if measured:
                gains[k, column], spreads[k, column] = (pole * variance + gain) / (variance + 1), variance + 1
                variance *= (pole - gain) ** 2 / (variance + 1)
            else:
                variance = pole**2 * variance + gain**2
    return gains, news * np.sqrt(spreads)
