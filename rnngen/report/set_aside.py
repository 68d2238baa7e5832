"""Finds the samples that training set aside among the records given, and takes them out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rnngen.data import Record
from rnngen.model import Model
from rnngen.model.training import SetAside


def set_aside_by(model: Model) -> tuple[SetAside, ...]:
    return model.training.set_aside if model.training else ()


def place_of(entry: SetAside, model: Model, records: Sequence[Record]) -> tuple[str, int] | None:
    """The array, "u" or "y", and its column. None unless the value is there, since the data may be other."""
    if entry.record < len(records) and entry.sample < len((record := records[entry.record]).u):
        for role, names in (("u", model.input_names), ("y", model.output_names)):
            if entry.column in names and (values := getattr(record, role)) is not None:
                column = names.index(entry.column)
                if math.isclose(values[entry.sample, column], entry.value, rel_tol=1e-6):
                    return role, column
    return None


def without_set_aside(model: Model, records: Sequence[Record]) -> list[Record]:
    """Such an output is missing, and such an input is bridged by a line. Columns are in the model's order."""
    samples = defaultdict(list)
    for entry in set_aside_by(model):
        if place := place_of(entry, model, records):
            samples[entry.record, *place].append(entry.sample)
    cleaned = list(records)
    for (number, role, column), bad in samples.items():
        values = getattr(cleaned[number], role).copy()
        if role == "y":
            values[bad, column] = np.nan
        elif len(good := np.delete(np.arange(len(values)), bad)):
            values[bad, column] = np.interp(bad, good, values[good, column])
        cleaned[number] = replace(cleaned[number], **{role: values})
    return cleaned
