"""Tests whether the inputs follow the outputs, as under a controller.

Each story of who drives whom is a pair of autoregressions (Granger). Gaussian errors could not tell a direct
term from a controller that acts within the sample, but Laplace's can: a step of the set point moves the input
and not the output.
"""

import os
from typing import NamedTuple

import numpy as np

from rnngen.fitting.affine import regress
from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array

_LAGS, _SAMPLES_PER_WEIGHT, _MOST_ROWS = 6, 10, 4000
# The log likelihood by which feedback must win, beyond what its weights gain by chance.
_CLEAR, _LEAST_GAIN = 10.0, 0.002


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
    alone, following = _misfit(past_u, u), _misfit(past, u)
    direct = min(alone, following) + _misfit(np.hstack([past, u]), y)
    controlled = _misfit(np.hstack([past, y]), u) + _misfit(past, y)
    if os.environ.get('FL'): print(len(u), 'prompt %.3f late %.3f'%((direct-controlled)/len(u),(alone-following)/len(u)),end=' | ')
    return Feedback(direct - controlled > _CLEAR + nu * ny * len(u) * _LEAST_GAIN, alone - following > _CLEAR + nu * ny * lags / 2)


def _misfit(regressors: Array, responses: Array) -> float:
    """The negative log likelihood of least absolute deviations, by reweighted least squares."""
    total = 0.0
    for response in responses.T:
        roots = np.ones(len(response))
        for _ in range(8):
            errors = np.abs(response - regressors @ regress(regressors * roots[:, None], response * roots))
            roots = np.maximum(errors, 0.01 * errors.mean() + 1e-12) ** -0.5
        signed = np.sort(response - regressors @ regress(regressors * roots[:, None], response * roots))
        m = int(len(signed) ** 0.5)
        gaps = signed[m:] - signed[:-m]
        total += len(response) * float(np.log(gaps + float(os.environ.get("FL",0.01)) * signed.std() + 1e-6).mean())
    return total
