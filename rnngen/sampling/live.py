"""Follows the time stamps of a stream, whose rows cannot be sorted or seen in advance."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rnngen.errors import DataError, warn
from rnngen.sampling.column import Clock
from rnngen.sampling.gaps import forward_fill
from rnngen.sampling.grid import NO_TIME, grid_of
from rnngen.sampling.record import Floats, Record

_FIRST_STEPS, _STEPS_FOR_A_RATE = 5, 200
_LONGEST_PAUSE = 1000


class StreamFollower:
    """Puts a missing sample in the place of each lost row. The first rows give the step."""

    def __init__(self, clock: Clock, input_gaps: bool) -> None:
        self._clock, self._input_gaps = clock, input_gaps
        self._recent: list[float] = []
        self._step = self._sample_time = 0.0
        self._last_time: Floats | None = None
        self._last_input: Floats | None = None
        self._known = self._warned = False

    def follow(self, piece: Record, times: Floats, place: Callable[[int], str]) -> Record:
        """The piece with its lost rows put back as missing. `times` holds the clock's columns."""
        past = np.concatenate([times[:1] if self._last_time is None else self._last_time, times])
        if (seconds := self._clock.times(past)) is not None:
            steps = np.diff(seconds)
            steps[0] = np.nan if self._last_time is None else steps[0]
            self._last_time = times[-1:]
            piece = self._with_lost_rows(piece, steps, place)
        return piece if self._input_gaps else self._forward_filled(piece, place)

    def _forward_filled(self, piece: Record, place: Callable[[int], str]) -> Record:
        """Holds the last known value of each missing input, since the next has not come."""
        u = np.concatenate([piece.u[:1] if self._last_input is None else self._last_input, piece.u])
        if (missing := np.isnan(u)).any():
            if missing[0].any():
                raise DataError(f"{place(0)}: an input is missing, and has no earlier value to hold.")
            warn(f"{piece.origin}: missing inputs hold their last value.")
            u = forward_fill(u)
        self._last_input = u[-1:]
        return replace(piece, u=u[1:])

    def _with_lost_rows(self, piece: Record, steps: Floats, place: Callable[[int], str]) -> Record:
        if (backward := steps < 0).any():
            raise DataError(
                f"{place(int(backward.argmax()))}: the time goes back. Send the oldest first. {NO_TIME}"
            )
        usual = np.full(len(steps), self._step)
        for row in np.flatnonzero(~np.isnan(steps)).tolist():
            self._recent.append(steps[row])
            if len(self._recent) == _STEPS_FOR_A_RATE or (
                len(self._recent) == _FIRST_STEPS and not self._known
            ):
                usual[row:] = self._step = self._estimate_step(place(row))
        piece = replace(piece, sample_time=self._sample_time or piece.sample_time)
        # Nothing shows yet whether a late row will be made up for, so a gap must be nearly a whole step.
        spans = steps / np.where(usual > 0, usual, np.nan)
        lost = np.nan_to_num(spans - 0.75).clip(0, _LONGEST_PAUSE).astype(int)
        if not lost.any():
            return piece
        if not self._warned:
            self._warned = True
            warn(f"{place(int((lost > 0).argmax()))}: rows are lost before this one, and count as missing.")
        rows = np.full(len(lost) + lost.sum(), -1)
        rows[np.cumsum(lost + 1) - 1] = np.arange(len(lost))
        return piece.rearranged(rows)

    def _estimate_step(self, place: str) -> float:
        """The step that gaps are judged by: 0 for a clock that ticks more slowly than the samples come."""
        steps, median = np.array(self._recent), float(np.median(self._recent))
        if len(steps) < _STEPS_FOR_A_RATE:
            self._sample_time = median if np.ptp(steps) < 0.001 * median else 0.0
            return median
        self._recent = []
        if not self._known:
            self._known = True
            self._sample_time = grid_of(np.cumsum([0, *steps]), lambda _: f"{place} or above").step or 0.0
            return self._sample_time if median else 0.0
        # Jitter and lost rows leave the mean of the usual steps alone.
        usual = steps[steps <= 1.75 * self._step]
        if self._step and not (len(usual) > len(steps) / 10 and 0.9 < usual.mean() / self._step < 1.1):
            raise DataError(f"{place}: the time step has gone from {self._step:g} to {median:g}. {NO_TIME}")
        return self._step
