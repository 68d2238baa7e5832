"""Reads files, DataFrames and streams into checked, evenly sampled records."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TextIO

import numpy as np

from rnngen.data.columns import ColumnRequest, Columns, Selection, clock_in
from rnngen.data.formats import read_audio, read_table
from rnngen.data.lines import line_blocks
from rnngen.data.logs import refuse_channel_files, refuse_other_logs
from rnngen.data.table import ArrayTable, Dialect, SampleBlock, Table
from rnngen.data.text import HEAD_LINES, candidate_tables
from rnngen.errors import DataError
from rnngen.frames import columns_of, index_of, is_frame
from rnngen.sampling.column import Clock
from rnngen.sampling.gaps import evenly_sampled
from rnngen.sampling.live import StreamFollower
from rnngen.sampling.record import Floats, Record

_STARTS_WITH_NUMBER = re.compile(r'[\s",;|]*[-+−]?\.?\d+\.?\d*([eE][-+]?\d+)?($|[\s",;|])')


def read_records(
    paths: Any,
    inputs: Columns = None,
    outputs: Columns = None,
    weight: str | int | None = None,
    outputs_optional: bool = False,
    *,
    input_gaps: bool = False,
    time: Columns | bool = None,
    **dialect: Any,
) -> list[Record]:
    """Reads a path, a DataFrame or a `Table`, or several. Columns go by name, or by number from 1.

    With `outputs_optional`, as when predicting, a source that has none of the outputs gives `y` None. With
    `input_gaps`, a missing input stays NaN. The other options are `sep`, `decimal`, `skip` and `sheet`.
    """
    several = isinstance(paths, Iterable) and not isinstance(paths, str) and not is_frame(paths)
    if not (sources := [*paths] if several else [paths]):
        raise DataError("no data was given.")
    request, records = ColumnRequest(inputs, outputs, weight, outputs_optional), list[Record]()
    for table in _tables(sources, request, Dialect(**dialect)):
        clock = clock_in(table, time, (selection := request.select(table)).positions)
        samples = table.samples(selection.positions, clock)
        source, times = _record(table, selection, samples, clock)
        if source.y is not None and not outputs_optional and np.isnan(source.y).all():
            raise DataError(f"{table.origin}: {', '.join(source.output_names)} holds no values.")
        # Defaults could otherwise pick other signals, or another order, from each file.
        first, *_, own = [", ".join(r.input_names + r.output_names) for r in (*records[:1], source, source)]
        if (inputs is None or outputs is None) and first.lower() != own.lower():
            cause = f"{records[0].origin} gives the columns {first}, but {table.origin} gives {own}"
            raise DataError(f"{cause}. Say which are the inputs and outputs.")
        place = partial(table.place, samples.rows, None)
        records += evenly_sampled(source, clock.times(times), place, bridge=not input_gaps)
    return records


def stream_records(
    stream: TextIO,
    inputs: Columns = None,
    outputs: Columns = None,
    weight: str | int | None = None,
    outputs_optional: bool = False,
    origin: str = "standard input",
    *,
    input_gaps: bool = False,
    time: Columns | bool = None,
    **dialect: Any,
) -> Iterator[Record]:
    """Yields one record in pieces, as its rows arrive. Nothing may have been read from `stream` before."""
    request, form = ColumnRequest(inputs, outputs, weight, outputs_optional), Dialect(**dialect)
    blocks, head = line_blocks(stream, origin), list[str]()
    for block in chain(blocks, [None]):
        head += block or []
        # Until lines start with a number, all so far may be a preamble such as "Rate,1000".
        numbers = sum(1 for line in head[form.skip :] if _STARTS_WITH_NUMBER.match(line))
        last_chance = block is None or len(head[form.skip :]) >= HEAD_LINES or numbers > 1
        try:
            table = request.first_match(candidate_tables(origin, [head].copy, form))
        except DataError:
            if last_chance:
                refuse_other_logs(origin, [head], request.keys)
                raise
        else:
            enough = (1 if table.layout.timed_first else 2) if table.header else 10
            if last_chance or numbers or len(table.layout.typical) >= enough:
                break
    clock = clock_in(table, time, (selection := request.select(table)).positions)
    follower = StreamFollower(clock, input_gaps)
    for samples in table.sample_blocks(selection.positions, clock, blocks):
        table.require_unambiguous()
        piece, times = _record(table, selection, samples, clock)
        yield follower.follow(piece, times, partial(table.place, samples.rows, None))


def _record(table: Table, selection: Selection, samples: SampleBlock, clock: Clock) -> tuple[Record, Floats]:
    """The rows as they stand, and the clock's columns."""
    u, y, weight, times = np.hsplit(samples.values, np.cumsum([*map(len, selection)]))
    weight = np.where(np.isnan(weight) & np.isnan(y).all(axis=1, keepdims=True), 0, weight)
    if (faulty := np.hstack([np.isinf(u), np.isinf(y), ~np.isfinite(weight) | (weight < 0)])).any():
        sample, n = divmod(int(faulty.argmax()), faulty.shape[1])
        role = "input" if n < u.shape[1] else "output" if n < u.shape[1] + y.shape[1] else "weight"
        place = table.place(samples.rows, selection.positions[n], sample)
        least = ", 0 or more" * (role == "weight")
        raise DataError(f"{place}: the {role} is {samples.values[sample, n]}. Give a finite number{least}.")
    inputs, outputs, _ = (tuple(column.name for column in part) for part in selection)
    chosen = ", ".join(f"{table.names[n]!r} in column {n + 1}" for n in selection.positions[:8])
    time = " and ".join(table.names[n] for n in clock.numbers + clock.stamps)
    reading = "; ".join(filter(None, [table.form, chosen, time and f"time from {time}"]))
    arrays = u.copy(), y.copy() if outputs else None, weight[:, 0] if selection.weight else None
    record = Record(*arrays, inputs, outputs, table.sample_time, table.origin, clock.unit, reading)
    return replace(record, audio=table.audio), times


def _tables(sources: list[Any], request: ColumnRequest, dialect: Dialect) -> Iterator[Table]:
    sources = [os.fspath(source) if isinstance(source, os.PathLike) else source for source in sources]
    paths = [source for source in sources if isinstance(source, str)]
    wavs, no_inputs = [path for path in paths if path.lower().endswith(".wav")], request.inputs in ([], [""])
    for source in (remaining := iter(sources)):
        if isinstance(source, Table):
            yield source
        elif not isinstance(source, str):
            if (columns := columns_of(source)) is None:
                raise DataError(f"data must be a path or a DataFrame, not {type(source).__name__}.")
            table: Table = ArrayTable("the DataFrame", columns + (index := index_of(source)), dialect.decimal)
            table.signals = -len(index) or None
            yield table
        elif source not in wavs:
            try:
                table = read_table(source, dialect, request)
            except DataError:
                refuse_channel_files(paths, lambda path: read_table(path, dialect).labels, request.keys)
                raise
            yield from table.experiments or [table]
        elif no_inputs or len(wavs) == 1:
            yield read_audio({"u" if request.outputs_optional and not no_inputs else "y": source}, False)
        elif isinstance(target := next(remaining, None), str) and target in wavs:
            yield read_audio({"u": source, "y": target}, request.outputs_optional)
        else:
            cure = "Give WAV files in pairs, input then target or, if each is a series, ask for no inputs."
            raise DataError(f"{source} has no target. {cure}")
