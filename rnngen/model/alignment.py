"""Puts DataFrames that are given as u and y on the grid of their own time stamps, as files are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rnngen.errors import DataError
from rnngen.frames import columns_of, index_of, is_frame
from rnngen.labels import by_name, labelled, labels_of, matching, stacked
from rnngen.runtime import arrays
from rnngen.sampling.gaps import evenly_sampled
from rnngen.sampling.rates import require_rate, time_option
from rnngen.sampling.record import Floats, Record, joined
from rnngen.system import FLOAT64


class Frame(NamedTuple):
    """A u or y with its columns, which are costly to convert. Anything but a DataFrame has none."""

    values: Any
    columns: list[tuple[str, Any]]  # each has no dimension if this is one labelled sample

    @staticmethod
    def of(values: Any, names: Sequence[str]) -> Frame:
        columns = (labelled(values, names) or columns_of(values)) if is_frame(values) else None
        return Frame(values, columns or [])

    def rows(self, names: Sequence[str], role: str) -> Floats | None:
        """The named columns of one sequence; None for several sequences, or for one sample."""
        named = any(label for label, _ in self.columns)
        values = stacked(self.columns, names, role) if named else by_name(self.values, names, role)
        if np.isscalar(values) or (isinstance(values, np.ndarray) and values.ndim < 1 + (len(names) > 1)):
            return None
        given = arrays.sequences(values, len(names), FLOAT64, role)
        return given.rows if given.form == "one" else None


def frame_records(
    source: Record, frames: Sequence[Frame], time: Any = None, step: float | None = None, bridge: bool = True
) -> list[Record]:
    """The records in `source`, which holds the rows of `frames`. The first of those with a time gives it."""
    signals = source.input_names + source.output_names
    found = [each for frame in frames if (each := _stamps(frame, signals, time))]
    if not found and not isinstance(time, bool | None):
        raise DataError(f"neither u nor y has the time column {time!r}")
    for other in found[1:]:
        shared = min(len(other.times), len(found[0].times))
        pairs = zip(other.cells, found[0].cells, strict=False)
        if not all(
            np.array_equal(a[:shared], b[:shared], a.dtype.kind in "fmM" and a.dtype == b.dtype)
            for a, b in pairs
        ):
            raise DataError(
                "the outputs' time stamps are not those of the inputs' rows. Take both from the same rows "
                "of one DataFrame or, to pair them by position, give arrays."
            )
    whole = [each for each in found if len(each.times) == len(source.u)]
    times, unit = (whole[0].times, whole[0].unit) if whole else (None, 1.0)
    source = replace(source, time_unit=unit)
    return evenly_sampled(source, times, lambda row: f"{source.origin}, row {row + 1}", bridge, step)


def aligned(
    u: Any, y: Any, names: tuple[Sequence[str], Sequence[str]], step: float | None, bridge: bool = True
) -> tuple[Any, Any, Callable[[Any], Any]]:
    """Evenly sampled u and y for a model with these names and time step, and the way back to their rows.

    `y` may end early. With a step of 0, no stamps are read. Anything but frames, and lists of them, is
    returned as it is.
    """
    series = u is None or np.isscalar(u)
    lead = y if series else u
    if isinstance(lead, list | tuple) and lead and is_frame(lead[0]):
        us, ys = (x if isinstance(x, list | tuple) else [x] * len(lead) for x in (u, y))
        if len(us) == len(ys) and (y is None or ys is y) and not np.isscalar(u):
            parts = [aligned(*pair, names, step, bridge) for pair in zip(us, ys, strict=True)]
            return (
                None if u is None else [part[0] for part in parts],
                None if y is None else [part[1] for part in parts],
                lambda outputs: [part[2](each) for part, each in zip(parts, outputs, strict=True)],
            )
    frames = Frame.of(u, names[0]), Frame.of(y, names[1])
    if not any(column.ndim for frame in frames for _, column in frame.columns):
        return u, y, lambda outputs: outputs
    u_rows = None if series or not names[0] else frames[0].rows(names[0], "u")
    y_rows = None if y is None else frames[1].rows(names[1], "y")
    rows = y_rows if series else u_rows
    if rows is None or not len(rows) or (y is not None and (y_rows is None or len(y_rows) > len(rows))):
        return u, y, lambda outputs: outputs
    known = 0 if y_rows is None else len(y_rows)
    inputs = rows[:, :0] if u_rows is None else u_rows
    source = Record(inputs, None, None, tuple(names[0]), tuple(names[1]), None, "the DataFrame")
    record = joined(frame_records(source, frames, time_option(None, step), step, bridge))
    require_rate(record, step)
    if y_rows is not None and record.rows is not None:
        padded = np.vstack([y_rows, np.full((len(rows) - known, y_rows.shape[1]), np.nan)])
        if 0 < known <= record.rows[0]:
            raise DataError("the first outputs must be the oldest, but the rows are out of order: sort them")
        last = np.flatnonzero((record.rows >= 0) & (record.rows < known)).max(initial=-1)
        y_rows = record.from_rows(padded)[: last + 1]
    restore = (lambda outputs: outputs) if np.isscalar(u) else record.to_rows
    return u if u_rows is None else record.u, y_rows, restore


class _Stamps(NamedTuple):
    times: Floats
    unit: float | None
    cells: list[Any]  # the columns as they were given


def _stamps(frame: Frame, signals: Sequence[str], time: Any) -> _Stamps | None:
    """From the index, or from a column that is no signal."""
    columns = frame.columns
    if time is False or not any(column.ndim for _, column in columns):
        return None
    labels = [label for label, _ in columns]
    taken = {n for name in signals for n in matching(name, labels)} or {*range(len(columns))}
    spare = [column for n, column in enumerate(columns) if n not in taken] + index_of(frame.values)
    spare = [(label, x) for label, x in spare if x.size and x.shape == columns[min(taken)][1].shape[:1]]
    if not spare or (
        isinstance(time, str) and not matching(time.split(",")[0], [label for label, _ in spare])
    ):
        return None
    from rnngen.data.columns import clock_in
    from rnngen.data.table import ArrayTable

    clock = clock_in(table := ArrayTable("the DataFrame", spare), time, [])
    used = clock.numbers + clock.stamps
    times = clock.times(table.samples([], clock).values) if used else None
    return None if times is None else _Stamps(times, clock.unit, [spare[n][1] for n in used])


def signal_labels(values: Any, time: Any) -> tuple[str, ...] | None:
    """The labels of u or y, without the column that is named as the time or holds dates."""
    first = values[0] if isinstance(values, list | tuple) and values else values
    timed = {label for label, column in columns_of(first) or [] if column.dtype.kind in "mM"}
    labels = labels_of(values) or ()
    timed |= {labels[n] for n in matching(time, labels)} if isinstance(time, str) else set()
    return tuple(label for label in labels if label not in timed) or None
