"""Takes a table and the names or numbers that a user gave; gives the columns that they mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import NamedTuple, TypeVar

from rnngen.data.table import Table
from rnngen.errors import DataError

Columns = str | int | Iterable[str | int] | None
AnyTable = TypeVar("AnyTable", bound=Table)

_BRACKETS = r"\s*[(\[].*[)\]]"


class Column(NamedTuple):
    position: int
    name: str
    by_label: bool = False


@dataclass(frozen=True)
class Selection:
    inputs: list[Column]
    outputs: list[Column]
    weight: list[Column]

    @property
    def positions(self) -> list[int]:
        return [column.position for column in self.inputs + self.outputs + self.weight]


def select(
    table: AnyTable, inputs: Columns, outputs: Columns, weight: str | int | None, outputs_optional: bool
) -> tuple[AnyTable, Selection]:
    """Also the table as this choice reads it: one that is left in doubt is refused."""
    doubt, choice = table.doubt, (inputs, outputs, weight, outputs_optional)
    if doubt is None:
        return table, _select(table, *choice)
    if doubt.splits_at and "2" in _keys(table, inputs) + _keys(table, outputs):
        return select(table.split_at(doubt.splits_at), *choice)
    try:
        selection = _select(table, *choice)
    except DataError:
        if doubt.likely or len(table.headers) > 1:  # the names are sound, so the mistake is in the choice
            raise
    else:
        named = [c for c in selection.inputs + selection.outputs + selection.weight if c.by_label]
        if any(column.name in doubt.labels for column in named) if named else doubt.likely:
            return table, selection
    raise DataError(doubt.message)


def _select(
    table: Table, inputs: Columns, outputs: Columns, weight: str | int | None, outputs_optional: bool
) -> Selection:
    u = _find_all(table, inputs)
    # Positions 1, 2 taken for the labels 0, 1 would shift the inputs, with the last output just "absent".
    shifted = "0" in table.headers[0] and all(c.name.isdecimal() and c.name != "0" for c in u)
    y = _find_all(table, outputs, outputs_optional and not shifted)
    w = _find_all(table, weight, outputs_optional)
    if len(w) > 1:
        raise DataError(f"{table.origin}: the weight must be one column, but {weight!r} is {len(w)}.")

    def free(columns: Iterable[Column]) -> list[Column]:
        taken = {column.position for column in u + y + w}
        return [column for column in columns if column.position not in taken]

    everything = [Column(*pair) for pair in enumerate(table.names)]
    if inputs is None:
        u = free(_conventional(table, "u"))
    if outputs is None:
        y = free(_conventional(table, "y"))
    if len(everything) == 1 and not u + y:
        if inputs is None and outputs_optional:
            u = free(everything)
        elif outputs is None:
            y = free(everything)
    if not y and not (outputs_optional and u):
        raise DataError(
            f"{table.origin}: say which columns are the inputs and outputs, by name or number, with commas "
            f"between several. {_listing(table)}"
        )
    if inputs is None and not u and free(everything):
        raise DataError(
            f"{table.origin}: say which columns are the inputs, or that there are none. {_listing(table)}"
        )
    selection = Selection(u, y, w)
    for position, roles in Counter(selection.positions).items():
        if roles > 1:
            raise DataError(
                f"{table.origin}: column {table.names[position]} is chosen twice. Give it one role."
            )
    return selection


def _keys(table: Table, wanted: Columns) -> list[str]:
    if wanted is None:
        return []
    keys: list[str] = []
    for item in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        if not isinstance(item, str | Integral) or isinstance(item, bool):
            raise DataError(f"{table.origin}: columns go by name or number, not by {str(item)[:60]!r}.")
        key = str(item)
        parts = [key] if "," not in key or _find(table, key) else key.split(",")
        keys += filter(None, map(str.strip, parts))
    return keys


def _find_all(table: Table, wanted: Columns, optional: bool = False) -> list[Column]:
    """`optional` allows for all of the columns being absent, but not for some."""
    keys = _keys(table, wanted)
    found = [_find(table, key) for key in keys]
    if not all(found) and (any(found) or not optional):
        absent = keys[found.index([])]
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(absent, table.names, 1, 0.5))
        raise DataError(f"{table.origin} has no column {absent!r}.{guess} {_listing(table)}")
    return [column for columns in found for column in columns]


def _find(table: Table, key: str) -> list[Column]:
    key = " ".join(key.split())
    # The usual cases need no search, whose cost would grow as the square of a wide table's width.
    if (n := table.positions.get(key)) is not None and table.headers[0][n] == key:
        return [Column(n, key, True)]
    if key.isdecimal() and not table.has_digit_labels:
        return _by_number(table, key)
    name = re.escape(_plain(key))
    # From the closest match: as typed; in any case; a matrix's columns; without the unit, as in "u (V)".
    for pattern in (name, f"(?i){name}", rf"{name}\[\d+\]", rf"(?i){name}\[\d+\]", f"(?i){name}{_BRACKETS}"):
        for labels in table.headers:
            if found := _matching(labels, pattern):
                if len(found) > 1 and not pattern.endswith(r"\[\d+\]"):
                    raise _ambiguous(table, key, found)
                return found
    # Among labels such as 0, 1, 2, a number that meant a position would pick the neighbour.
    return [] if _has_numbers_for_labels(table) else _by_number(table, key)


def _by_number(table: Table, key: str) -> list[Column]:
    n = int(key) - 1 if re.fullmatch(r"[1-9][0-9]{0,8}", key) else len(table.names)
    return [Column(n, name) for name in table.names[n : n + 1]]


def _conventional(table: Table, letter: str) -> list[Column]:
    """The columns u, u1, u2...; or else one such as uMeasured or u_raw. YEAR and unit are neither."""
    for labels in table.headers:
        if found := _matching(labels, rf"(?i){letter}_?\d*({_BRACKETS})?"):
            for column in found:
                if len(same := [other for other in found if other.name.lower() == column.name.lower()]) > 1:
                    raise _ambiguous(table, column.name, same)
            return found
    found = _matching(table.headers[0], rf"{letter}[A-Z_]\w*")
    return found if len(found) == 1 else []


def _matching(labels: Iterable[str], pattern: str) -> list[Column]:
    fits = re.compile(pattern).fullmatch
    return [Column(n, label, True) for n, label in enumerate(labels) if fits(_plain(label))]


def _plain(name: str) -> str:
    """One spelling for the µ, é or ₁ that keyboards and systems each encode in their own way."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _has_numbers_for_labels(table: Table) -> bool:
    return any(label.isdecimal() and label != str(n) for n, label in enumerate(table.headers[0], 1))


def _ambiguous(table: Table, key: str, found: list[Column]) -> DataError:
    numbers = " and ".join(str(column.position + 1) for column in found)
    return DataError(
        f"{table.origin}{table.header_place}: {key!r} names columns {numbers}. Rename one, or go by number."
    )


def _listing(table: Table) -> str:
    labels = table.headers[0]
    if not any(labels):
        return f"Its columns have no names; go by number, from 1 to {len(labels)}."
    if _has_numbers_for_labels(table):
        return f"Its labels are numbers, so go by label, not by position: {str(list(labels[:100]))[1:-1]}."
    listed = ", ".join(f"{n} {label[:80]!r}" if label else f"{n}" for n, label in enumerate(labels[:100], 1))
    return f"Its columns are: {listed}{', ...' * (len(labels) > 100)}."
