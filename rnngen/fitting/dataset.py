"""Reads the arrays or files that `fit` was given into checked float64 records with column names."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rnngen.errors import DataError, OptionError
from rnngen.frames import is_frame
from rnngen.labels import by_name, permutation, placeholders, symbols
from rnngen.model import Model
from rnngen.model.alignment import Frame, frame_records, signal_labels
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array, Sequences
from rnngen.runtime.samples import check_samples
from rnngen.sampling.rates import common_rate
from rnngen.sampling.record import Record, by_source
from rnngen.spec.model import Spec
from rnngen.spec.targets import outputs_read_targets
from rnngen.system import FLOAT64, Scaling

_MOST_SPECTRUM_STEPS = 16384
_MOST_WEIGHT = 1e24


@dataclass(frozen=True, eq=False)
class Dataset:
    """Records end to end. A missing target is NaN, and has weight zero."""

    u: Array
    y: Array
    weight: Array  # of y's shape
    lengths: list[int]

    @property
    def records(self) -> list[slice]:
        ends = np.cumsum(self.lengths).tolist()
        return [slice(end - length, end) for end, length in zip(ends, self.lengths, strict=True)]

    def split(self, rows: Array) -> list[Array]:
        return [rows[record] for record in self.records]

    def scaled(self, inputs: Scaling, outputs: Scaling, dtype: np.dtype[Any]) -> Dataset:
        form = "one" if len(self.lengths) == 1 else "list"
        u, y = (
            scaling.applied(Sequences(rows, self.lengths, form), name, dtype).rows
            for scaling, rows, name in ((inputs, self.u, "u"), (outputs, self.y, "y"))
        )
        return replace(self, u=u, y=y)


def standard_scaling(values: Array) -> Scaling:
    """To zero mean and unit variance, whatever the units."""
    size = np.nanmax(np.abs(values), axis=0, initial=0)
    size[size == 0] = 1
    spread = np.nanstd(values / size, axis=0)
    return Scaling(size * np.nanmean(values / size, axis=0), size * np.where(spread > 1e-14, spread, 1.0))


def standardised(data: Dataset) -> tuple[Dataset, Scaling, Scaling]:
    inputs, outputs = standard_scaling(data.u), standard_scaling(np.where(data.weight > 0, data.y, np.nan))
    return replace(data, u=inputs.to_inner(data.u), y=outputs.to_inner(data.y)), inputs, outputs


def predictor_columns(data: Dataset) -> list[int]:
    """The inputs that are their own outputs, one sample late, in any units."""
    first = data.records[0]
    pairs = (np.array([u[1:], y[:-1]]) for u, y in zip(data.u[first].T, data.y[first].T, strict=False))
    with np.errstate(all="ignore"):
        return [
            n for n, pair in enumerate(pairs) if pair.shape[1] > 2 and np.corrcoef(pair)[0, 1] > 1 - 1e-14
        ]


def output_span(data: Dataset) -> float:
    """The outputs' correlation span, from all over the data: a long record's beginning may not show it."""
    y = np.nan_to_num(data.y - np.nanmean(data.y, axis=0))
    stride = 1 + len(y) // _MOST_SPECTRUM_STEPS
    coarse = correlation_span(y[::stride])
    return stride * coarse if coarse > 2 else correlation_span(y)


def correlation_span(signal: Array) -> float:
    """How many samples count as one. With all its power in one part in m of the spectrum, it is m."""
    spectrum = (np.abs(np.fft.rfft(signal[:_MOST_SPECTRUM_STEPS], axis=0)) ** 2).sum(axis=1)
    if not 0 < spectrum.sum() < np.inf:
        return 1.0
    crowding = len(spectrum) * np.square(spectrum / spectrum.sum()).sum()
    return max(float(crowding) / (1 + 1 / signal.shape[1]), 1.0)


@dataclass(frozen=True, eq=False)
class Measurements:
    """The data as it came. Its widths size the spec, which the rest is then checked against."""

    u: Sequences
    y: Sequences
    weight: Any
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    sample_time: float | None = None
    timed: Record | None = None  # one that shows the data's own sample time
    stamps_declined: bool = False
    audio: bool = False
    rows: list[Array | None] | None = None  # for each record: its samples' rows in their source

    @property
    def widths(self) -> tuple[int, int]:
        return self.u.rows.shape[1], self.y.rows.shape[1]

    def checked(self, spec: Spec) -> Dataset:
        if self.widths != (spec.n_inputs, spec.n_outputs):
            raise DataError(
                f"{spec.name} takes {spec.n_inputs} input and {spec.n_outputs} output columns, "
                f"but the data has {self.widths[0]} and {self.widths[1]}"
            )
        self.y.require_lengths_of(self.u, "y", "u")
        u, y = self.y.like(self.u.rows), self.y.like(self.y.rows)
        samples = check_samples(spec, FLOAT64, u, y, self.weight, None)
        weight = np.where(np.isnan(samples.target), 0.0, 1.0 if samples.scale is None else samples.scale**2)
        if not (present := weight.any(axis=0)).all():
            column = int(present.argmin())
            name = f"the output {self.output_names[column]}" if self.output_names else f"column {column} of y"
            raise DataError(f"{name} has no sample that is present and has a weight")
        if not 1 / _MOST_WEIGHT <= weight.max() <= _MOST_WEIGHT:
            raise DataError(
                f"the largest sample_weight is {weight.max():g}, but must be between "
                f"{1 / _MOST_WEIGHT:g} and {_MOST_WEIGHT:g}: divide them all by it"
            )
        # A glitch that was given no weight must not count anywhere.
        targets = (
            samples.target if outputs_read_targets(spec) else np.where(weight > 0, samples.target, np.nan)
        )
        return Dataset(samples.u, targets, weight, samples.lengths)


def read_measurements(
    u: Any,
    y: Any,
    data: Any,
    inputs: Any,
    outputs: Any,
    sample_weight: Any,
    earlier: Model | None,
    **reading: Any,
) -> Measurements:
    """`earlier` is a model to continue from, whose columns are the default. `reading` is for the reader."""
    column = sample_weight if isinstance(sample_weight, str | int) else None
    reading = {name: value for name, value in reading.items() if value is not None}
    if data is not None:
        if u is not None or y is not None:
            raise OptionError("give either u= and y=, or data=, not both")
        records = _records(data, inputs, outputs, column, earlier, reading)
        return _from_records(records, None if column is not None else sample_weight)
    if inputs is not None or outputs is not None or column is not None or reading.keys() - {"time"}:
        raise OptionError("columns can only be chosen from data=; with u= and y=, pass the values")
    if y is None:
        raise OptionError("fit needs the outputs: give arrays as u= and y=, or a file or DataFrame as data=")
    return _from_labelled(u, y, sample_weight, earlier, reading.get("time"))


def in_order(
    given: Measurements, raw: Dataset, spec: Spec, earlier: Model | None
) -> tuple[Measurements, Dataset]:
    """With the columns in the order of the model's names or the spec's, if theirs are the same names."""
    wanted = (
        (earlier.input_names, earlier.output_names) if earlier else map(symbols, (spec.inputs, spec.outputs))
    )
    orders, names = [], []
    for own, others, width in zip((given.input_names, given.output_names), wanted, given.widths, strict=True):
        orders.append(permutation(own, others, "the data") if own else [*range(width)])
        names.append(own and tuple(own[n] for n in orders[-1]))
    if all(each == sorted(each) for each in orders):
        return given, raw
    u, y, weight = raw.u.take(orders[0], 1), raw.y.take(orders[1], 1), raw.weight.take(orders[1], 1)
    return replace(given, input_names=names[0], output_names=names[1]), Dataset(u, y, weight, raw.lengths)


def _records(
    data: Any, inputs: Any, outputs: Any, weight: Any, earlier: Model | None, reading: dict[str, Any]
) -> list[Record]:
    from rnngen.data import read_records

    listed = data if isinstance(data, list | tuple) else [data]
    if listed and all(isinstance(each, Record) for each in listed):
        if inputs is not None or outputs is not None or weight is not None or any(reading.values()):
            raise OptionError("a Record has its columns already; choose them when reading it")
        return [record.in_order_of(listed[0].input_names, listed[0].output_names) for record in listed]
    if earlier is not None:
        inputs = list(earlier.input_names) if inputs is None else inputs
        outputs = list(earlier.output_names) if outputs is None else outputs
    return read_records(data, inputs, outputs, weight, **reading)


def _from_records(records: list[Record], weight: Any) -> Measurements:
    """`weight` goes with the rows of the records' sources."""
    if weight is None:
        weight = [np.ones(len(r.u)) if r.weight is None else r.weight for r in records]
    else:
        if isinstance(weight, list | tuple) and all(map(np.isscalar, weight)):
            weight = np.asarray(weight)
        if any(record.rows is not None for record in records):
            weight = _rearranged(weight, by_source(records))
    return replace(
        _from_arrays([r.u for r in records], [r.y for r in records], weight),
        input_names=records[0].input_names,
        output_names=records[0].output_names,
        timed=common_rate(records),
        audio=all(record.audio for record in records),
        rows=[record.rows for record in records],
    )


