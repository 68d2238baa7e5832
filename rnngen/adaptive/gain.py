"""Measures the prediction gain of a stream, overall and over time."""

import numpy as np
from numpy.typing import ArrayLike

from rnngen.runtime.arrays import Array

_BINS = 128


def prediction_gain(y: ArrayLike, predicted: ArrayLike) -> Array:
    """10 log10(var y / var error) for each output, over the samples that have both."""
    targets = np.asarray(y, np.float64).reshape(len(np.asarray(y)), -1)
    meter = GainMeter(targets.shape[1])
    meter.add(targets, np.reshape(predicted, targets.shape))
    return meter.gain()


class Score:
    """The gain over `all` samples, and over the `inliers` ones, which waits until they are settled."""

    def __init__(self, outputs: int) -> None:
        self.all, self.inliers, self.wild = GainMeter(outputs), GainMeter(outputs), np.zeros(outputs, int)
        self._waiting = np.empty((2, 0, outputs))  # targets and predictions
        self._marks = np.empty((0, outputs), bool)

    def add(self, y: Array, predicted: Array, wild: Array, undecided: int) -> None:
        """`wild` ends with the marks of y. The last `undecided` of them may change in a later call."""
        self.all.add(y, predicted)
        self._waiting = np.concatenate([self._waiting, [y, predicted]], axis=1)
        # A resumed tracker also marks samples from before this run.
        self._marks = wild[len(wild) - self._waiting.shape[1] :]
        self.settle(undecided)

    def settle(self, undecided: int = 0) -> None:
        """Counts all but the last `undecided` samples as they are marked now."""
        count = max(len(self._marks) - undecided, 0)
        (y, predicted), wild = self._waiting[:, :count], self._marks[:count]
        self.inliers.add(np.where(wild, np.nan, y), predicted)
        self.wild += wild.sum(axis=0)
        self._waiting, self._marks = self._waiting[:, count:], self._marks[count:]


class GainMeter:
    """Sums over bins of samples, which double in width when they run out, so that memory is constant."""

    def __init__(self, outputs: int) -> None:
        self.samples, self._width = 0, 1
        # Of 1, y, y^2, error and error^2. y is taken from its first value, so that an offset costs no digits.
        self._sums = np.zeros((_BINS, 5, outputs))
        self._origin = np.full(outputs, np.nan)

    def add(self, y: Array, predicted: Array) -> None:
        if not len(y):
            return
        while self.samples + len(y) > _BINS * self._width:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums, self._width = np.concatenate([merged, np.zeros_like(merged)]), 2 * self._width
        first = y[np.isnan(y).argmin(axis=0), np.arange(y.shape[1])]
        self._origin = np.where(np.isnan(self._origin), first, self._origin)
        with np.errstate(all="ignore"):
            known = ~np.isnan(y - predicted)
            signal, error = np.where(known, y - self._origin, 0), np.where(known, y - predicted, 0)
            bins, starts = np.unique((self.samples + np.arange(len(y))) // self._width, return_index=True)
            for row, terms in enumerate((known * 1.0, signal, signal**2, error, error**2)):
                self._sums[bins, row] += np.add.reduceat(terms, starts)
        self.samples += len(y)

    def gain(self, since: float = 0) -> Array:
        """In dB, leaving out about this share of the samples at the start."""
        return _decibels(self._sums[int(since * self.samples / self._width) :].sum(axis=0))

    def rms_error(self) -> Array:
        count, *_, squares = self._sums.sum(axis=0)
        with np.errstate(all="ignore"):
            result: Array = np.sqrt(squares / count)
        return result

    def history(self) -> tuple[Array, Array, Array]:
        """At each bin's end: the samples so far, the recent gain, and the gain so far."""
        used = -(-self.samples // self._width)
        span = max(used // 8, 4)
        recent = [_decibels(self._sums[max(end - span, 0) : end].sum(axis=0)) for end in range(1, used + 1)]
        overall = [_decibels(sums) for sums in self._sums[:used].cumsum(axis=0)]
        return (
            np.minimum(np.arange(1, used + 1) * self._width, self.samples),
            np.array(recent),
            np.array(overall),
        )


def _decibels(sums: Array) -> Array:
    count, signal, signal_squares, error, error_squares = sums
    with np.errstate(all="ignore"):
        ratio = (signal_squares - signal**2 / count) / np.maximum(error_squares - error**2 / count, 0)
        result: Array = 10 * np.log10(ratio)
    return result
