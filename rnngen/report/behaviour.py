"""Linearises a model where its records put it, to show how it responds to its inputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rnngen.bridges.linear import Linearization
from rnngen.data import Record
from rnngen.errors import DataError
from rnngen.model import Model
from rnngen.model.delays import undelayed
from rnngen.report.dynamics import Dynamics
from rnngen.report.set_aside import without_set_aside
from rnngen.runtime.arrays import Array
from rnngen.sampling.rates import same_rate

# Poles cost the cube of the states, and so does each iteration of the search for an equilibrium.
_MOST_STATES, _MOST_STATES_TO_SEARCH = 1000, 100
_SETTLING_STEPS = 3000


@dataclass(frozen=True)
class Timebase:
    step: float  # the length of a sample
    unit: str
    frequency_unit: str


@dataclass(frozen=True, eq=False)
class Behaviour:
    dynamics: Dynamics | None
    note: str  # where the model was linearised, or why it was not
    u: Array
    y: Array | None
    timebase: Timebase
    longest: int  # the samples in the longest record, past which a response is guesswork


def behaviour_of(model: Model, records: Sequence[Record]) -> Behaviour:
    records, core = without_set_aside(model, records), undelayed(model)
    core.input_range = None  # Scoring has warned already.
    lengths = [len(record.u) for record in records]
    u = np.sum([record.u.sum(axis=0) for record in records], axis=0) / sum(lengths)
    dynamics, y = None, None
    if (states := core.network.n_state) > _MOST_STATES:
        note = f"There are no gains or poles: a report takes {_MOST_STATES} states, not {states:,}."
    else:
        try:
            system, note = _linearised(core, u, records[0])
            dynamics, y = Dynamics.connected(system.A, system.B, system.C, system.D), system.y
        except DataError:
            note = (
                "There are no gains or poles: the model's state or slopes are not finite at the mean input."
            )
    return Behaviour(dynamics, note, u, y, _timebase(model, records[0]), max(lengths))


def _linearised(model: Model, u: Array, record: Record) -> tuple[Linearization, str]:
    steady = "Linearised at the equilibrium for the mean input."
    with np.errstate(all="ignore"):
        with suppress(DataError):
            if model.network.n_state <= _MOST_STATES_TO_SEARCH:
                return model.linearize(u), steady
            _, state = model.predict(np.tile(u, (_SETTLING_STEPS, 1)), return_state=True)
            system = model.linearize(u, state)
            if np.abs(system.next_state - state).max() <= 1e-5 * np.abs(state).max():
                return system, steady
        _, state = model.predict(record.u[: len(record.u) // 2 + 1], return_state=True)
        note = "Linearised halfway through the first record, at the mean input: no equilibrium was found."
        return model.linearize(u, state), note


def _timebase(model: Model, record: Record) -> Timebase:
    """Only a record's stamps or rate can show that the sample time is in seconds."""
    if (step := model.sample_time or record.sample_time) is None:
        return Timebase(1.0, "samples", "cycles a sample")
    if record.time_unit and record.sample_time and same_rate(record.sample_time, step):
        return Timebase(step, "s", "Hz")
    return Timebase(step, "time units", "cycles a time unit")