def _rearranged(weight: Any, sources: list[list[Record]]) -> list[Array]:
    parts = weight if isinstance(weight, list | tuple) else [weight]
    parts = [arrays.reals(part, FLOAT64, "sample_weight") for part in parts]
    needed = [max(len(r.u) if r.rows is None else r.rows.max() + 1 for r in source) for source in sources]
    if len(parts) != len(sources) or any(
        not x.ndim or len(x) < n for x, n in zip(parts, needed, strict=True)
    ):
        raise DataError(
            f"sample_weight needs an array for each source, with a row for each of its own: {needed}"
        )
    return [r.from_rows(part, 0.0) for part, source in zip(parts, sources, strict=True) for r in source]


def _from_labelled(u: Any, y: Any, weight: Any, earlier: Model | None, time: Any) -> Measurements:
    """From arrays or frames. Frames bring their names and their time stamps."""
    inputs = earlier.input_names if earlier else signal_labels(u, time) or ()
    outputs = earlier.output_names if earlier else signal_labels(y, time) or ()
    given = _from_arrays(by_name(u, inputs, "u"), by_name(y, outputs, "y"), weight)
    nu, ny = given.widths
    # A dict's matrix is several columns under one label, which then names none of them.
    input_names = inputs if len(inputs) == nu else None
    output_names = outputs if len(outputs) == ny else None
    labels = input_names or placeholders("u", nu), output_names or placeholders("y", ny)
    count = len(given.y.lengths)
    frames = [x if isinstance(x, list | tuple) and len(x) == count else [x] * count for x in (u, y)]
    if any(is_frame(part[0]) for part in frames) and given.u.lengths == given.y.lengths:
        ends, records = np.cumsum(given.y.lengths)[:-1], []
        parts = zip(np.split(given.u.rows, ends), np.split(given.y.rows, ends), *frames, strict=True)
        for u_rows, y_rows, *pair in parts:
            source = Record(u_rows, y_rows, None, *labels, None, "the DataFrame")
            records += frame_records(source, [*map(Frame.of, pair, labels)], time)
        given = _from_records(records, weight)
    return replace(given, input_names=input_names, output_names=output_names)


