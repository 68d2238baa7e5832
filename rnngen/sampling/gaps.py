"""Lays a source's rows out in time: short gaps are bridged, and long ones split the record."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import DataError, warn
from rnngen.sampling.grid import LONGEST_GAP, NO_TIME, Grid, grid_of
from rnngen.sampling.rates import same_rate
from rnngen.sampling.record import Floats, Integers, Record

RowLocator = Callable[[int], str]


def evenly_sampled(
    source: Record,
    times: Floats | None,
    place: RowLocator,
    bridge: bool = True,
    expected: float | None = None,
) -> list[Record]:
    """The records in a source whose rows may be out of order, missing, or short of inputs.

    `place` names a row. Unless `bridge` is set, missing inputs stay NaN.
    """
    u, y = source.u, source.y
    if times is None and not np.isnan(u).any():
        return [source]
    blank = np.asarray(np.isnan(u).all(axis=1) & (u.size > 0 if y is None else np.isnan(y).all(axis=1)))
    rows = slots = np.arange(len(u))
    if times is not None:
        if (unstamped := ~np.isfinite(times) & ~blank).any():
            raise DataError(f"{place(int(unstamped.argmax()))}: the time is missing. Fill it in. {NO_TIME}")
        stamped, grid = _grid(source, times, blank, place, expected)
        close = expected and grid.step and abs(grid.step - expected) <= grid.error
        source = replace(source, sample_time=expected if close else grid.step or source.sample_time)
        if np.array_equal(grid.slots, rows) and not np.isnan(u).any():
            return [source]
        order = np.argsort(grid.slots, kind="stable")
        rows, slots = stamped[order], grid.slots[order]
    # A row with neither inputs nor outputs says no more than a lost one.
    useful = slots[~blank[rows]] if u.shape[1] and y is not None else slots
    if not useful.size:
        raise DataError(f"{source.origin} holds no samples.")
    breaks = np.flatnonzero(np.diff(useful) > LONGEST_GAP + 1) + 1
    records, last = [], useful[0] - 1
    for start, end in pairwise([0, *breaks, len(useful)]):
        first, pause, last = useful[start], useful[start] - last - 1, useful[end - 1]
        inside = slice(*np.searchsorted(slots, [first, last + 1]))
        taken = np.full(last + 1 - first, -1)
        taken[slots[inside] - first] = rows[inside]
        unchanged = np.array_equal(taken, np.arange(len(u)))
        records.append(source if unchanged else source.rearranged(taken, int(pause)))
    _report_layout(records, place)
    return _bridged(records, place) if bridge else records


def _grid(
    source: Record, times: Floats, blank: NDArray[np.bool_], place: RowLocator, expected: float | None
) -> tuple[Integers, Grid]:
    """The rows that are samples, and their grid. A logger may note events between them, in blank rows."""
    u, y = source.u, source.y
    signal = y[:, 0] if y is not None else u[:, 0] if u.size else np.zeros(len(u))

    def of(taken: NDArray[np.bool_]) -> tuple[Integers, Grid]:
        rows = np.flatnonzero(taken)
        kept = slice(None) if taken.all() else rows  # a long record is not copied
        return rows, grid_of(times[kept], lambda n: place(int(rows[n])), expected, signal[kept])

    stamped = np.isfinite(times)
    if not (u.size and (blank & stamped).any()):
        return of(stamped)
    found = []
    for taken in (stamped, stamped & ~blank):
        with suppress(DataError):
            found.append(of(taken))
    if len(found) == 2 and not same_rate(found[0][1].step or 0, found[1][1].step or 0) and y is not None:
        return found[1]
    return found[0] if found else of(stamped)


def _row(record: Record, sample: int) -> int:
    """The sample's row or, if it has none, the next one."""
    return sample if record.rows is None else int(record.rows[sample:][record.rows[sample:] >= 0][0])


def _report_layout(records: list[Record], place: RowLocator) -> None:
    gaps = [(r, lost) for r in records if r.rows is not None and (lost := np.flatnonzero(r.rows < 0)).size]
    if gaps:
        count, first = sum(len(lost) for _, lost in gaps), _row(gaps[0][0], gaps[0][1][0])
        warn(f"{place(first)}: rows are lost before this one. In all, {count} count as missing samples.")
    if len(records) > 1:
        warn(
            f"{place(_row(records[1], 0))}: {records[1].pause} samples are lost before this one. "
            f"Such pauses split the data into {len(records)} records."
        )


def _bridged(records: list[Record], place: RowLocator) -> list[Record]:
    """Fills each missing input with its best estimate from the values on either side.

    Treating the input as a first-order Markov process gives a straight line for a smooth signal and the mean
    for a white one. Holding or interpolating white noise would bias a fit's gain towards zero.
    """
    holes = [np.isnan(record.u) for record in records]
    if not any(hole.any() for hole in holes):
        return records
    filled = [record.u.copy() for record in records]
    for column, name in enumerate(records[0].input_names):
        if not any(hole[:, column].any() for hole in holes):
            continue
        whole = np.concatenate([record.u[:, column] for record in records])
        mean, correlation, stepwise = _markov_statistics(whole)
        for record, hole, u in zip(records, holes, filled, strict=True):
            known, missing = np.flatnonzero(~hole[:, column]), np.flatnonzero(hole[:, column])
            edges = np.concatenate([[-1], known, [len(u)]])
            if (long := np.diff(edges) > LONGEST_GAP + 1).any() or not known.size:
                raise DataError(
                    f"{place(_row(record, edges[long.argmax()] + 1))}: the input {name} is missing for "
                    f"{np.diff(edges)[long.argmax()] - 1} samples, and at most {LONGEST_GAP} between known "
                    "ones are bridged. Fill them in, or split the record there."
                )
            at = np.searchsorted(known, missing)
            before, after = known[np.maximum(at - 1, 0)], known[np.minimum(at, len(known) - 1)]
            a, b = u[before, column], u[after, column]
            p, q = correlation ** np.abs(missing - before), correlation ** np.abs(after - missing)
            pull = p * (1 - q * q) * (a - mean) + q * (1 - p * p) * (b - mean)
            estimate = mean + pull / (1 - (p * q) ** 2)
            u[missing, column] = np.where((before == after) | (stepwise & (a == b)), a, estimate)
    first = next(_row(r, int(h.any(axis=1).argmax())) for r, h in zip(records, holes, strict=True) if h.any())
    count = sum(int(hole.sum()) for hole in holes)
    warn(f"{place(first)}: inputs are missing. In all, {count} are bridged from the values on either side.")
    return [replace(record, u=u) for record, u in zip(records, filled, strict=True)]


def forward_fill(rows: Floats) -> Floats:
    """Fills each NaN with the last known value above it, if there is one."""
    if not np.count_nonzero(missing := np.isnan(rows)):
        return rows
    known = np.where(missing, 0, np.arange(len(rows))[:, None])
    return np.take_along_axis(rows, np.maximum.accumulate(known), axis=0)


def _markov_statistics(signal: Floats) -> tuple[float, float, bool]:
    """The mean, the correlation of neighbouring samples, and whether most repeat the one before."""
    known, changes = signal[~np.isnan(signal)], np.diff(signal)
    changes = changes[~np.isnan(changes)]
    if not changes.size or not known.var():
        return float(known.mean()) if known.size else 0.0, 0.999, True
    correlation = np.clip(1 - np.mean(changes**2) / (2 * known.var()), 0, 0.9999)
    return float(known.mean()), float(correlation), bool(np.mean(changes == 0) > 2 / 3)
