"""Finds a signal's outliers by its range, and tells which of them are plainly real.

`bounds` holds a low and a high, for one signal or for each column. A `group` marks some of a signal's values.
"""

from collections.abc import Iterator

import numpy as np

from rnngen.runtime.arrays import Array

FAR = 100.0  # ranges; only a sensor's code for a fault lies so far out
_LASTING = 8  # different values
_LONGEST_CODE = 100  # samples, which may all have one value


def limits(bounds: Array, wild: Array | float) -> Array:
    """The gate: the range, with `wild` times its width added at each end."""
    with np.errstate(over="ignore"):
        margin = wild * (bounds[1] - bounds[0])
        return np.array([bounds[0] - margin, bounds[1] + margin])


def outside(x: Array, gate: Array) -> Array:
    found: Array = (x < gate[0]) | (x > gate[1])
    return found


def widened(bounds: Array, x: Array) -> Array:
    both = np.concatenate([bounds, x])
    return np.array([np.fmin.reduce(both), np.fmax.reduce(both)])


def grown(bounds: Array, x: Array, wild: Array | float) -> Array:
    """The range once it has taken in every value that its gate lets through."""
    while True:
        wider = widened(bounds, np.where(outside(x, limits(bounds, wild)), np.nan, x))
        if not outside(wider, bounds).any():
            return bounds
        bounds = wider


def middle_third(x: Array) -> Array:
    """A first range, which a few codes among the values cannot reach."""
    ordered = np.sort(x)
    trimmed = (len(x) - 1) // 3
    return ordered[[trimmed, -1 - trimmed]]


def distance(x: Array, bounds: Array) -> float:
    """How many ranges out the furthest value is. A signal that has never moved has only its size to go by."""
    low, high = bounds.tolist()
    return float(max(low - float(x.min()), float(x.max()) - high) / (high - low or max(abs(low), 1)))


def groups(x: Array, bounds: Array, out: Array, wild: float) -> Iterator[Array]:
    """Outliers of like size, the nearest first. A group would pass the gate if its nearest were real."""
    while len(values := x[out]):
        wider = widened(bounds, values[[np.abs(values - bounds[0]).argmin()]])
        beyond = out & outside(x, limits(grown(wider, values, wild), wild))
        yield out & ~beyond
        out = beyond


def onsets(group: Array) -> Array:
    """The rows at which a run begins."""
    return np.nonzero(np.diff(group, axis=0, prepend=False) & group)[0]


def lasts(x: Array, bounds: Array, group: Array, recurring: bool) -> bool:
    """Whether a run has gone on for longer than a glitch does. If `recurring`, the runs add up."""
    known = ~np.isnan(x)
    x, group = x[known], group[known]
    # A signal that has only ever held one value may well hold its next.
    holds = bounds[0] == bounds[1] and distance(x[group], bounds) <= FAR
    changed = np.r_[False, group[1:] & group[:-1] & (holds | (x[1:] != x[:-1]))]
    run = np.cumsum(~group) * (not recurring)
    changes, length = np.bincount(run, changed).max(), np.bincount(run, group).max()
    return bool(changes + 1 >= _LASTING or length >= _LONGEST_CODE)
