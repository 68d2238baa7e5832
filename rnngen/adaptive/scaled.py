"""Lets a learner work in physical units, and go back to a checkpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import cache

import numpy as np

from rnngen.adaptive.outliers import outside
from rnngen.adaptive.scaler import RunningScaler
from rnngen.learning.learner import DivergenceError, Learner
from rnngen.runtime.arrays import Array
from rnngen.spec import model
from rnngen.spec.model import Expr, Spec

# In standard deviations of a model's training data. Its learner is safe within so many.
_REACH = 4.0
_CLOSE = 0.5  # in the same unit; a model that predicts so closely is right at any reach
_RUNAWAY = 2.0  # times the reach, and the target
_BLOCK = 1024  # samples that are searched for one out of reach at once


class ScaledLearner:
    """Its rows of samples hold `nu` inputs and then the targets. A `series` has no inputs of its own."""

    u: RunningScaler
    y: RunningScaler

    def __init__(self, learner: Learner, saved: Mapping[str, Array]) -> None:
        self.learner, self.series = learner, "last" in saved
        self.nu = 0 if self.series else learner.net.n_inputs
        # Logistic outputs lie between 0 and 1.
        self._place = (0.5, 0.4) if _ends_in_logistic(learner.net.spec) else (0.0, 0.8)
        self._skipped: list[int] = []  # outputs whose last target was skipped
        self._fallback_weights = saved.get("anchor", np.empty(0))  # empty if there are none
        self._last_key = "last" if self.series else "held"
        self._restore(saved)

    def run(self, rows: Array) -> Array:
        """The outputs, each from before its own target."""
        if self._safe is None or not np.count_nonzero(outside(rows, self._safe)):
            return self._learn(rows)
        pieces: list[Array] = []
        done = 0
        try:
            while done < len(rows):
                piece = rows[done : done + _BLOCK]
                far: Array = np.count_nonzero(outside(piece, self._safe), axis=1) > 0
                if far[0]:
                    pieces.append(self._learn_far(piece[:1]))
                else:
                    pieces.append(self._learn(piece[: far.argmax() or None]))
                done += len(pieces[-1])
        except DivergenceError as error:
            error.outputs = np.concatenate([*pieces, error.outputs])
            raise
        return np.concatenate(pieces)

    def _learn_far(self, row: Array) -> Array:
        """Moves a model's scaling to a row beyond its reach, whose innovation would throw the weights."""
        outputs, (middle, unit) = self.predict(row), self._scaling()
        far, errors = np.abs((row[0] - middle) / unit), row[0, self.nu :] - outputs[0]
        size = np.abs(errors / unit[self.nu :])
        # A runaway prediction is no offset: it lies further out than its target.
        offset = (size > _REACH) & (size < 2 * far[self.nu :])
        # Nor is a spike, so the first such target is skipped.
        first = offset & ~np.isin(np.arange(len(size)), self._skipped)
        row = np.where(np.r_[np.zeros(self.nu, bool), first], np.nan, row)
        # An offset leaves the dynamics as they were, so the scaling takes all of it.
        middle[self.nu :] += (shift := np.where(offset & ~first, errors, 0))
        # One factor for the signals and the state leaves a linear model as it was.
        zoom = np.fmax.reduce(np.abs((row[0] - middle) / unit) / _REACH, initial=1)
        zoom = zoom if (size > _CLOSE).any() else 1
        self.u.move(shift if self.series else 0, zoom)
        self.y.move(shift, zoom)
        self.learner.state = self.learner.state / zoom
        self._restore(self.to_arrays())
        self._learn(row)
        self._skipped += np.flatnonzero(first).tolist()
        return outputs

    def _scaling(self) -> Array:
        return np.hstack([np.array(self.u.scaling())[:, : self.nu], self.y.scaling()])

    def _learn(self, rows: Array) -> Array:
        """An update can push a pole past 1. When the outputs run away, the model's own weights come back."""
        if not len(self._fallback_weights):
            return self._update(rows)
        pieces, done = list[Array](), 0
        while True:
            piece, signals = rows[done : done + _BLOCK], (copy(self.u), copy(self.y), self._skipped)
            count, failure = self.learner.samples, None
            try:
                outputs = self._update(piece)
            except DivergenceError as error:
                outputs, failure = error.outputs, error
            if (good := self._before_runaway(piece, outputs)) < len(outputs):
                self.u, self.y, self._skipped = signals
                self._scaled(piece[:good])
                self.learner.samples, self.learner.w = count + good, self._fallback_weights
                self.learner.restart()
                # That prediction has been made. Its target must not choose another in its place.
                self._update(piece[good : good + 1])
                outputs = outputs[: good + 1]
            elif failure:
                failure.outputs = np.concatenate([*pieces, outputs])
                raise failure
            pieces.append(outputs)
            if (done := done + len(outputs)) == len(rows):
                return np.concatenate(pieces)

    def _before_runaway(self, rows: Array, outputs: Array) -> int:
        """How many outputs come before one that is far beyond both the model's range and its target."""
        assert self.y.fixed is not None
        middle, unit = self.y.fixed
        if not (far := np.abs((outputs - middle) / unit) / _RUNAWAY).max(initial=0) > _REACH:
            return len(outputs)
        away = (far > np.maximum(np.abs((rows[: len(far), self.nu :] - middle) / unit), _REACH)).any(axis=1)
        return int(away.argmax()) if away.any() else len(outputs)

    def _update(self, rows: Array) -> Array:
        u, y, middle, unit = self._scaled(rows)

        def physical(outputs: Array) -> Array:
            # A sample's own target must not reach its prediction through the scale.
            return self.y.physical(outputs, middle[: len(outputs)], unit[: len(outputs)])

        try:
            return physical(self.learner.run(u, y))
        except DivergenceError as error:
            error.outputs = physical(error.outputs)
            raise

    def _scaled(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """Moves the scaling on, and gives the learner's u and y, and the outputs' middles and units."""
        targets = rows[:, self.nu :]
        if self._skipped:
            self._skipped = [output for output in self._skipped if np.isnan(targets[:, output]).all()]
        middle, unit = self.y.follow(targets)
        return self._inputs(self.u, rows), self.y.inner(targets, middle[1:], unit[1:]), middle, unit

    def predict(self, rows: Array) -> Array:
        """The outputs for rows with no targets. Nothing changes."""
        return self.y.physical(self.learner.predict(self._inputs(copy(self.u), rows)), *self.y.scaling())

    def bounds(self, checkpoint: Mapping[str, Array] | None = None) -> Array:
        """The lows and highs of the values taken so far, or up to a checkpoint."""
        u, y = (checkpoint["u"], checkpoint["y"]) if checkpoint else (self.u.bounds, self.y.bounds)
        return np.concatenate([u[:, : self.nu], y], axis=1)

    def to_arrays(self) -> dict[str, Array]:
        """The scaling, as the constructor takes it."""
        saved = self.u.to_arrays("u", self._last_key) | self.y.to_arrays("y")
        return saved | {"skipped": np.array(self._skipped, float), "anchor": self._fallback_weights}

    def checkpoint(self) -> dict[str, Array]:
        """All that samples change, for `roll_back`."""
        now = self.learner.snapshot()
        return self.to_arrays() | now.memory | {"w": now.w, "samples": np.array(float(now.samples))}

    def roll_back(self, checkpoint: Mapping[str, Array]) -> None:
        self._restore(checkpoint)
        self.learner.w, self.learner.samples = checkpoint["w"], int(checkpoint["samples"])
        self.learner.native.restore(checkpoint)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Whatever the block learns is forgotten."""
        now = self.checkpoint()
        try:
            yield
        finally:
            self.roll_back(now)

    def _restore(self, saved: Mapping[str, Array]) -> None:
        self.u = RunningScaler.from_arrays(saved, self.learner.net.n_inputs, "u", self._last_key)
        self.y = RunningScaler.from_arrays(saved, self.learner.net.n_outputs, "y")
        self.u.place = self.y.place = self._place
        self._skipped = [*map(int, saved.get("skipped", ()))]
        middle, unit = self._scaling()
        self._safe = middle + np.outer([-_REACH, _REACH], np.abs(unit)) if self.y.trained else None

    def _inputs(self, signals: RunningScaler, rows: Array) -> Array:
        filled = signals.hold(rows)[:-1] if self.series else signals.hold(rows[:, : self.nu])[1:]
        middle, unit = signals.follow(filled)
        inner = signals.inner(filled, middle[1:], unit[1:])
        inner[np.isnan(inner)] = signals.centre
        return inner


def _ends_in_logistic(spec: Spec) -> bool:
    """Whether a sigmoid reaches an output through nothing but sums and plain factors."""
    equations = {equation.name: equation.value for equation in spec.equations}

    @cache
    def logistic(x: Expr) -> bool:
        match x:
            case model.Name():
                return x.name in equations and logistic(equations[x.name])
            case model.Select() | model.Reshape():
                return logistic(x.operand)
            case model.Concat() | model.Call(function="add"):
                return any(map(logistic, x.operands))
            case model.Call(function="mul"):
                signals = [a for a in x.operands if not isinstance(a, model.Name) or a.name in equations]
                return bool(signals) and all(logistic(a) or isinstance(a, model.Number) for a in signals)
        return isinstance(x, model.Call) and x.function == "sigmoid"

    return any(logistic(equations[name]) for name in spec.outputs)
