"""Reconciles the sample time that data shows with the one that a model, a spec or the user states."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnngen.errors import DataError, warn
from rnngen.sampling.column import UNITS
from rnngen.sampling.grid import NO_TIME
from rnngen.sampling.record import Floats, Record


def same_rate(first: float, second: float) -> bool:
    """Whether two sample times agree, given that two runs of one logger differ a little."""
    return math.isclose(first, second, rel_tol=0.01)


def require_rate(record: Record, sample_time: float | None, owner: str = "the model") -> None:
    if record.sample_time and sample_time and not same_rate(record.sample_time, sample_time):
        raise _mismatch(record, sample_time, owner, "Resample it.")


def time_option(time: Any, time_step: float | None) -> Any:
    """The reader's `time` for a model, whose `time_step` of 0 turns stamps off unless they are asked for."""
    return False if time is None and time_step == 0 else time


def common_rate(records: Sequence[Record]) -> Record | None:
    """The longest of the records that show a sample time, which must all agree."""
    timed = [record for record in records if record.sample_time]
    longest = max(timed, key=lambda record: len(record.u), default=None)
    for record in timed:
        assert longest is not None
        require_rate(record, longest.sample_time, longest.origin)
    return longest


def chosen_sample_time(record: Record | None, given: float | None, specs_own: float | None) -> float | None:
    """Chooses the sample time. The user's must fit the data in some unit; the data's beats the spec's."""
    if record is None or not (step := record.sample_time):
        return given
    unit = record.time_unit
    counter = unit is None and step == 1  # its column may just number the rows
    if given is not None:
        seconds = [step * other for other in UNITS] if unit is None else [step / other for other in UNITS]
        if not (counter or any(same_rate(given, each) for each in seconds)):
            raise _mismatch(record, given, "the sample time that was given", "Leave that out.")
        return given
    if specs_own is None:
        return step
    readings = [step * other for other in UNITS] if unit is None else [step, step / unit]
    if any(same_rate(specs_own, each) for each in readings):
        return specs_own
    if counter or any(same_rate(specs_own * other, step) for other in UNITS):
        raise _mismatch(
            record, specs_own, "the spec", "The units may differ: give --sample-time, in the spec's unit."
        )
    warn(
        f"{record.origin} has a sample time of {step:g}, which is used in place of the spec's {specs_own:g}."
    )
    return step


def wav_rate(path: object, sample_time: float | None) -> int:
    """The rate for a WAV file. It must be whole, or the sample time would come back changed."""
    rate = round(1 / sample_time) if sample_time and sample_time >= 1e-9 else 0
    if abs(rate * (sample_time or 0) - 1) > 1e-5:
        raise DataError(
            f"cannot write {path}: a WAV file needs a sample time that gives a whole number of samples a "
            f"second, not {sample_time}. Give one, or use .csv."
        )
    return rate


def same_length(signals: Sequence[tuple[Floats, float]], origin: str, whole_first: bool) -> list[Floats]:
    """Recordings with their sample times, cut to the shortest or else fitted to the first."""
    lengths = [len(signal) for signal, _ in signals]
    shapes = " and ".join(f"{len(signal)} samples at {1 / step:.0f} Hz" for signal, step in signals)
    if len({step for _, step in signals}) > 1 or min(lengths) < 0.9 * max(lengths):
        raise DataError(
            f"{origin} are read as an input and its target, but have {shapes}. "
            "Give them the same length and rate or, if each is a series, ask for no inputs."
        )
    if min(lengths) < max(lengths):
        warn(f"{origin} have {shapes}. They are taken to start together, and are compared as far as both go.")
    length = lengths[0] if whole_first else min(lengths)
    return [
        np.pad(x[:length], [(0, max(length - len(x), 0)), (0, 0)], constant_values=np.nan) for x, _ in signals
    ]


def _mismatch(record: Record, sample_time: float, owner: str, cure: str) -> DataError:
    def shown(step: float) -> str:
        return f"{step:g} s ({1 / step:g} Hz)" if record.time_unit else f"{step:g}"

    assert record.sample_time
    return DataError(
        f"{record.origin} has a sample time of {shown(record.sample_time)}, but {owner} has "
        f"{shown(sample_time)}. {cure} {NO_TIME * ('.wav' not in record.origin.lower())}".strip()
    )
