"""Tests whether the inputs follow the outputs, as under a controller.

Each story of who drives whom is a pair of autoregressions (Granger). Gaussian errors could not tell a direct
term from a controller that acts within the sample, but Laplace's can: a step of the set point moves the input
and not the output.
"""

from typing import NamedTuple

import numpy as np

from rnngen.fitting.affine import regress
from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array

_LAGS, _SAMPLES_PER_WEIGHT, _MOST_ROWS = 6, 10, 4000
# The log likelihood by which feedback must win, beyond what its weights gain by chance.
_CLEAR, _LEAST_GAIN, _SLACK = 10.0, 0.002, 0.01


class Feedback(NamedTuple):
    prompt: bool = False  # an input follows the output of the same sample
    late: bool = False  # it follows earlier ones, or only seems to, as a smooth input may


def feedback_in(data: Dataset) -> Feedback:
    nu, ny = data.u.shape[1], data.y.shape[1]
    lags = min(_LAGS, len(data.y) // (_SAMPLES_PER_WEIGHT * (nu + ny)))
    rows = np.concatenate([np.arange(record.start + lags, record.stop) for record in data.records])
    places = rows[:: 1 + len(rows) // _MOST_ROWS, None] - np.arange(lags + 1)
    windows = np.dstack([data.u[places], data.y[places]])[(data.weight[places] > 0).all(axis=(1, 2))]
    if not lags or len(windows) < _SAMPLES_PER_WEIGHT * (nu + ny) * lags / 2:
        return Feedback()
    u, y = windows[:, 0, :nu], windows[:, 0, nu:]
    past_u = np.column_stack([windows[:, 1:, :nu].reshape(len(u), -1), np.ones(len(u))])
    past = np.hstack([past_u, windows[:, 1:, nu:].reshape(len(u), -1)])
    alone, following = _misfits(past_u, u), _misfits(past, u)
    direct = np.minimum(alone, following) + _misfits(np.hstack([past, u]), y)
    controlled = _misfits(np.hstack([past, y]), u) + _misfits(past, y)

    def clear(gains: Array, weights: float) -> bool:
        return bool(len(u) * gains[0] > _CLEAR + weights and gains[1] > -_SLACK)

    return Feedback(
        clear(direct - controlled, nu * ny * len(u) * _LEAST_GAIN),
        clear(alone - following, nu * ny * lags / 2),
    )


def _misfits(regressors: Array, responses: Array) -> Array:
    """Of least absolute deviations, for each sample: by Laplace's density, and by the errors' own entropy.

    The first is the sharper. But an input with two levels misleads it, so the second must not contradict it.
    """
    totals, spacing = np.zeros(2), int(len(responses) ** 0.5)
    for response in responses.T:
        roots = np.ones(len(response))
        for _ in range(8):
            errors = response - regressors @ regress(regressors * roots[:, None], response * roots)
            roots = np.maximum(np.abs(errors), 0.01 * np.abs(errors).mean() + 1e-12) ** -0.5
        errors.sort()
        gaps = errors[spacing:] - errors[:-spacing] + 0.01 * errors.std()
        totals += np.log(np.abs(errors).mean() + 1e-6), np.log(gaps + 1e-6).mean()
    return totals