def _from_arrays(u: Any, y: Any, weight: Any) -> Measurements:
    targets = _sequences(y, "y")
    inputs = replace(targets, rows=targets.rows[:, :0]) if u is None else _sequences(u, "u")
    if not targets.rows.size or not all(targets.lengths):
        empty = f"record {targets.lengths.index(0)} of y" if targets.rows.size else "y"
        raise DataError(f"{empty} has no samples")
    for name, rows in (("y", targets.rows), ("u", inputs.rows)):
        if rows.shape[1] > len(rows) and (name == "y" or len(rows) != len(targets.rows)):
            raise DataError(f"{name} has shape {rows.shape}, but needs a row for each sample: transpose it")
    return Measurements(inputs, targets, weight)


def _sequences(values: Any, name: str) -> Sequences:
    """The width is the data's own. A list of flat arrays is one of records; a list of flat lists, of rows."""
    listed = isinstance(values, list | tuple) and len(values) > 0
    if listed and (hasattr(values[0], "shape") or arrays.reals(values[0], FLOAT64, name).ndim > 1):
        shape = arrays.reals(values[0], FLOAT64, name).shape
    else:
        values = arrays.reals(values, FLOAT64, name)
        shape = values.shape
    return arrays.sequences(values, shape[-1] if len(shape) > 1 else 1, FLOAT64, name)
