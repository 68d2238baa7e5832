"""An evenly sampled run of measurements, and its link to the rows that it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rnngen.labels import permutation

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Record:
    """One unbroken run of samples. The arrays are C-contiguous, and finite but for NaN in `y`."""

    u: Floats  # (T, nu), where nu may be 0
    y: Floats | None  # (T, ny)
    weight: Floats | None  # (T,)
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    sample_time: float | None  # in seconds, unless `time_unit` is None
    origin: str
    time_unit: float | None = 1.0  # seconds in one unit of the time column, or None if it names no unit
    description: str = ""  # how the source was understood
    rows: Integers | None = None  # each sample's row of the source, or -1; None if they are the same
    pause: int = 0  # samples lost since the source's previous record
    audio: bool = False  # whether it was read from WAV files

    def in_order_of(self, inputs: Sequence[str], outputs: Sequence[str]) -> Record:
        """With its columns in the order of these names, if they are its own in another order."""
        u = permutation(self.input_names, inputs, self.origin)
        y = permutation(self.output_names, outputs, self.origin)
        return self.with_columns(u, y)

    def with_columns(self, inputs: list[int], outputs: list[int]) -> Record:
        """With the inputs and outputs at these positions. A record that is so already is not copied."""
        if (inputs, outputs) == ([*range(len(self.input_names))], [*range(len(self.output_names))]):
            return self
        return replace(
            self,
            u=self.u.take(inputs, 1),
            y=None if self.y is None else self.y.take(outputs, 1),
            input_names=tuple(self.input_names[n] for n in inputs),
            output_names=tuple(self.output_names[n] for n in outputs),
        )

    def rearranged(self, rows: Integers, pause: int = 0) -> Record:
        """A record of these rows of this one, where -1 stands for a missing sample."""
        other = replace(self, rows=rows, pause=pause)
        y = None if self.y is None else other.from_rows(self.y)
        weight = None if self.weight is None else other.from_rows(self.weight, 0.0)
        return replace(other, u=other.from_rows(self.u), y=y, weight=weight)

    def from_rows(self, values: Floats, absent: float = np.nan) -> Floats:
        """Values given for the source's rows, rearranged to go with the samples."""
        if self.rows is None:
            return values
        arranged = values[self.rows]
        arranged[self.rows < 0] = absent
        return arranged

    def to_rows(self, values: Floats) -> Floats:
        """Values computed for the samples, in the order of the source's rows."""
        if self.rows is None:
            return values
        arranged = np.full((self.rows.max() + 1, *values.shape[1:]), np.nan)
        arranged[self.rows[self.rows >= 0]] = values[self.rows >= 0]
        return arranged


def by_source(records: Sequence[Record]) -> list[list[Record]]:
    """The records in groups, each of which pauses cut from one source."""
    groups: list[list[Record]] = []
    for record in records:
        if not (record.pause and groups):
            groups.append([])
        groups[-1].append(record)
    return groups


def joined(records: Sequence[Record]) -> Record:
    """One source's records as one, with the inputs held over each pause, for a run that cannot restart."""
    if len(records) == 1:
        return records[0]
    # The cap keeps memory in proportion to the data, however long a logger was off.
    pauses = [min(after.pause, len(a.u) + len(after.u)) for a, after in pairwise(records)]

    def column(name: str, filler: float | None) -> NDArray[np.generic] | None:
        parts = [getattr(record, name) for record in records]
        if parts[0] is None:
            return None
        fill = [p[-1:] if filler is None else np.full_like(p[-1:], filler) for p in parts]
        gaps = [row.repeat(pause, axis=0) for row, pause in zip(fill, [*pauses, 0], strict=True)]
        return np.concatenate([piece for pair in zip(parts, gaps, strict=True) for piece in pair])

    fillers = {"u": None, "y": np.nan, "weight": 0.0, "rows": -1}
    return replace(records[0], **{name: column(name, filler) for name, filler in fillers.items()})  # type: ignore[arg-type]
