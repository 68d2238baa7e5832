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
_EXACT, _JUMP, _FOLLOWED = 1e-4, 10.0, 0.1
_GAUSS, _LAPLACE, _ENTROPY = range(3)


class Feedback(NamedTuple):
    prompt: bool = False  # an input follows the output of the same sample
    late: bool = False  # it follows earlier ones, or only seems to, as a smooth input may
    restless: bool = False  # it changes at most samples and is not white, as a linear controller's
    link: Array | float = 0.0  # (ny, nu): the feedthrough that would explain how the two move in one sample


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
    moves = np.diff(windows[:, :2, :nu], axis=1)[:, 0]
    restless = bool(((np.mean(moves != 0, axis=0) > 0.5) & (moves.var(axis=0) < 1.5 * u.var(axis=0))).any())
    alone, following = _misfits(past_u, u), _misfits(past, u)
    undriven, driven = _misfits(past, y), _misfits(np.hstack([past, u]), y)
    prompt = np.minimum(alone, following) + driven - _misfits(np.hstack([past, y]), u) - undriven
    # With no link within a sample, or with an exact one, the two stories are the same.
    linked = undriven[_GAUSS] - driven[_GAUSS] > _SLACK and driven[_GAUSS] > ny * np.log(_EXACT)
    clear = prompt[_LAPLACE] > _CLEAR / len(u) + nu * ny * _LEAST_GAIN and prompt[_ENTROPY] > -_SLACK
    late = len(u) * (alone - following)[[_GAUSS, _LAPLACE]].max() > _CLEAR + nu * ny * lags / 2
    u_news, y_news = (each - past @ regress(past, each) for each in (u, y))
    link = regress(u_news, y_news)
    # Jumps of the input that the output follows at once are no set point's, however noisy the input.
    sizes = np.square(u_news).sum(axis=1)
    jumps = sizes > _JUMP**2 * np.median(sizes)
    followed = np.square((y_news - u_news @ link)[jumps]).sum() < _FOLLOWED * np.square(y_news[jumps]).sum()
    prompt_feedback = restless and linked and clear and not followed
    return Feedback(bool(prompt_feedback), bool(late), restless and not followed, link.T)


def _misfits(regressors: Array, responses: Array) -> Array:
    """Per sample: of least squares, and of least absolute deviations by Laplace's density and by entropy.

    Laplace's is the sharper of those two. But an input with two levels misleads it, so entropy has a veto.
    """
    totals, spacing = np.zeros(3), int(len(responses) ** 0.5)
    for response in responses.T:
        errors = response - regressors @ regress(regressors, response)
        totals[_GAUSS] += np.log(errors.std() + 1e-6)
        for _ in range(7):
            roots = np.maximum(np.abs(errors), 0.01 * np.abs(errors).mean() + 1e-12) ** -0.5
            errors = response - regressors @ regress(regressors * roots[:, None], response * roots)
        errors.sort()
        totals[_LAPLACE] += np.log(np.abs(errors).mean() + 1e-6)
        totals[_ENTROPY] += np.log(errors[spacing:] - errors[:-spacing] + 0.01 * errors.std() + 1e-6).mean()
    return totals
