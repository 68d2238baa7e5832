"""Residual analysis: whiteness and independence of the input, with 99 % confidence bands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rnngen.runtime.arrays import Array

_MOST_LAGS = 50
_NORMAL_99 = 2.576


@dataclass(frozen=True, eq=False)
class Correlation:
    lags: Array
    values: Array
    band: float

    @property
    def outside(self) -> Array:
        return np.asarray(np.abs(self.values) > self.band)


def autocorrelation(residuals: Array, lengths: Sequence[int]) -> Correlation | None:
    """The residuals' autocorrelation; None if they are too few, constant or infinite. NaN is missing."""
    most, count = _most_lags(lengths), np.count_nonzero(~np.isnan(residuals))
    if (spectrum := _spectrum(residuals, lengths)) is None:
        return None
    values = np.fft.irfft(np.abs(spectrum) ** 2)
    return Correlation(np.arange(1, most + 1), values[1 : most + 1], _NORMAL_99 / np.sqrt(count))


def cross_correlation(residuals: Array, u: Array, lengths: Sequence[int]) -> Correlation | None:
    """The residuals' correlation with an input, which comes first at a positive lag."""
    most, count = _most_lags(lengths), np.count_nonzero(~np.isnan(residuals))
    ours, theirs = _spectrum(residuals, lengths), _spectrum(u, lengths)
    if ours is None or theirs is None:
        return None
    lags = np.arange(-most, most + 1)
    # Two slow signals correlate more by chance: Bartlett's variance sums the product of their own
    # autocorrelations. The taper keeps the noisy far lags out of it.
    reach = max(max(lengths) // 10, most)
    products = np.fft.irfft(np.abs(ours) ** 2)[:reach] * np.fft.irfft(np.abs(theirs) ** 2)[:reach]
    variance = max(float(2 * products @ (1 - np.arange(reach) / reach)) - 1, 0.0) / count
    return Correlation(lags, np.fft.irfft(ours * theirs.conj())[lags], _NORMAL_99 * np.sqrt(variance))


def _most_lags(lengths: Sequence[int]) -> int:
    return min(_MOST_LAGS, max(lengths) // 4)


def _spectrum(signal: Array, lengths: Sequence[int]) -> Array | None:
    """The FFT of the signal with no mean and unit energy, padded to keep the records apart."""
    present = ~np.isnan(signal)
    if present.sum() < 8 or not _most_lags(lengths):
        return None
    with np.errstate(all="ignore"):
        centred = np.where(present, signal - signal[present].mean(), 0.0)
        norm = np.linalg.norm(centred)
        if not (np.isfinite(norm) and np.ptp(signal[present])):
            return None
    apart = np.insert(centred / norm, np.repeat(np.cumsum(lengths), _most_lags(lengths)), 0.0)
    return np.fft.rfft(apart, 1 << (len(apart) + max(lengths) // 10).bit_length())
