"""Makes the `Model` from what training left."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rnngen.fitting import remarks, splits
from rnngen.fitting.dataset import Dataset, Measurements
from rnngen.fitting.disturbance import disturbance_in
from rnngen.fitting.options import Options
from rnngen.fitting.outcome import Outcome
from rnngen.fitting.runner import TaskRunner
from rnngen.fitting.setting import Setting
from rnngen.fitting.states import prior_of
from rnngen.fitting.survey import outliers
from rnngen.fitting.survey.filters import shifted
from rnngen.fitting.survey.findings import Survey
from rnngen.model import Model, Training
from rnngen.model.delays import delayed
from rnngen.model.training import SetAside
from rnngen.runtime.arrays import Array
from rnngen.sampling.rates import same_rate
from rnngen.system import Scaling

# Samples of silence that an audio model settles on, and of output that a late start's state is fitted to.
_SILENCE, _HEAD = 1 << 16, 200


@dataclass(frozen=True, eq=False)
class Origin:
    """What a fit was given."""

    given: Measurements
    raw: Dataset
    marked: Array  # the values of u and then y that were set aside
    scalings: tuple[Scaling, Scaling]
    earlier: Model | None


def finished_model(
    outcome: Outcome, found: Survey | None, origin: Origin, options: Options, runner: TaskRunner
) -> Model:
    loss, given, earlier = outcome.loss, origin.given, origin.earlier
    clean, errors = outliers.without(origin.raw, origin.marked), loss.errors(outcome.x)
    w, states = loss.parts(outcome.x)
    model = Model(
        loss.network,
        w,
        input_scaling=origin.scalings[0],
        output_scaling=origin.scalings[1],
        input_names=earlier.input_names if earlier and not given.input_names else given.input_names,
        output_names=earlier.output_names if earlier and not given.output_names else given.output_names,
        sample_time=earlier.sample_time if earlier and not given.sample_time else given.sample_time,
        state=states[0],
        prior=prior_of(loss, outcome.x),
        disturbance=None if loss.network.spec.losses else disturbance_in(loss.data, -errors),
        input_range=_input_range(clean.u, earlier),
    )
    unit, held = np.abs(origin.scalings[1].scale), outcome.held_squares
    training = Training(
        method=outcome.method,
        reason="interrupted" if runner.interrupt.is_set() else outcome.reason,
        seed=options.seed,
        seconds=runner.seconds,
        starts=outcome.starts,
        l2=outcome.l2,
        l1=options.l1,
        history=outcome.history[: options.max_iter, 0],
        validation_history=outcome.history[: options.max_iter, 1],
        rmse=np.sqrt(np.average(errors**2, axis=0, weights=loss.data.weight)) * unit,
        validation_rmse=None if held is None else np.sqrt(held[0] / held[1]) * unit,
        standard_errors=outcome.standard_errors,
        search=outcome.search,
        criterion="free run" if outcome.setting.noise is None else "innovations",
        findings=tuple(remarks.findings(model, outcome, found, given.audio)),
        set_aside=_set_aside(model, origin),
    )
    warnings = remarks.warnings(model, training, outcome, found, given, clean)
    training = replace(training, warnings=(*outcome.warnings, *warnings))
    state = _settled(model) if given.audio else _before_late_start(model, outcome.setting, clean)
    fields: dict[str, Any] = model.fields() | {"state": state}
    model = Model(**fields, time_step=_time_step(given, earlier), training=training)
    return delayed(model, outcome.setting.delays, 0 * clean.u[0] if given.audio else clean.u[0])


def _settled(model: Model) -> Array:
    """The state after a long silence. A clip may be cut in mid-note, and its first state would click."""
    silence = np.tile(model.input_scaling.to_inner(np.zeros(model.network.n_inputs)), (_SILENCE, 1))
    state = model.network.simulate(model.w, silence, model.state, True)[1]
    return np.asarray(state if silence.size and np.isfinite(state).all() else model.state)


def _before_late_start(model: Model, setting: Setting, data: Dataset) -> Array:
    """The state at the first sample, where training skipped some."""
    if not setting.skipped or data.lengths[0] <= setting.skipped:
        return model.state
    first = shifted(splits.pieces(data, data.records[:1]), setting.delays)
    u, y = (rows[: setting.skipped + _HEAD].copy() for rows in (first.u, first.y))
    y[: setting.skipped] = np.nan
    return model.initial_state(u, y)


def _input_range(u: Array, earlier: Model | None) -> Array | None:
    """A model that is trained on has seen its earlier inputs too, which it may have no record of."""
    if (before := earlier.input_range if earlier else u[:0]) is None:
        return None
    seen = np.vstack([u.min(axis=0), u.max(axis=0), before])
    return np.array([seen.min(axis=0), seen.max(axis=0)])


def _set_aside(model: Model, origin: Origin) -> tuple[SetAside, ...]:
    raw, names = origin.raw, (*model.input_names, *model.output_names)
    firsts, entries = np.cumsum([0, *raw.lengths]), []
    for row, column in np.argwhere(origin.marked).tolist():
        record = int(np.searchsorted(firsts, row, side="right")) - 1
        value = float(np.append(raw.u[row], raw.y[row])[column])
        entries.append(SetAside(record, row - int(firsts[record]), names[column], value))
    return tuple(entries)


def _time_step(given: Measurements, earlier: Model | None) -> float | None:
    """That of the time stamps, if the sample time is in another unit than theirs; 0 if they were declined."""
    if given.stamps_declined:
        return 0.0
    step = given.timed.sample_time if given.timed else earlier and earlier.time_step
    sample_time = given.sample_time or (earlier and earlier.sample_time)
    return step if step and sample_time and not same_rate(step, sample_time) else None
