"""Takes a tracker's inputs or targets as they arrive; gives them in the network's units, by their past."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rnngen.adaptive.span import Span
from rnngen.runtime.arrays import Array


@dataclass
class Signals:
    """inner = centre + (physical - middle) / unit. Unless `fixed`, both come from the range so far."""

    spans: list[Span]
    last: Array  # each signal's last known value
    fixed: Array | None = None  # rows of middles and of units
    place: tuple[float, float] = (0.0, 1.0)  # the centre and the half-width that a range is scaled to

    @classmethod
    def start(cls, width: int, wild: float, pulses: bool = False) -> Signals:
        return cls([Span(wild, pulses) for _ in range(width)], np.full(width, np.nan))

    def fix(self, offset: ArrayLike, scale: ArrayLike) -> None:
        self.fixed = np.empty((2, len(self.spans)))
        self.fixed[0], self.fixed[1] = offset, scale

    def copy(self) -> Signals:
        return replace(self, spans=[*map(copy, self.spans)])

    @property
    def centre(self) -> float:
        return self.place[0] if self.fixed is None else 0.0

    def follow(self, x: Array, clip: bool) -> tuple[Array, Array, Array]:
        """x with wild samples clipped or else missing; the middles and units, before x and after each row."""
        bounds, taken = np.empty((2, len(x) + 1, len(self.spans))), x.copy()
        for column, span in enumerate(self.spans):
            own, wild = span.follow(x[:, column].tolist())
            bounds[:, :, column] = own.T
            if wild:
                low, high = own[wild].T
                margin = span.wild * (high - low)
                taken[wild, column] = (
                    np.clip(x[wild, column], low - margin, high + margin) if clip else np.nan
                )
        if self.fixed is not None:
            bounds[:] = self.fixed[:, None]
            return taken, bounds[0], bounds[1]
        low, high = bounds / 2
        return taken, low + high, (high - low) / self.place[1]

    def scaling(self) -> tuple[Array, Array]:
        """The middles and the units as they stand."""
        _, middle, unit = self.follow(np.empty((0, len(self.spans))), clip=False)
        return middle[0], unit[0]

    def hold(self, x: Array) -> Array:
        """The last known values, before x and after each row."""
        past = np.concatenate([self.last[None], x])
        if (missing := np.isnan(past)).any():
            known = np.where(missing, 0, np.arange(len(past))[:, None])
            past = np.take_along_axis(past, np.maximum.accumulate(known), axis=0)
        self.last = past[-1].copy()
        return past

    def inner(self, x: Array, middle: Array, unit: Array) -> Array:
        result: Array = (x - middle) / np.where(unit != 0, unit, 1) + self.centre
        return result

    def physical(self, inner: Array, middle: Array, unit: Array) -> Array:
        with np.errstate(over="ignore"):
            result: Array = (inner.astype(np.float64) - self.centre) * unit + middle
        return result

    def kept(self, name: str, last: str | None = None) -> dict[str, Array]:
        """What a file must hold, under keys that start with `name`, and the last values under `last`."""
        arrays = {
            name: np.array([[span.low for span in self.spans], [span.high for span in self.spans]]),
            f"{name}_watch": np.array([span.watch() for span in self.spans]),
        }
        if self.fixed is not None:
            arrays[f"{name}_fixed"] = self.fixed
        return arrays | ({last: self.last} if last else {})

    @classmethod
    def resume(cls, kept: Mapping[str, Array], width: int, name: str, last: str = "") -> Signals:
        """Signals that a file has no range for are not scaled."""
        lows, highs = kept.get(name, np.full((2, width), np.nan)).reshape(2, width).tolist()
        watches = kept[f"{name}_watch"].tolist() if f"{name}_watch" in kept else [None] * width
        spans = [Span.resume(*each) for each in zip(lows, highs, watches, strict=True)]
        signals = cls(spans, kept.get(last, np.full(width, np.nan)).reshape(width))
        if f"{name}_fixed" in kept or name not in kept:
            signals.fix(*kept.get(f"{name}_fixed", (0, 1)))
        return signals
