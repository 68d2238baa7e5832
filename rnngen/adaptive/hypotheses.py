"""Tests whether the outliers in a window of samples are real."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rnngen.adaptive import outliers
from rnngen.runtime.arrays import Array

_RECURRENCES = 3  # fewer could be chance
_SHARE = 0.7  # of the squared innovations, which a real input leaves at most


@dataclass
class OutlierTest:
    """`rows` hold `nu` inputs and then the targets. `replay` predicts them with the marked values missing."""

    rows: Array
    nu: int
    wild: Array  # for each column
    replay: Callable[[Array], Array]
    lags: int  # samples within which a target must respond to an input

    def glitches(self, bounds: Array) -> Array:
        """The values that are still outliers once the range has taken in all that is real."""
        while True:
            bounds = outliers.grown(bounds, self.rows, self.wild)
            out = outliers.outside(self.rows, outliers.limits(bounds, self.wild))
            if (real := next(self._real(bounds, out), None)) is None:
                return out
            bounds = outliers.widened(bounds, np.where(real, self.rows, np.nan))

    def tentative(self, outputs: Array, aside: Array, bounds: Array, fixed: bool) -> Array:
        """The last row's outputs, from an input's new outliers if those are likely to prove real."""
        nu, taken = self.nu, np.zeros_like(aside)
        for column, group in enumerate(aside.T[:nu]):
            if 0 < len(outliers.onsets(group)) < _RECURRENCES:
                near = outliers.distance(self.rows[group, column], bounds[:, column]) <= outliers.FAR
                taken[:, column] = group & near
        if not taken[-self.lags - 1 :].any():
            return outputs
        since = np.s_[taken.any(axis=1).argmax() : -1]
        response = aside[since, nu:]
        if response[-1:].any() and not response[0].any():
            taken[since, nu:] = response
            tried, refuted = self.replay(aside & ~taken), False
        elif fixed:  # A model whose scaling is fixed may be right outside its range.
            tried = self.replay(aside & ~taken)
            refuted = (np.abs(self.rows[:, nu:] - tried)[since] > (bounds[1] - bounds[0])[nu:]).any()
        else:
            return outputs
        return outputs if refuted or np.isinf(tried).any() else tried[-1:]

    def _real(self, bounds: Array, out: Array) -> Iterator[Array]:
        """Each group of outliers that is real, with any response to it."""
        for column, x in enumerate(self.rows.T):
            for group in outliers.groups(x, bounds[:, column], out[:, column], self.wild[column]):
                real = np.zeros_like(out)
                # No input can vouch for the pulses of a series, so they must vouch for each other.
                found = outliers.lasts(x, bounds[:, column], group, recurring=not self.nu)
                if not found and column < self.nu:
                    after = np.convolve(group, np.ones(self.lags + 1))[: len(x)] > 0
                    size = outliers.distance(x[group], bounds[:, column])
                    real = self._responses(group, size, bounds, out & after[:, None])
                    found = bool(real.any()) or self._predicts(column, group, after, out)
                if found:
                    real[:, column] = group
                    yield real

    def _responses(self, cause: Array, size: float, bounds: Array, out: Array) -> Array:
        """The targets' outliers that respond to an input's, which are `size` ranges out.

        Codes repeat one value, by chance or in the input's own rows. A response varies, or comes every time.
        """
        found, times = np.zeros_like(out), max(len(outliers.onsets(cause)), _RECURRENCES)
        for column in range(self.nu, out.shape[1]):
            y, y_bounds = self.rows[:, column], bounds[:, column]
            for group in outliers.groups(y, y_bounds, out[:, column], self.wild[column]):
                responds = len({*y[group]}) > 1 or len(outliers.onsets(group & ~cause)) >= times
                # A slight response to an enormous input is more likely chance.
                if responds and size <= outliers.FAR * outliers.distance(y[group], y_bounds):
                    found[:, column] = group
                    break
        return found

    def _predicts(self, column: int, group: Array, after: Array, out: Array) -> bool:
        """Whether the targets `after` an input's outliers are predicted better with them than without."""
        onsets = outliers.onsets(group)
        # A replay costs, so each run is tested once.
        if len(onsets) < _RECURRENCES or len(group) - 1 - self.lags not in onsets:
            return False
        y, taken = np.where(out, np.nan, self.rows)[:, self.nu :], out.copy()
        taken[group, column] = False
        with np.errstate(over="ignore"):
            variance = np.ma.masked_invalid(y).var(axis=0).filled(0)
            real, missing = (np.nansum((y - self.replay(aside))[after] ** 2, 0) for aside in (taken, out))
        # Where both are nearly perfect, their ratio is noise.
        return bool((real + variance < _SHARE * missing).any())
