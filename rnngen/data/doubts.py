"""Takes the rows where a table's headings meet its samples; says whether they can be read in two ways.

Such a file is not refused at once, since the columns that the user chooses often settle it.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from rnngen.data.cells import is_missing
from rnngen.data.lines import Row
from rnngen.data.table import Doubt

_UNIT_WORD = (
    r"([pnuµμmcdhkg]?(m|g|s|a|k|mol|hz|n|nm|pa|j|w|wh|ah|v|va|var|f|ohms?|t|h|l|bar[ag]?|rad|sec)"
    r"|c|mm ?hg|min|hr|d|deg(ree)?s?_?[cfk]?|grad|rp[ms]|rev|psi[ag]?|atm|torr|pp[mb]|db\w?|ph|pu|au|pct"
    r"|ft|in|lb[fs]?|gal|[gl]pm|cfm|sccm|mph|hp|btu|lux|lsb|raw|arb|per|bool|int|float|double|avg|smp"
    r"|(milli|kilo)?(volt|amp|ampere|watt|met(er|re)|lit(er|re)|gram|second|newton|pascal|joule)s?"
    r"|(minute|hour|day|year|radian|count|tick|sample|unit)s?|kelvin|celsius|fahrenheit|hertz|percent"
    r")(?![^\W\d])"
)
_UNIT = re.compile(
    rf"[(\[].*[)\]]|.*[°℃%‰²³Ω^$€£].*|[ap]\.u\.|[-=_]{{4,}}|(1/)?{_UNIT_WORD}([-\d/*·() ]+({_UNIT_WORD})?)*+",
    re.IGNORECASE,
)
# What loggers and historians write in place of a value.
_STATUS = re.compile(r"\W*(bad( \w+)?|no ?data|invalid|missing|null|(i/o )?timeout|ng)\W*", re.IGNORECASE)
_LEAST_ROWS_FOR_A_RANGE = 10


def are_units(cells: Row) -> bool:
    """One sure unit is enough, and so is a dash for every column."""
    if any(map(_STATUS.fullmatch, cells)):
        return False
    return (len(cells) > 1 and set(cells) == {"-"}) or any(
        _UNIT.fullmatch(cell[:60]) and not is_missing(cell) for cell in cells
    )


def about_words(place: str, labels: Row, cells: Row, below_names: bool, as_names: bool) -> Doubt | None:
    """Of the last heading, whose `cells` stand above numbers: it could be a sample that holds no number.

    It may stand `below_names`, and may itself have been taken `as_names`.
    """
    repeated = len(cells) > 1 and len(set(cells)) == 1
    like_a_sample = repeated or (bool(cells) and all(map(_STATUS.fullmatch, cells)))
    if are_units(cells) or not (below_names or like_a_sample):
        return None
    return Doubt(
        f"{place}: {_quoted(cells or labels)} could be names, units or a sample with no values. Choose the "
        "columns by these names, put units in brackets, write NaN for a missing output, or delete the row.",
        labels,
        likely=as_names and not like_a_sample,
    )


def about_numbers(
    place: str, row: Row, columns: Sequence[int], below: Sequence[Row], names: Row
) -> Doubt | None:
    """Of a first row with numbers in these `columns`, and no sure `names` above it: they could be labels."""
    cells, count = [row[n] for n in columns], len(columns)
    counting = [str(n) for n in range(count + 1)]
    if not cells or len(set(cells)) < count:
        return None
    if cells != counting[:-1]:  # as pandas labels them
        if count < 2 or not below or not all(map(str.isdecimal, cells)):
            return None
        unlike = cells == counting[1:] and not any(other[n].isdecimal() for other in below for n in columns)
        if not (unlike or all(_far_from(row[n], [other[n] for other in below]) for n in columns)):
            return None
    positions = {str(n + 1) for n in range(len(row))}
    return Doubt(
        f"{place}: {_quoted(row)} could be the columns' labels, as pandas writes them, or the first sample. "
        "Put names that start with a letter in its place or, if it is a sample, above it.",
        names or [cell for cell in row if cell not in positions],
    )


def about_commas(place: str, labels: Row, cell: str) -> Doubt:
    """Of a table whose every line is like 1,5."""
    return Doubt(
        f"{place}: {cell!r} could be one number with a decimal comma, or two columns. Choose one column by "
        "the name above it, or two by number (1 and 2), or save the file with decimal points and a header.",
        labels,
        splits_at=",",
    )


def _far_from(cell: str, others: Row) -> bool:
    from fastnumbers import try_array

    values = try_array([text.replace(",", ".") for text in (cell, *others)], on_fail=math.nan)
    first, known = values[0], values[1:][np.isfinite(values[1:])].tolist()
    if len(known) < _LEAST_ROWS_FOR_A_RANGE:
        return False
    span = max(known) - min(known)  # none in a step's input, whose first sample may well differ
    return bool(span and (first < min(known) - span or first > max(known) + span))


def _quoted(cells: Row) -> str:
    return repr(", ".join(filter(None, cells))[:60])
