"""Keeps outliers from a learner, and replays them from a checkpoint if they prove real."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf

import numpy as np

from rnngen.adaptive import outliers
from rnngen.adaptive.hypotheses import OutlierTest
from rnngen.adaptive.scaled import ScaledLearner
from rnngen.learning.learner import DivergenceError
from rnngen.runtime.arrays import Array

_FIRST = 32  # values of a signal, which have only each other to be measured by
_LAGS = 16  # samples after the dead time within which a target must respond to an input
_WINDOW = 1024  # samples; when it is full, the older half is settled
_REVIEW = 128  # samples between decisions at most, since a range may grow to take in earlier outliers
_BLOCK = 8192  # samples that are searched for an outlier at once


class OutlierGate:
    """`rows` are the samples since the checkpoint, and `aside` marks what the learner has not had of them.

    Every decision is made at a set sample, so that it does not depend on how the stream is cut into calls.
    """

    def __init__(self, scaled: ScaledLearner, wild: float, saved: Mapping[str, Array]) -> None:
        self.scaled, self.wild = scaled, wild
        self._lags = min(_LAGS + max((0, *scaled.learner.net.spec.delays)), _WINDOW // 2)
        empty = np.empty((0, scaled.bounds().shape[1]))
        self.rows = saved.get("rows", empty).reshape(-1, empty.shape[1])
        self.aside = saved.get("aside", empty).reshape(self.rows.shape) != 0
        # An older file's checkpoint comes without the rows to replay from it.
        keys = [key for key in saved if key.startswith("checkpoint.") and "rows" in saved]
        self._checkpoint = {key.partition(".")[2]: saved[key] for key in keys}
        self.counts = np.zeros(empty.shape[1], int)  # of the outliers that are settled
        self._settled: list[tuple[int, Array]] = []  # `aside` for the last call, by the first sample's number
        self._refresh()

    def to_arrays(self) -> dict[str, Array]:
        """The arrays that the constructor takes."""
        arrays = {f"checkpoint.{name}": x for name, x in self._checkpoint.items()}
        return arrays | {"rows": self.rows, "aside": self.aside.astype(np.float32)}

    def last_aside(self, count: int) -> Array:
        """The marks of the last rows, back to those that were in the window before the last call."""
        now, marks = self.scaled.learner.samples, np.zeros((count, len(self.counts)), bool)
        for first, aside in [*self._settled, (now - len(self.aside), self.aside)]:
            marks[first - now + count :][: len(aside)] = aside
        return marks

    def run(self, rows: Array) -> Array:
        """The outputs, each from before its own target."""
        self._settled = []
        if not len(self.rows) and len(rows) <= _BLOCK and not self._may_stop(rows):
            return self.scaled.run(rows)
        outputs, done = np.empty((len(rows), rows.shape[1] - self.scaled.nu)), 0
        before = self.scaled.learner.samples
        try:
            while done < len(rows):
                most = _REVIEW - len(self.rows) % _REVIEW if len(self.rows) else _BLOCK
                taken = self._advance(rows[done : done + most])
                outputs[done : done + len(taken)] = taken
                done += len(taken)
        except DivergenceError as error:
            # It may have come in a replay, of samples whose outputs have been given.
            fresh = error.outputs[: None if error.sample > before + done else 0]
            error.outputs = np.concatenate([outputs[:done], fresh])
            self._settle(len(self.rows))
            raise
        return outputs

    def predict(self, rows: Array) -> Array:
        """The outputs for rows with no targets. Nothing changes."""
        # A forecast has no targets to test its inputs by, and a fixed scaling comes to no harm from them.
        forecast = len(rows) > 1 and self.scaled.u.fixed is not None
        if forecast or not (self._may_stop(rows) or self._is_tentative()):
            return self.scaled.predict(rows)
        with self.scaled.undone():
            return OutlierGate(self.scaled, self.wild, self.to_arrays()).run(rows)

    def _may_stop(self, rows: Array) -> bool:
        return bool(np.count_nonzero(outliers.outside(rows, self._limits)))

    def _refresh(self) -> None:
        """A range only grows, so its gate may be trusted until a value falls outside."""
        # A signal without a range yet gets its limits reversed, so that every value stops.
        self._limits = np.outer([-inf, inf], np.ones(len(self.counts)))
        if self.wild < inf:
            limits = outliers.limits(self.scaled.bounds(), self.wild)
            self._limits = np.where(self._seen() < _FIRST, -self._limits, limits)

    def _seen(self) -> Array:
        """How many values each signal has had. One with a range from before the window has had plenty."""
        bounds = self.scaled.bounds(self._checkpoint)
        return np.where(np.isnan(bounds[0]), (~np.isnan(self.rows)).sum(axis=0), inf)

    def _advance(self, rows: Array) -> Array:
        """The outputs for the rows before the next decision, or else for the row that it is made at."""
        self._refresh()
        due = np.asarray(outliers.outside(rows, self._limits).any(axis=1))
        # The response to an input's outlier is tested when it has had time to come.
        tests = outliers.onsets(self.aside[:, : self.scaled.nu]) + self._lags - len(self.rows)
        due[0] |= self._is_tentative()
        count = min([*np.flatnonzero(due)[:1], *tests[tests >= 0], len(rows)])
        if count:
            rows, aside = rows[:count], np.zeros((count, rows.shape[1]), bool)
        else:
            rows, self._checkpoint = rows[:1], self._checkpoint or self.scaled.checkpoint()
            aside = outliers.outside(rows, outliers.limits(self.scaled.bounds(), self._margins()))
        outputs = self.scaled.run(np.where(aside, np.nan, rows))
        if self._checkpoint:
            self.rows, self.aside = np.concatenate([self.rows, rows]), np.concatenate([self.aside, aside])
            if not count:
                fixed = self.scaled.u.fixed is not None
                outputs = self._test().tentative(outputs, self.aside, self.scaled.bounds(), fixed)
            if not count or len(self.rows) % _REVIEW == 0:
                self._decide()
            if len(self.rows) == _WINDOW:
                self._settle(_WINDOW // 2)
            if not self.aside.any() and not any(0 < seen < _FIRST for seen in self._seen()):
                self._settle(len(self.rows))
        return outputs

    def _is_tentative(self) -> bool:
        """Whether the next prediction may use outliers that are still aside."""
        nu, fixed = self.scaled.nu, self.scaled.u.fixed is not None
        return bool(
            len(self.rows) and self.aside[-self._lags :, :nu].any() and (fixed or self.aside[-1, nu:].any())
        )

    def _test(self) -> OutlierTest:
        return OutlierTest(self.rows, self.scaled.nu, self._margins(), self._try, self._lags)

    def _margins(self) -> Array:
        """The gate's margins. Among a signal's first values, only a code can be told from the rest."""
        return np.where(self._seen() < _FIRST, max(self.wild, outliers.FAR), self.wild)

    def _decide(self) -> None:
        """Marks the window afresh, and replays it if a mark has changed."""
        bounds, known = self.scaled.bounds(), ~np.isnan(self.rows)
        for column in np.flatnonzero((self._seen() <= _FIRST) & known[-1]):
            bounds[:, column] = outliers.middle_third(self.rows[known[:, column], column])
        aside = self._test().glitches(bounds)
        if (aside != self.aside).any():
            self.aside = aside
            self._replay(aside)
        self._refresh()

    def _replay(self, aside: Array) -> Array:
        self.scaled.roll_back(self._checkpoint)
        return self.scaled.run(np.where(aside, np.nan, self.rows[: len(aside)]))

    def _try(self, aside: Array) -> Array:
        """The outputs under a hypothesis. Nothing changes."""
        with self.scaled.undone(), suppress(DivergenceError):
            return self._replay(aside)
        return np.array(inf)

    def _settle(self, count: int) -> None:
        """Makes the marks of the first rows final, and moves the checkpoint past them."""
        if count < len(self.rows):
            with self.scaled.undone():
                self._replay(self.aside[:count])
                self._checkpoint = self.scaled.checkpoint()
        else:
            self._checkpoint = {}
        self._settled.append((self.scaled.learner.samples - len(self.rows), self.aside[:count]))
        self.counts = self.counts + self.aside[:count].sum(axis=0)
        self.rows, self.aside = self.rows[count:], self.aside[count:]
