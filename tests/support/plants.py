"""Signals and lags from which the tests of `fit` build their plants."""

import numpy as np
from scipy.signal import lfilter


def levels(seed, count, hold=15):
    """Random levels from -1 to 1, each held for about `hold` samples."""
    random = np.random.default_rng(seed)
    return np.repeat(random.uniform(-1, 1, count), random.integers(hold // 2, 3 * hold // 2, count))[:count]


def noise(seed, count, size):
    return np.random.default_rng([seed, 1]).normal(0, size, count)


def lag(u, time_constant, delay=0):
    """Of gain 1, and at rest with the first input."""
    pole = np.exp(-1 / time_constant)
    return u[0] + lfilter(np.r_[np.zeros(delay + 1), 1 - pole], [1, -pole], u - u[0])


def regulated(seed, count, set_point_size):
    """1.5 * lag(u, 8) under PI control, with an unmeasured load on its output. Gives u and y."""
    load = lfilter([1], [1, -0.985], noise(seed, count, 0.04)) + noise(seed + 1, count, 0.01)
    pole, state, integral, rows = np.exp(-1 / 8), 0.0, 0.0, []
    for wanted, disturbance in zip(set_point_size * levels(seed, count, 80), load, strict=True):
        error = wanted - (y := state + disturbance)
        integral += 0.08 * error
        rows.append((u := 0.6 * error + integral, y))
        state = pole * state + (1 - pole) * 1.5 * u
    return np.transpose(rows)


def steady_gain(model, low=0.0, high=1.0):
    y = model.predict(np.repeat([low, high], 3000))[:, 0]
    return (y[-1] - y[2999]) / (high - low)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))
