"""What a fit says in words: what it chose from the data, and what the user should beware of."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from rnngen.fitting.dataset import Dataset, Measurements
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.survey.findings import UNDECIDED, Survey
from rnngen.fitting.survey.gains import gain_doubts
from rnngen.fitting.survey.modal import Start
from rnngen.model import Model, Training
from rnngen.model.training import SetAside
from rnngen.runtime.weights import stages

_MOST_ROWS = 10
# An error of this share of the output's spread is no better than the mean's.
_USELESS = 0.95


def findings(model: Model, outcome: Outcome, found: Survey | None, audio: bool) -> Iterator[str]:
    setting = outcome.setting
    if audio and any(setting.delays):
        yield f"The target was recorded {abs(setting.delays[0])} samples {'late' if setting.delays[0] > 0 else 'early'}"
    if found is None:
        return
    structure = found.fit.structure
    direct = "feedthrough" if structure.feedthrough else "no feedthrough"
    start = "starts at rest" if structure.start is Start.REST else "needs a free initial state"
    yield f"The best linear model has {structure.order} state{'s' * (structure.order != 1)} and {direct}, and {start}"
    if setting.noise is not None:
        drifts = model.disturbance is not None and (model.disturbance.pole == 1).any()
        cause = (
            "The input follows the output, as under a controller"
            if found.plant.feedback
            else f"An unmeasured disturbance {'drifts' if drifts else 'moves the output'}"
        )
        yield f"{cause}, so the model was trained on the innovations, beside a noise model"
    if setting.guarded:
        yield "The dead times include the one sample that the plant takes to respond, so that the model cannot learn the controller"


def warnings(
    model: Model, training: Training, outcome: Outcome, found: Survey | None, given: Measurements, data: Dataset
) -> Iterator[str]:
    spec = model.spec
    for column, entries in groupby(sorted(training.set_aside, key=lambda each: each.column), lambda each: each.column):
        yield _set_aside(column, list(entries), given, len(data.lengths))
    still = np.ptp(data.u, axis=0) == 0
    if not spec.physical and still.any():
        columns = ", ".join(given.input_names[i] if given.input_names else f"column {i}" for i in np.flatnonzero(still))
        yield f"the input is constant in {columns}, so the model cannot know the effect of a change there"
    if left := ", ".join(p.name for p in spec.parameters if p.stage > outcome.stage and p.size and not p.fixed):
        cause = f"the fit ended before it reached {left}" if outcome.cut_short else f"training {left} gave no reliable gain"
        yield f"{cause}, so they keep their initial values"
    if found and found.plant.cut_short and training.reason != "interrupted":
        yield "the search for the order and the dead times stopped for want of time: a longer time limit may find a better model"
    if found and not spec.physical:
        yield from _undecided(model, outcome, found, data, still)
    if not spec.losses and not (found and found.plant.feedback):
        spread = np.nanstd(np.where(data.weight > 0, data.y / np.abs(model.output_scaling.scale), np.nan), axis=0)
        errors = training.rmse if training.validation_rmse is None else np.fmax(training.rmse, training.validation_rmse)
        useless = (errors / np.abs(model.output_scaling.scale) > _USELESS * spread) & (spread > 1e-9)
        if names := ", ".join(np.array(model.output_names)[useless]):
            yield f"the model predicts {names} no better than the mean does: the inputs may not be what drives it, or the spec cannot follow it"


def _undecided(model: Model, outcome: Outcome, found: Survey, data: Dataset, still: np.ndarray) -> Iterator[str]:
    if found.plant.explains or found.plant.feedback:
        doubts = np.nan_to_num(gain_doubts(found.fit), nan=np.inf).max(axis=0)
        if names := ", ".join(np.array(model.input_names)[(doubts > UNDECIDED) & ~still]):
            cure = "change the set point more" if found.plant.feedback else "move each input more, on its own and for longer"
            yield f"the data cannot decide the gain from {names}: {cure}"
    steps = np.count_nonzero(np.diff(data.u, axis=0), axis=0) == 1
    if len(stages(model.spec)) > 1 or outcome.loss.network.n_weights and not found.fit.structure.order < 0:
        if names := ", ".join(np.array(model.input_names)[steps]):
            yield f"{names} steps only once, so the model assumes that the plant has the same gain at other levels"


def _set_aside(column: str, entries: list[SetAside], given: Measurements, records: int) -> str:
    def place(entry: SetAside) -> str:
        rows = given.rows[entry.record] if given.rows else None
        row = (entry.sample if rows is None else int(rows[entry.sample])) + 1
        return f"{row}{f' of record {entry.record + 1}' * (records > 1)} ({entry.value:g})"

    places = ", ".join(map(place, entries[:_MOST_ROWS])) + ", ..." * (len(entries) > _MOST_ROWS)
    many = len(entries) > 1
    what = f"{len(entries)} values of {column} look like error codes or outliers, and were" if many else f"a value of {column} looks like an error code or an outlier, and was"
    return f"{what} set aside: data row{'s' * many} {places}"
