"""Takes one signal as it arrives; gives the range that it has covered so far, and its wild samples."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isnan, nan

import numpy as np

from rnngen.runtime.arrays import Array

# So many different wild values are a real change. A sensor's code for a fault repeats one value.
_MOST_DOUBTS = 8
_LONGEST_RUN = 100
_FIRST = 32  # samples that have nothing to be judged by, and are judged together afterwards
_TRIMMED = 3  # of those, at each end


@dataclass(slots=True)
class Span:
    """A sample is wild if it lies outside the range by more than `wild` times the range's width.

    Doubts lapse at the next ordinary sample, unless the signal may come in `pulses`.
    """

    wild: float
    pulses: bool = False
    low: float = nan
    high: float = nan
    doubted: float = nan  # the last wild value
    doubts: int = 0
    run: int = 0  # of wild samples
    first: tuple[float, ...] = ()

    def follow(self, samples: list[float]) -> tuple[Array, list[int]]:
        """Rows of (low, high), before the first sample and after each; and which samples are wild."""
        low, high = self.low, self.high
        bounds, counts, since, wild = [(low, high)], [], 0, []
        calm = not self.run and len(self.first) == _FIRST
        for t, x in enumerate(samples):
            if (calm and low <= x <= high) or isnan(x):
                continue
            if not self._take(x):
                wild.append(t)
            low, high, calm = self.low, self.high, not self.run and len(self.first) == _FIRST
            bounds.append((low, high))
            counts.append(t + 1 - since)
            since = t + 1
        return np.array(bounds).repeat([*counts, len(samples) + 1 - since], axis=0), wild

    def _take(self, x: float) -> bool:
        if len(self.first) < _FIRST:
            self.first += (x,)
            ordered = sorted(self.first)
            if len(ordered) == _FIRST:
                low, high = ordered[_TRIMMED], ordered[-1 - _TRIMMED]
                ordered = [early for early in ordered if not self._is_wild(early, low, high)]
            self.low, self.high = ordered[0], ordered[-1]
            return True
        if self._is_wild(x, self.low, self.high):
            self.doubts, self.doubted, self.run = self.doubts + (x != self.doubted), x, self.run + 1
            if self.doubts < _MOST_DOUBTS and self.run < _LONGEST_RUN:
                return False
            self.doubts = 0
        self.low, self.high, self.run = min(self.low, x), max(self.high, x), 0
        self.doubts *= self.pulses
        return True

    def _is_wild(self, x: float, low: float, high: float) -> bool:
        return high > low and max(low - x, x - high) > self.wild * (high - low)

    def watch(self) -> list[float]:
        """All that it keeps besides the range, at a fixed length."""
        first = self.first + (nan,) * (_FIRST - len(self.first))
        return [self.wild, self.pulses, self.doubted, self.doubts, self.run, *first]

    @classmethod
    def resume(cls, low: float, high: float, watch: list[float] | None) -> Span:
        """With no `watch`, every sample is taken."""
        if watch is None:
            return cls(inf, False, low, high, first=() if isnan(low) else (low,) * _FIRST)
        wild, pulses, doubted, doubts, run, *padded = watch
        first = tuple(x for x in padded[:_FIRST] if not isnan(x))
        return cls(wild, bool(pulses), low, high, doubted, int(doubts), int(run), first)
