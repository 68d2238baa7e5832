"""Runs a model on records, and scores its outputs against the measured ones.

The rule: run freely from all of the input and the first few measured outputs, and score the samples after.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnngen.data import Record
from rnngen.errors import DataError
from rnngen.model import Model
from rnngen.report.arx import ArxModel
from rnngen.runtime.arrays import Array
from rnngen.sampling.rates import require_rate
from rnngen.sampling.record import by_source

_USUAL_INIT = 50


@dataclass(frozen=True, eq=False)
class Scores:
    """One value for each output: infinite if the model diverged, NaN if there is nothing to judge by."""

    rmse: Array
    nrmse: Array  # the RMSE over the measured output's standard deviation
    esr: Array  # the error-to-signal ratio: the error's energy over the measured output's

    @property
    def fit(self) -> Array:
        """In percent: 100 is exact, and 0 is as good as the mean."""
        return np.asarray(100 * (1 - self.nrmse))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Measured and predicted outputs, records end to end. `y` is NaN if missing or of weight zero."""

    name: str
    one_step: bool
    lengths: list[int]
    inits: list[int]  # how many of each record's first samples are not scored
    u: Array
    y: Array
    predicted: Array
    linear: Array | None
    arx: Array | None = None
    audio: bool = False

    @cached_property
    def scored(self) -> Array:
        """Which entries of y count."""
        late = [np.arange(length) >= init for length, init in zip(self.lengths, self.inits, strict=True)]
        return np.asarray(np.concatenate(late)[:, None] & ~np.isnan(self.y))

    @cached_property
    def residuals(self) -> Array:
        with np.errstate(all="ignore"):
            return np.where(self.scored, self.y - self.predicted, np.nan)

    @cached_property
    def scores(self) -> Scores:
        return self._scores_of(self.predicted)

    @cached_property
    def linear_scores(self) -> Scores | None:
        return None if self.linear is None else self._scores_of(self.linear)

    @cached_property
    def arx_scores(self) -> Scores | None:
        return None if self.arx is None else self._scores_of(self.arx)

    @property
    def baseline_scores(self) -> dict[str, Scores]:
        both = {"linear": self.linear_scores, "ARX": self.arx_scores}
        return {label: scores for label, scores in both.items() if scores}

    def scores_for(self, rmse: Array) -> Scores:
        """Errors of this size, relative to these outputs."""
        spread, power = np.full((2, self.y.shape[1]), np.nan)
        with np.errstate(all="ignore"):
            for column in np.flatnonzero(self.scored.any(axis=0)):
                y = self.y[self.scored[:, column], column]
                spread[column] = y.std() if np.ptp(y) else np.nan
                power[column] = np.mean(np.square(y)) or np.nan
            return Scores(rmse, rmse / spread, np.square(rmse) / power)

    def _scores_of(self, outputs: Array) -> Scores:
        rmse = np.full(self.y.shape[1], np.nan)
        for column in np.flatnonzero(self.scored.any(axis=0)):
            y, guess = (values[self.scored[:, column], column] for values in (self.y, outputs))
            with np.errstate(all="ignore"):
                error = np.sqrt(np.mean(np.square(y - guess)))
            rmse[column] = error if np.isfinite(error) else np.inf
        return self.scores_for(rmse)


def usual_init(length: int) -> int:
    return min(_USUAL_INIT, length // 10)


def inits_for(records: Sequence[Record], init: int | None) -> list[int]:
    """How many first outputs set each record's state: `init` if it fits, or else a tenth, up to 50."""
    return [usual_init(len(r.u)) if init is None or init >= len(r.u) else init for r in records]


def require_samples_after(init: int, records: Sequence[Record]) -> None:
    for source in by_source(records):
        if init >= (longest := max(len(record.u) for record in source)):
            raise DataError(
                f"{source[0].origin} has {longest} samples, so none is left after the first {init} "
                "have set the state. Choose a smaller init."
            )


def conformed(record: Record, inputs: Sequence[str], outputs: Sequence[str], step: float | None) -> Record:
    """The record with its columns in the order of these names. It must fit them, and this time step."""
    found = len(record.input_names), len(outputs if record.y is None else record.output_names)
    if found != (len(inputs), len(outputs)):
        raise DataError(
            f"{record.origin} gives {found[0]} input and {found[1]} output columns, "
            f"but the model has {len(inputs)} and {len(outputs)}."
        )
    require_rate(record, step)
    return record.in_order_of(inputs, outputs)


def short_name(record: Record) -> str:
    """The file's name without its folder, since a report is passed on."""
    return os.path.basename(record.origin)


def measured(record: Record) -> Array:
    if record.y is None:
        raise DataError(f"{record.origin} has no measured outputs.")
    return record.y if record.weight is None else np.where(record.weight[:, None] > 0, record.y, np.nan)


def outputs_for(model: Model, record: Record, init: int, one_step: bool) -> Array:
    with np.errstate(all="ignore"):
        if one_step:
            return np.asarray(model.one_step(measured(record), record.u if record.input_names else None))
        u = record.u if record.input_names else len(record.u)
        return np.asarray(model.predict(u, measured(record)[:init] if init else None))


def _end_to_end(parts: list[Array]) -> Array:
    """One long record is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def compare(
    name: str,
    model: Model,
    records: Sequence[Record],
    inits: Sequence[int],
    one_step: bool = False,
    linear: Model | None = None,
    arx: ArxModel | None = None,
) -> Comparison:
    def run(which: Model) -> Array:
        pairs = zip(records, inits, strict=True)
        return _end_to_end([outputs_for(which, record, init, one_step) for record, init in pairs])

    def run_arx(which: ArxModel) -> Array:
        known = (measured(r)[: None if one_step else init] for r, init in zip(records, inits, strict=True))
        return _end_to_end([which.predict(r.u, y) for r, y in zip(records, known, strict=True)])

    return Comparison(
        name,
        one_step,
        [len(record.u) for record in records],
        list(inits),
        _end_to_end([record.u for record in records]),
        _end_to_end([measured(record) for record in records]),
        run(model),
        run(linear) if linear and (linear.reads_targets or not one_step) else None,
        # Only a series' ARX model was chosen to look one step ahead.
        run_arx(arx) if arx and not (one_step and model.input_names) else None,
        all(record.audio for record in records),
    )
