"""Which of a table's columns holds the time, in what unit, and how it is read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rnngen.errors import warn
from rnngen.sampling.record import Floats
from rnngen.sampling.stamps import CLOCK, COMPACT_DATE, StampParser, is_stamp

_UNITS = {
    "ns|nanos(ec(ond)?s?)?": 1e-9,
    "[uµμ]s(ec)?|micros(ec(ond)?s?)?": 1e-6,
    "ms(ecs?)?|millis(ec(ond)?s?)?": 1e-3,
    "s|secs?|seconds?|sekunden?|x_value": 1.0,
    "mins?|minutes?|minuten": 60.0,
    "h|hrs?|hours?|stunden": 3600.0,
    "d|days?": 86400.0,
}
UNITS = tuple(_UNITS.values())
_UNIT = f"({'|'.join(_UNITS)})"
_TIME = re.compile(
    r"((test|total|elapsed|rel(ative)?|abs(olute)?|run|up|log|unix|epoch|sys(tem)?|local|utc|date|sim)\W?_?)?"
    rf"(time(\W?_?stamp)?|zeit(stempel)?|tiempo|tempo|tid|tijd)([\W_]*(in )?{_UNIT}\W*| ?[(\[].*)?"
    rf"|t[\W_]+{_UNIT}[)\]]|x_value|tout|millis|micros",
    re.IGNORECASE,
)
# These also name temperatures, counters and durations, so their values must run steadily too.
_LIKELY_TIME = re.compile(
    rf"(?-i:t)|t[\W_]+{_UNIT}|ts|x-axis|date|datum|epoch|temps\b.*|[(\[]?(?=..){_UNIT}[)\]]?", re.IGNORECASE
)
_MAYBE_TIME = re.compile(r"elapsed.*|.*(time|stamp).*", re.IGNORECASE)  # and these must rise
_INTERVAL = re.compile(r"increment|delta_x|sample interval|hresolution", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eEdD][-+]?\d+)?")
_MISSING = {"", "nan", "nat", "na", "none", "null"}
_ROWS_SEEN = 1000


class Columnar(Protocol):
    labels: Sequence[str]
    lengths: Sequence[int]

    def captions(self, column: int) -> list[str]:
        """The column's label, and what is written under it."""

    def first_cells(self, column: int, count: int) -> Sequence[Any]:
        """The column's values in so many rows."""


@dataclass
class Clock:
    """A table's time: a column of numbers, or of stamps, or a date beside a time of day, or none of these."""

    numbers: list[int] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    unit: float | None = 1.0  # in seconds, if it is known
    _parser: StampParser = field(default_factory=StampParser)

    def parse(self, columns: Sequence[Sequence[Any]], place: Callable[[int], str]) -> list[Floats]:
        """A block of each column of stamps, as arrays of numbers for `times`."""
        if not columns:
            return []
        first, *others = columns
        if isinstance(first, np.ndarray) and first.dtype.kind in "mM":
            if not others:
                return [(first - first[np.isnat(first).argmin()]) / np.timedelta64(1, "s")]
            first = first.astype("M8[D]")
        texts = (_texts(column) for column in (first, *others))
        return [self._parser.parse([*map(" ".join, zip(*texts, strict=True))], place)]

    def times(self, parsed: Floats) -> Floats | None:
        """In seconds if the unit is known, from the columns that `numbers` or `parse` gave."""
        if not parsed.shape[1]:
            return None
        return self._parser.seconds(parsed) if parsed.shape[1] == 2 else parsed[:, 0] * (self.unit or 1.0)


def names_time(label: str) -> bool:
    return bool(_TIME.fullmatch(label) or _LIKELY_TIME.fullmatch(label))


