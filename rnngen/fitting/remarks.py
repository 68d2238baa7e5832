"""What a fit says in words: what it chose from the data, and what the user should beware of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rnngen.fitting.dataset import Dataset, Measurements, output_span, standard_scaling
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.survey.findings import Survey
from rnngen.fitting.survey.gains import undecided_inputs
from rnngen.fitting.survey.modal import Start
from rnngen.model import Model, Training
from rnngen.model.training import SetAside
from rnngen.runtime.arrays import Array

_FEWEST_MOVES, _OUTDONE = 12, 0.95
_MOST_ROWS, _MOST_COMPARED, _COLLINEAR = 10, 100_000, 1e-4
# Shares of the output's spread: an error that is no better than the mean's, and a dispute worth a warning.
_USELESS, _DISPUTED = 0.95, 0.15


def findings(model: Model, outcome: Outcome, found: Survey | None, audio: bool) -> Iterator[str]:
    setting = outcome.setting
    if audio and any(setting.delays):
        latency = setting.delays[0]
        yield f"The target was recorded {_count(abs(latency), 'sample')} {'late' if latency > 0 else 'early'}"
    if any(setting.offsets):
        latencies = ", ".join(str(setting.delays[0] + offset) for offset in setting.offsets)
        yield f"The pairs have latencies of {latencies} samples. Each was aligned; the model keeps the first"
    if found is None:
        return
    structure = found.fit.structure
    direct = "feedthrough" if structure.feedthrough else "no feedthrough"
    start = "starts at rest" if structure.start is Start.REST else "needs a free initial state"
    yield f"The best linear model has {_count(structure.order, 'state')} and {direct}, and {start}"
    if setting.noise is not None:
        drifts = model.disturbance is not None and (model.disturbance.pole == 1).any()
        cause = f"An unmeasured disturbance {'drifts' if drifts else 'moves the output'}"
        if found.plant.feedback:
            cause = "The input follows the output, as under a controller"
        yield f"{cause}, so the model was trained on the innovations of a noise model"
    if setting.guarded:
        yield "Each dead time holds one more sample, so that the model cannot learn the controller"


def warnings(
    model: Model,
    training: Training,
    outcome: Outcome,
    found: Survey | None,
    given: Measurements,
    data: Dataset,
) -> Iterator[str]:
    for column in dict.fromkeys(entry.column for entry in training.set_aside):
        entries = [entry for entry in training.set_aside if entry.column == column]
        yield _set_aside(entries, given, len(data.lengths))
    if not model.spec.physical:
        names = given.input_names or [f"column {i}" for i in range(data.u.shape[1])]
        yield from _of_inputs(names, found, data, _outdid_the_survey(model, found))
    yield from _of_training(model, training, outcome, found)
    if found and found.fit.structure.order and outcome.setting.noise is not None:
        return  # The free run's error holds the whole disturbance, however good the model.
    if not model.spec.losses and (useless := _listed(model.output_names, _useless(training, data))):
        yield (
            f"the model predicts {useless} no better than the mean does: "
            "the inputs may not be what drives it, or the spec cannot follow it"
        )


def _of_inputs(names: Sequence[str], found: Survey | None, data: Dataset, outdone: bool) -> Iterator[str]:
    changes = np.count_nonzero(np.diff(data.u, axis=0), axis=0)
    if still := _listed(names, changes == 0):
        yield f"the input is constant in {still}, so the model cannot know the effect of a change there"
    if together := _listed(names, _collinear(data.u)):
        yield f"{together} move together, so the data cannot tell their effects apart"
    if found is None:
        return
    if found.plant.invertible:
        yield (
            "the output seems to oppose the input within the same sample. If a controller set the input, "
            "the model is its inverse: record again, and move the set point"
        )
    if (
        (found.plant.explains or found.plant.feedback)
        and not outdone
        and (undecided := _listed(names, undecided_inputs(found.fit) & (changes > 0)))
    ):
        cure = "move the set point more" if found.plant.feedback else "move each input more, and for longer"
        yield f"the data cannot decide the gain from {undecided}: {cure}"
    spans = np.array([output_span(replace(data, y=column[:, None])) for column in data.u.T])
    if plain := _listed(names, (changes > len(data.u) / 2) & (_FEWEST_MOVES * spans > len(data.u))):
        yield f"the input in {plain} is little more than a ramp or a wave, which hides most dynamics"
    if once := _listed(names, changes == 1):
        yield f"the input steps only once in {once}, so the data cannot show the gain at other levels"


def _outdid_the_survey(model: Model, found: Survey | None) -> bool:
    """Whether much of what the linear model took for noise was curvature, so that its doubts are void."""
    if found is None or (noise := model.disturbance) is None:
        return False
    return bool((noise.innovation < _OUTDONE * np.sqrt(found.fit.variance)).any())


def _of_training(model: Model, training: Training, outcome: Outcome, found: Survey | None) -> Iterator[str]:
    later = [p.name for p in model.spec.parameters if p.stage > outcome.stage and p.size and not p.fixed]
    if left := ", ".join(later):
        cause = f"training {left} gave no reliable gain"
        if outcome.cut_short:
            cause = f"the fit ended before it reached {left}"
        yield f"{cause}, so they keep their initial values"
    if found and found.plant.cut_short and training.reason != "interrupted":
        yield (
            "the search for the order and the dead times stopped for want of time: "
            "a longer time limit may find a better model"
        )
    if outcome.dispute > _DISPUTED:
        yield (
            f"models that fit the data about as well differ by {outcome.dispute:.0%} on new input of the "
            "same kind, so the data does not decide the model: record more of it"
        )


def _useless(training: Training, data: Dataset) -> Array:
    assert training.rmse is not None
    held = training.validation_rmse
    y = np.where(data.weight > 0, data.y, np.nan)
    errors = training.rmse if held is None else np.fmax(training.rmse, held)
    return np.asarray((errors > _USELESS * standard_scaling(y).scale) & (np.nanmax(y, 0) > np.nanmin(y, 0)))


def _set_aside(entries: list[SetAside], given: Measurements, records: int) -> str:
    def place(entry: SetAside) -> str:
        rows = given.rows[entry.record] if given.rows else None
        row = (entry.sample if rows is None else int(rows[entry.sample])) + 1
        return f"{row}{f' of record {entry.record + 1}' * (records > 1)} ({entry.value:g})"

    places = ", ".join(map(place, entries[:_MOST_ROWS])) + ", ..." * (len(entries) > _MOST_ROWS)
    return (
        f"set aside {_count(len(entries), 'value')} of {entries[0].column} as error codes or outliers, "
        f"in data row{'s' * (len(entries) > 1)} {places}"
    )


def _collinear(u: Array) -> Array:
    scaled = standard_scaling(u).to_inner(u[:: 1 + len(u) // _MOST_COMPARED])
    sizes, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    return np.asarray(
        (np.square(axes[:, sizes < _COLLINEAR]).sum(axis=1) > 0.01) & (np.ptp(scaled, axis=0) > 0)
    )


def _listed(names: Sequence[str], chosen: Array) -> str:
    return ", ".join(name for name, wanted in zip(names, chosen, strict=True) if wanted)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
