"""Scales a tracker's inputs or targets to the network's units, from their past alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.sampling.gaps import forward_fill


@dataclass
class RunningScaler:
    """inner = centre + (physical - middle) / unit. Unless `fixed`, both come from the range so far.

    Its arrays are replaced and never changed, so a shallow copy is a snapshot.
    """

    bounds: Array  # rows of lows and of highs
    last: Array  # each signal's last known value
    fixed: Array | None = None  # rows of middles and of units
    place: tuple[float, float] = (0.0, 1.0)  # the centre and the half-width that a range is scaled to

    def move(self, shift: Array | float, zoom: float) -> None:
        middle, unit = self.scaling()
        self.fixed = np.array([middle + shift, unit * zoom])

    @property
    def trained(self) -> bool:
        """Whether the scaling is a model's, and so tells of the data that it was trained on."""
        return self.fixed is not None and bool((self.fixed != [[0], [1]]).any())

    @property
    def centre(self) -> float:
        return self.place[0] if self.fixed is None else 0.0

    def follow(self, x: Array) -> tuple[Array, Array]:
        """The middles and the units, before x and after each row."""
        bounds = np.empty((2, len(x) + 1, len(self.last)))
        bounds[:, 0], bounds[:, 1:] = self.bounds, x
        low, high = bounds[0], bounds[1]
        np.fmin.accumulate(low, out=low)
        np.fmax.accumulate(high, out=high)
        self.bounds = bounds[:, -1].copy()
        if self.fixed is not None:
            bounds[:] = self.fixed[:, None]
            return low, high
        bounds *= 0.5
        return low + high, (high - low) / self.place[1]

    def scaling(self) -> tuple[Array, Array]:
        """The middles and the units as they stand."""
        if self.fixed is not None:
            return self.fixed[0].copy(), self.fixed[1].copy()
        middle, unit = self.follow(np.empty((0, len(self.last))))
        return middle[0], unit[0]

    def hold(self, x: Array) -> Array:
        """The last known values, before x and after each row."""
        past = forward_fill(np.concatenate([self.last[None], x]))
        self.last = past[-1].copy()
        return past

    def inner(self, x: Array, middle: Array, unit: Array) -> Array:
        result: Array = (x - middle) / (unit + (unit == 0)) + self.centre
        return result

    def physical(self, inner: Array, middle: Array, unit: Array) -> Array:
        with np.errstate(over="ignore"):
            result: Array = (inner.astype(np.float64, copy=False) - self.centre) * unit + middle
        return result

    def to_arrays(self, name: str, last: str = "") -> dict[str, Array]:
        """What a file must hold, under keys that start with `name`, and the last values under `last`."""
        arrays = {name: self.bounds}
        if self.fixed is not None:
            arrays[f"{name}_fixed"] = self.fixed
        return arrays | ({last: self.last} if last else {})

    @classmethod
    def from_arrays(cls, saved: Mapping[str, Array], width: int, name: str, last: str = "") -> RunningScaler:
        """Signals that a file has no range for are not scaled."""
        bounds = saved.get(name, np.full((2, width), np.nan)).reshape(2, width)
        signals = cls(bounds, saved.get(last, np.full(width, np.nan)).reshape(width))
        if f"{name}_fixed" in saved or name not in saved:
            signals.fixed = np.empty(bounds.shape)
            signals.fixed[0], signals.fixed[1] = saved.get(f"{name}_fixed", (0, 1))
        return signals
