"""Tests whether the inputs follow the outputs, as under a controller.

Each story of who drives whom is a pair of autoregressions (Granger). Gaussian errors could not tell a direct
term from a controller that acts within the sample, but Laplace's can: a step of the set point moves the input
and not the output.
"""

import numpy as np

from rnngen.fitting.affine import regress
from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array

_LAGS, _SAMPLES_PER_WEIGHT, _MOST_ROWS = 6, 10, 4000


def stories(data: Dataset):
    nu, ny = data.u.shape[1], data.y.shape[1]
    lags = min(_LAGS, len(data.y) // (_SAMPLES_PER_WEIGHT * (nu + ny)))
    signals = np.hstack([data.u, np.where(data.weight > 0, data.y, np.nan)])
    rows = np.concatenate([np.arange(record.start + lags, record.stop) for record in data.records])
    windows = signals[rows[:: 1 + len(rows) // _MOST_ROWS, None] - np.arange(lags + 1)]
    windows = windows[~np.isnan(windows).any(axis=(1, 2))]
    u, y = windows[:, 0, :nu], windows[:, 0, nu:]
    past_u = np.column_stack([windows[:, 1:, :nu].reshape(len(u), -1), np.ones(len(u))])
    past = np.hstack([past_u, windows[:, 1:, nu:].reshape(len(u), -1)])
    driven = _misfit(np.hstack([past, u]), y)
    open_loop = _misfit(past_u, u) + driven
    late = _misfit(past, u) + driven
    prompt = _misfit(np.hstack([past, y]), u) + _misfit(past, y)
    return len(u), open_loop - late, open_loop - prompt


def _misfit(regressors: Array, responses: Array) -> float:
    total = 0.0
    for response in responses.T:
        roots = np.ones(len(response))
        for _ in range(8):
            errors = np.abs(response - regressors @ regress(regressors * roots[:, None], response * roots))
            roots = np.maximum(errors, 0.01 * errors.mean() + 1e-12) ** -0.5
        total += float(np.log(errors.mean() + 1e-9))
    return total
