"""Dates and times of day, as loggers write them, turned into seconds."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from rnngen.errors import DataError
from rnngen.sampling.record import Floats

_DAY = 86400
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"\d{{4}}(?:[-/]\d\d?|([-/.])\d\d?\1\d\d?)|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?|-?\d+ days?"
    rf"|(?:[a-z]+,? )?(?:\d+[-. ]*{_MONTH}|{_MONTH}[- ]+\d+)(?:[-, ]+\d+)?"
    rf"|(?:\d{{8}}|\d\d/\d\d)(?=[T ]+\d+:)",
    re.IGNORECASE,
)
COMPACT_DATE = re.compile(r"(19|20)\d\d(0\d|1[012])[0-3]\d([-T_ ]?(\d\d){1,3})?")
CLOCK = re.compile(r"(\d+):(\d\d?)(?::(\d\d?))?(?:[.,:](\d+))? ?(?:([ap])\.?m\b\.?)?", re.IGNORECASE)
_STAMP = re.compile(
    rf"\[?(?:(?:{DATE.pattern})[T_, ]*)?(?:[-+]?{CLOCK.pattern}[-+:/\w ]*)?\]?", re.IGNORECASE
)
# On a line: what stands before the clock, the clock's five parts, and what follows, such as a zone.
_PARTS = re.compile(rf"^((?:[^:\n]*[^\d:\n])?){CLOCK.pattern}(.*)|^(.*)", re.IGNORECASE | re.MULTILINE)
# Other ways to write a time of day after a date, and a date in Chinese or Japanese.
_UNUSUAL = re.compile(r"(?<=\d[ _T])(\d\d)[.-](\d\d)[.-](\d\d)$|(\d+)年(\d+)月(\d+)日", re.MULTILINE)
_SUMMER_TIME = re.compile(r"[A-Z]+DT|[CEWM]E(ST|SZ)|BST")


def is_stamp(cell: str) -> bool:
    return bool(cell.strip("[] ")) and _STAMP.fullmatch(_usual(cell.strip()[:80])) is not None


def _usual(text: str) -> str:
    return _UNUSUAL.sub(lambda m: ":".join(m.groups()[:3]) if m[1] else "-".join(m.groups()[3:]), text)


class StampParser:
    """Parses a column block by block. The few distinct dates are read last, since 01/02 needs the others."""

    def __init__(self) -> None:
        self._dates: dict[str, int] = {}
        self._readings: list[tuple[float, ...]] = []  # of each date: month, day and year first
        self._period = _DAY

    def parse(self, cells: Sequence[str], place: Callable[[int], str]) -> Floats:
        """Two columns, for `seconds`: the number of each cell's date, and its time of day."""
        from fastnumbers import try_array

        text = "\0".join(cells).replace("\n", " ").replace("\0", "\n")
        text = _usual(text) if _UNUSUAL.search(cells[0]) else text
        before, *clock, halves, after, bare = zip(*_PARTS.findall(text), strict=True)
        hours, minutes, seconds = (try_array(part, on_fail=0.0) for part in clock[:3])
        fraction = try_array([f".{digits}" for digits in clock[3]], on_fail=0.0) if any(clock[3]) else 0.0
        if any(halves):
            hours = hours % 12 + 12 * np.isin(halves, ["p", "P"])
        if any(clock[3]) and not any(clock[2]):  # 59:58.1, as a spreadsheet shortens it
            hours, minutes, seconds, self._period = 0 * hours, hours, minutes, 3600
        dates = [*map(" 00:00 ".join, zip(before, after, strict=True))]
        if not all(clock[0]):
            dates = [date if hour else lone for date, hour, lone in zip(dates, clock[0], bare, strict=True)]
        for date in dict.fromkeys(dates):
            if date not in self._dates:
                try:
                    self._readings.append(_in_each_date_order(date))
                except (ValueError, OverflowError):
                    row = dates.index(date)
                    raise DataError(f"{place(row)}: {cells[row].strip()[:60]!r} is not a time.") from None
                self._dates[date] = len(self._dates)
        numbers = np.array([*map(self._dates.__getitem__, dates)], float)
        signs = np.where(np.char.strip(before) == "-", -1, 1) if "-" in {*map(str.strip, {*before})} else 1
        return np.column_stack([numbers, signs * (3600 * hours + 60 * minutes + seconds + fraction)])

    def seconds(self, parsed: Floats) -> Floats:
        """The seconds since the first date. Of month, day and year first, the order that skips least wins."""
        readings = np.array(self._readings).T
        known = readings[:, ~np.isnan(readings).all(axis=0)]
        skips = np.nan_to_num(np.abs(np.diff(known)).max(axis=1, initial=0), nan=np.inf)
        skips[np.isnan(known).any(axis=1)] = np.inf
        dates = readings[skips.argmin()] - (known[skips.argmin(), 0] if known.size else 0)
        seconds: Floats = dates[parsed[:, 0].astype(int)] + parsed[:, 1]
        present = ~np.isnan(seconds)
        # A clock with no date starts again.
        if not known.any() and 0 <= parsed[:, 1].min() <= parsed[:, 1].max() < self._period:
            seconds[present] = np.unwrap(seconds[present], period=self._period)
        return seconds


def _in_each_date_order(date: str) -> tuple[float, ...]:
    from dateutil.parser import parse

    date = re.sub(r"(?<=\d)[T_, ]+(?=00:00)", " ", " ".join(date.strip("[] ").split())).replace("_", " ")
    if date.lower() in ("", "nat", "nan", "na", "none", "null", "<na>"):
        return (np.nan,) * 3
    if span := re.fullmatch(r"(?:(-?\d+) days?,? )?(?:[-+] )?00:00", date):
        return (float(span[1] or 0) * _DAY,) * 3
    if not re.search(r"\d", date):
        raise ValueError
    if COMPACT_DATE.fullmatch(date):
        date = re.sub(r"\D", "", date).ljust(14, "0")
    day_first = not re.match(r"\d{4}", date)
    moments = (
        parse(date, default=datetime(2000, 1, 1), dayfirst=day, yearfirst=year, tzinfos=_offset)
        for day, year in ((False, False), (day_first, False), (False, True))
    )
    return tuple(moment.timestamp() for moment in moments)


def _offset(zone: str | None, offset: int | None) -> int:
    """Only differences matter, so a zone's name need only tell summer time from winter time."""
    return offset or 3600 * bool(_SUMMER_TIME.fullmatch(zone or ""))
