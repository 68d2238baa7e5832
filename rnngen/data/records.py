"""Takes files or DataFrames and a choice of columns; gives one checked record for each."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rnngen.data.cells import Floats
from rnngen.data.columns import Columns, Selection, select
from rnngen.data.formats import read_audio, read_table
from rnngen.data.table import Samples, Table
from rnngen.errors import DataError


@dataclass(frozen=True, eq=False)
class Record:
    """One unbroken run of samples. The arrays are C-contiguous, and finite but for NaN in `y`."""

    u: Floats  # (T, nu), where nu may be 0
    y: Floats | None  # (T, ny)
    weight: Floats | None  # (T,)
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    sample_time: float | None
    origin: str


def read_records(
    paths: Any,
    inputs: Columns = None,
    outputs: Columns = None,
    weight: str | int | None = None,
    outputs_optional: bool = False,
    *,
    input_gaps: bool = False,
) -> list[Record]:
    """`paths` is a path, a DataFrame or a `Table`, or several. Columns go by name, or by number from 1.

    With `outputs_optional`, as when predicting, a source that has none of the outputs gives `y` None.
    With `input_gaps`, a missing input is NaN instead of an error.
    """
    several = isinstance(paths, Iterable) and not isinstance(paths, str) and not hasattr(paths, "items")
    sources = list(paths) if several else [paths]
    if not sources:
        raise DataError("no data was given.")
    inputs, outputs = (
        list(c) if isinstance(c, Iterable) and not isinstance(c, str) else c for c in (inputs, outputs)
    )
    records: list[Record] = []
    for source in _tables(sources, inputs, outputs_optional):
        table, selection = select(source, inputs, outputs, weight, outputs_optional)
        samples = _without_padding(selection, table.samples(selection.positions))
        record = make_record(table, selection, samples, input_gaps)
        if not len(record.u):
            raise DataError(f"{table.origin} holds no samples.")
        if record.y is not None and not outputs_optional and np.isnan(record.y).all():
            raise DataError(f"{table.origin}: {', '.join(record.output_names)} holds no values.")
        if records and (inputs is None or outputs is None):
            _require_same_names(records[0], record)
        records.append(record)
    return records


def make_record(table: Table, selection: Selection, samples: Samples, input_gaps: bool) -> Record:
    values = samples.values
    nu, ny = len(selection.inputs), len(selection.outputs)
    faulty = ~np.isfinite(values)
    may_be_missing = slice(0 if input_gaps else nu, nu + ny)
    faulty[:, may_be_missing] = np.isinf(values[:, may_be_missing])
    faulty[:, nu + ny :] |= values[:, nu + ny :] < 0
    if faulty.any():
        sample, n = (int(index) for index in np.unravel_index(faulty.argmax(), faulty.shape))
        value, role = values[sample, n], "input" if n < nu else "output" if n < nu + ny else "weight"
        if np.isnan(value):
            fault = "is missing. Only outputs may be: fill it in, or split the record there"
        else:
            fault = f"is {value}. Give a finite number{' that is not negative' * (role == 'weight')}"
        raise DataError(f"{table.place(samples.rows, selection.positions[n], sample)}: the {role} {fault}.")
    return Record(
        u=values[:, :nu].copy(),
        y=values[:, nu : nu + ny].copy() if ny else None,
        weight=values[:, -1].copy() if selection.weight else None,
        input_names=tuple(column.name for column in selection.inputs),
        output_names=tuple(column.name for column in selection.outputs),
        sample_time=table.sample_time,
        origin=table.origin,
    )


def _tables(sources: list[Any], inputs: Columns, predicting: bool) -> Iterator[Table]:
    def is_wav(source: object) -> bool:
        return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".wav"

    no_inputs = inputs in ("", [], [""])
    lone_wav = sum(map(is_wav, sources)) == 1
    remaining = iter(sources)
    for source in remaining:
        if is_wav(source):
            if no_inputs or lone_wav:
                yield read_audio({"u" if predicting and not no_inputs else "y": source})
            elif is_wav(target := next(remaining, None)) and target is not None:
                yield read_audio({"u": source, "y": target})
            else:
                raise DataError(
                    f"{source} has no target. Give WAV files in pairs, each input before its target or, "
                    "if each is a series, ask for no inputs."
                )
        elif isinstance(source, str | os.PathLike):
            yield read_table(source)
        elif isinstance(source, Table):
            yield source
        elif hasattr(source, "items"):
            yield Table.from_frame(source)
        else:
            raise DataError(f"data must be a path or a DataFrame, not {type(source).__name__}.")


def _without_padding(selection: Selection, samples: Samples) -> Samples:
    """Inputs and outputs that end together, above the end of a longer column, end the record."""
    if selection.inputs and selection.outputs and np.isnan(samples.values[-1:]).all():
        filled = np.flatnonzero(~np.isnan(samples.values).all(axis=1))
        return Samples(samples.values[: filled.max(initial=-1) + 1], samples.rows)
    return samples


def _require_same_names(first: Record, other: Record) -> None:
    """Defaults could otherwise pick other signals, or another order, from each file."""
    names = [", ".join(record.input_names + record.output_names) for record in (first, other)]
    if names[0].lower() != names[1].lower():
        raise DataError(
            f"{first.origin} gives the columns {names[0]}, but {other.origin} gives {names[1]}. "
            "Say which are the inputs and outputs."
        )
