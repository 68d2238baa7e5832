"""The latency between two recordings, early or late.

Whitened by its own autoregression, each loses the minimum-phase part of what shaped it. The peak of their
cross-correlation is then the pure delay, where that of the raw signals would include a filter's lag.
"""

import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

from rnngen.fitting.dataset import Dataset
from rnngen.fitting.survey.scans import correlations
from rnngen.runtime.arrays import Array

_ORDER, _MOST_SAMPLES = 32, 1 << 20
# The response begins where it first reaches this share of its peak, and this many deviations.
_ONSET, _CLEAR = 0.25, 8.0


def latency(data: Dataset) -> int | None:
    """In samples, that of the earliest channel. None if the outputs do not resemble the inputs at any lag."""
    records = [slice(r.start, min(r.stop, _MOST_SAMPLES)) for r in data.records if r.start < _MOST_SAMPLES]
    lags = max(record.stop - record.start for record in records) // 2 + 1
    u, y = (_whitened(rows[:_MOST_SAMPLES], records) for rows in (data.u, data.y))
    late, early = (np.abs(correlations(*pair, records, lags)) for pair in ((y[:, None], u), (u, y[:, None])))
    onsets = []
    for match in np.concatenate([early[..., :0:-1], late], axis=-1).max(axis=1):
        peak = int(match.argmax())
        if match[peak] > (clear := _CLEAR * np.sqrt(np.mean(match**2))):
            first = max(peak - _ORDER, 0)
            onsets.append(
                int(
                    first
                    + (match[first : peak + 1] >= max(_ONSET * match[peak], clear)).argmax()
                    - (lags - 1)
                )
            )
    return min(onsets, default=None)


def _whitened(signals: Array, records: list[slice]) -> Array:
    """A row for each channel. Clicks, such as the ends of a clip make, count no more than loud samples."""
    rows = np.nan_to_num(signals - np.nanmean(signals, axis=0)).T.copy()
    for row in rows:
        own = correlations(row, row, records, _ORDER + 1)
        if own[0] > 0:
            predictor = solve_toeplitz(np.append(own[0] * (1 + 1e-9), own[1:-1]), own[1:])
            row[:] = lfilter(np.append(1, -predictor), 1, row)
            row[:] = np.tanh(row / (3 * row.std()))
    return np.asarray(rows)
