"""Delays, lags and whitening filters, which start afresh in each record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array


def shifted(data: Dataset, delays: Sequence[int], skipped: int = 0, offsets: Sequence[int] = ()) -> Dataset:
    """With each input delayed, and held beyond its ends. Each record loses its first `skipped` samples.

    `offsets` has a further delay for each record.
    """
    if not (any(delays) or skipped or any(offsets)):
        return data
    kept, sources = [], []
    for record, offset in zip(data.records, offsets or [0] * len(data.lengths), strict=True):
        kept.append(rows := np.arange(min(record.start + skipped, record.stop - 1), record.stop))
        sources.append(np.clip(rows[:, None] - offset - delays, record.start, record.stop - 1))
    rows, u = np.concatenate(kept), np.take_along_axis(data.u, np.concatenate(sources), 0)
    return Dataset(u, data.y[rows], data.weight[rows], [len(each) for each in kept])


def lagged(drives: Array, pole: complex, records: Sequence[slice], firsts: Array | complex = 0.0) -> Array:
    """x(k+1) = pole x(k) + drive(k), for each row. `firsts` has a row's first x in each record."""
    firsts = np.broadcast_to(firsts, (len(drives), len(records)))
    if not pole.imag:
        pole, firsts = pole.real, firsts.real
    parts = [
        lfilter([0, 1], [1, -pole], drives[:, record], zi=firsts[:, [number]])[0]
        for number, record in enumerate(records)
    ]
    return np.asarray(parts[0] if len(parts) == 1 else np.hstack(parts))


@dataclass(frozen=True, eq=False)
class Targets:
    """The samples of one output that are present. Its noise filter runs over them as if they had no gaps."""

    rows: Array | slice
    values: Array
    roots: Array | None  # of the weights
    records: list[slice]

    @classmethod
    def of(cls, data: Dataset, column: int) -> Targets:
        weight = data.weight[:, column]
        present = np.flatnonzero(weight)
        rows = slice(None) if len(present) == len(weight) else present
        ends = np.searchsorted(present, np.cumsum([0, *data.lengths])).tolist()
        roots = np.sqrt(weight[rows] / weight[rows].mean()) if len(present) and np.ptp(weight[rows]) else None
        return cls(rows, data.y[rows, column], roots, [slice(*pair) for pair in pairwise(ends)])

    def whitened(self, signals: Array, noise: Array) -> Array:
        """The rows of `signals` at these samples, through (1 - pole / z) / (1 - zero / z), and weighted."""
        signals = signals[:, self.rows]
        return self._weighted(self._filtered([1, -noise[0]], noise[1], signals) if noise.any() else signals)

    def noise_slopes(self, predicted: Array, innovations: Array, noise: Array) -> Array:
        """How the noise's pole and its zero lower the innovations."""
        unweighted = innovations if self.roots is None else innovations / self.roots
        signals = np.array([self.values - predicted[self.rows], -unweighted])
        return self._weighted(self._filtered([0, 1], noise[1], signals))

    def noise_starts(self, noise: Array) -> Array:
        """For each record, what a first state of the noise leaves in the innovations."""
        rows = np.zeros((len(self.records), len(self.values)))
        for row, record in zip(rows, self.records, strict=True):
            row[record][:1] = 1
        return self._weighted(self._filtered([1], noise[1], rows))

    def _filtered(self, numerator: list[float], zero: float, signals: Array) -> Array:
        parts = [signals[:, record] for record in self.records]
        parts = [lfilter(numerator, [1, -zero], part) if part.size else part for part in parts]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _weighted(self, signals: Array) -> Array:
        return signals if self.roots is None else signals * self.roots