def find_clock(table: Columnar, taken: Sequence[int]) -> Clock:
    """The surest and then the finest column that holds stamps, or numbers under a label for time."""
    ranks: dict[int, tuple[bool, int]] = {}
    dates, unread = [], []
    for n in _sibling_columns(table, taken):
        name, *below = table.captions(n)
        name = name.removeprefix(_struct(name))
        sure = bool(_TIME.fullmatch(name))
        likely = any(map(names_time, [name, *below] if n == 0 else [name]))
        named = likely or _MAYBE_TIME.fullmatch(name)
        if not (named or any(map(is_stamp, _texts(table.first_cells(n, 3))))):
            continue
        if not (values := _values(table, n)):
            continue
        if _are_stamps(values):
            sure = any(CLOCK.search(value) and "T00:00:00" not in value for value in values)
            dates += [n] * (not sure)
        elif not _NUMBER.fullmatch(values[0]):
            unread += [f"{values[0][:60]!r} in the column {name!r}"] * (
                sure and bool(re.search(r"\d", values[0]))
            )
            continue
        elif not (sure or (named and is_steady(values, falling=likely))):
            continue
        if len({*values}) > 1 or len(values) == 1:
            ranks[n] = sure, len({*values})
    if unread and not ranks:
        warn(f"{unread[0]} is in no known form of time, so the rows are taken as they stand.")
    if not ranks:
        return Clock()
    best = max(ranks, key=ranks.__getitem__)
    return clock_of(table, [*dates[:1], best] if CLOCK.fullmatch(_values(table, best)[0]) else [best])


def clock_of(table: Columnar, positions: list[int]) -> Clock:
    if len(positions) != 1 or _are_stamps(values := _values(table, positions[0])):
        return Clock(stamps=positions)
    for caption in table.captions(positions[0]):
        for pattern, seconds in _UNITS.items():
            if re.search(rf"(^|[\W_]|time)({pattern})\W*$", caption, re.IGNORECASE):
                return Clock(positions, unit=seconds)
    since_1970 = re.match(r"1\d+", "".join(values[:1]))
    return Clock(
        positions, unit={10: 1.0, 13: 1e-3, 16: 1e-6, 19: 1e-9}.get(since_1970.end() if since_1970 else 0)
    )


def stated_interval(headings: Sequence[Sequence[str]]) -> float | None:
    """The sample time that an instrument writes above its samples, beside or under a name for it."""
    for row, below in zip(headings, [*headings[1:], []], strict=False):
        for n in (n for n, label in enumerate(row) if _INTERVAL.fullmatch(label)):
            for cell in (*row[n + 1 : n + 2], *below[n : n + 1]):
                if re.fullmatch(r"\+?\d{1,9}([.,]\d+)?([eE][-+]?\d\d?)?", cell):
                    return float(cell.replace(",", ".")) or None
    return None


def is_steady(values: Sequence[str], falling: bool = True) -> bool:
    """Whether these are stamps, or numbers that mostly change and never turn."""
    from fastnumbers import try_array

    numbers = try_array([value.replace(",", ".") for value in values], on_fail=np.nan)
    signs = np.sign(np.diff(numbers[np.isfinite(numbers)]))
    if not np.isfinite(numbers).any():
        return is_stamp(values[-1])
    signs *= -1 if falling and signs.sum() < 0 else 1
    # A stray turn is a fault of the clock, to be reported. An hour of the day turns more often.
    return bool(signs.sum() >= len(signs) / 2 and (signs < 0).sum() <= max(len(signs) / 50, len(signs) > 30))


def _sibling_columns(table: Columnar, taken: Sequence[int]) -> list[int]:
    """The other columns of the same rows: among variables, those of one length and in no other struct."""
    others, own = sorted({*range(len(table.labels))} - {*taken}), (taken or [0])[0]
    if not table.lengths:
        return others
    alike = (n for n in others if table.lengths[n] == table.lengths[own])
    return [n for n in alike if table.labels[own].startswith(_struct(table.labels[n]))]


def _struct(label: str) -> str:
    """The "run." of run.time."""
    return "".join(re.findall(r"^[\w.(){}]+\.(?=\w+$)", label))


def _texts(column: Sequence[Any] | NDArray[Any]) -> Sequence[str]:
    if not isinstance(column, np.ndarray):
        return column
    return [*map(str, np.datetime64(0, "s") + column if column.dtype.kind == "m" else column)]


def _values(table: Columnar, column: int) -> list[str]:
    """The first values that are present, or none if most are missing."""
    cells = [cell.strip() for cell in _texts(table.first_cells(column, _ROWS_SEEN))]
    present = [cell for cell in cells if cell.lower() not in _MISSING]
    return present if 2 * len(present) > len(cells) else []


def _are_stamps(values: list[str]) -> bool:
    compact = bool(values) and all(map(COMPACT_DATE.fullmatch, values))
    return compact or 2 * sum(map(is_stamp, values[:20])) > len(values[:20])
