"""Finds the columns that a user chose by name or number."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import NamedTuple, TypeVar

from rnngen.data.table import Column, Table
from rnngen.errors import DataError
from rnngen.labels import UNIT, matching, plain
from rnngen.sampling.column import Clock, clock_of, find_clock

Columns = str | int | Iterable[str | int] | None
AnyTable = TypeVar("AnyTable", bound=Table)


class Selection(NamedTuple):
    inputs: list[Column]
    outputs: list[Column]
    weight: list[Column]

    @property
    def positions(self) -> list[int]:
        return [column.position for column in self.inputs + self.outputs + self.weight]


class ColumnRequest:
    """The columns that a user asked for. With `outputs_optional`, all of the outputs may be absent."""

    def __init__(self, inputs: Columns, outputs: Columns, weight: Columns, outputs_optional: bool) -> None:
        self.inputs, self.outputs = (None if each is None else _listed(each) for each in (inputs, outputs))
        self.weight, self.outputs_optional = weight, outputs_optional
        items = _listed(self.inputs) + _listed(self.outputs)
        self.keys = [key.strip() for item in items for key in str(item).split(",") if key]

    def first_match(self, tables: Iterable[AnyTable]) -> AnyTable:
        """The first reading of a source that has the columns or, failing that, has the inputs."""
        errors, without_outputs = [], []
        for table in tables:
            try:
                if self.select(table).outputs or self.outputs in (None, [], [""]):
                    return table
                without_outputs.append(table)
            except DataError as error:
                errors.append(error)
        if not without_outputs:
            raise errors[0]
        return without_outputs[0]

    def select(self, table: Table) -> Selection:
        def fault(text: str, listing: bool = True) -> DataError:
            return DataError(f"{table.origin}: {text}. {_listing(table) * listing}".strip())

        def free(columns: Iterable[Column]) -> list[Column]:
            taken = {column.position for column in u + y + w}
            return [column for column in columns if column.position not in taken]

        # If positions were taken for labels, the inputs would shift, with the last output just "absent".
        positions = {*map(str, range(1, len(table.labels) + 1))} - {*table.labels}
        shifted = _has_numbers_for_labels(table) and not positions.isdisjoint(self.keys)
        u = _find_all(table, self.inputs)
        y = _find_all(table, self.outputs, self.outputs_optional and not shifted)
        if len(w := _find_all(table, self.weight, self.outputs_optional)) > 1:
            raise fault(f"the weight must be one column, but {self.weight!r} is {len(w)}", False)
        everything = [Column(*pair) for pair in enumerate(table.names[: table.signals])]
        u = free(_conventional(table, "u")) if self.inputs is None else u
        y = free(_conventional(table, "y")) if self.outputs is None else y
        if len(everything) == 1 and not u + y:
            u = free(everything) * (self.inputs is None and self.outputs_optional)
            y = free(everything) * (self.outputs is None)
        if not y and not (self.outputs_optional and u):
            raise fault("say which columns are the inputs and outputs, by name or number, as in u1,u2")
        if self.inputs is None and not u and free(everything):
            raise fault("say which columns are the inputs, or that there are none")
        for position, roles in Counter(Selection(u, y, w).positions).items():
            if roles > 1:
                raise fault(f"column {table.names[position]} is chosen twice. Give it one role", False)
        if ambiguity := table.ambiguity(u + y + w):
            raise DataError(ambiguity)
        return Selection(u, y, w)


def clock_in(table: Table, time: Columns | bool, taken: list[int]) -> Clock:
    """`time` names the column, or is None to find it among those not `taken`, or False for no time."""
    if time is None or time is True:
        return find_clock(table, taken)
    return clock_of(table, [] if time is False else [column.position for column in _find_all(table, time)])


def _listed(wanted: Columns) -> list[str | int]:
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    return [*wanted] if several else [] if wanted is None else [wanted]  # type: ignore[list-item, misc]


def _find_all(table: Table, wanted: Columns, optional: bool = False) -> list[Column]:
    """The columns that these names or numbers mean. If `optional`, all may be absent, but not some."""
    keys: list[str] = []
    for item in _listed(wanted):
        if not isinstance(item, str | Integral) or isinstance(item, bool):
            raise DataError(f"{table.origin}: columns go by name or number, not by {str(item)[:60]!r}.")
        key = str(item)
        keys += filter(None, map(str.strip, [key] if "," not in key or _find(table, key) else key.split(",")))
    # A search for each key would grow as the square of a wide table's width.
    exact = {name: [Column(n, name, True)] for n, name in enumerate(table.names) if name == table.labels[n]}
    if not any(label[:1].isdigit() for label in table.labels):
        exact |= {str(n + 1): [Column(n, name)] for n, name in enumerate(table.names)}
    found = [exact.get(key) or _find(table, key) for key in keys]
    if not all(found) and (any(found) or not optional):
        absent = keys[found.index([])]
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(absent, table.names, 1, 0.5))
        raise DataError(f"{table.origin} has no column {absent!r}.{guess} {_listing(table)}")
    return [column for columns in found for column in columns]


def _find(table: Table, key: str) -> list[Column]:
    found = _distinct(table, key, matching(key, table.labels))
    # Among labels such as 0, 1, 2, a number that meant a position would pick the neighbour.
    if found or _has_numbers_for_labels(table) or not re.fullmatch(r"[1-9][0-9]{0,8}", key):
        return found
    return [Column(int(key) - 1, name) for name in table.names[int(key) - 1 : int(key)]]


def _conventional(table: Table, letter: str) -> list[Column]:
    """The columns u, u1, u2...; or else one such as uMeasured or u_raw. YEAR and unit are neither."""
    usual, named = (
        [n for n, label in enumerate(table.labels) if re.fullmatch(pattern, plain(label))]
        for pattern in (rf"(?i){letter}_?\d*({UNIT})?", rf"{letter}[A-Z_]\w*")
    )
    return _distinct(table, letter, usual or named * (len(named) == 1))


def _distinct(table: Table, key: str, found: list[int]) -> list[Column]:
    """Columns that one name finds must differ in more than letter case or unit."""
    if len({re.sub(rf"{UNIT}(?<!\d\])", "", plain(table.labels[n]).lower()) for n in found}) < len(found):
        cause = f"{key!r} names columns {' and '.join(str(n + 1) for n in found)}"
        raise DataError(f"{table.origin}{table.header_place}: {cause}. Rename one, or go by number.")
    return [Column(n, table.labels[n], True) for n in found]


def _has_numbers_for_labels(table: Table) -> bool:
    return any(label.isdecimal() and label != str(n) for n, label in enumerate(table.labels, 1))


def _listing(table: Table) -> str:
    labels = table.labels
    if not any(labels):
        return f"Its columns have no names; go by number, from 1 to {len(labels)}."
    if _has_numbers_for_labels(table):
        return f"Its labels are numbers, so go by label, not by position: {str(list(labels[:100]))[1:-1]}."
    listed = ", ".join(f"{n} {label[:80]!r}" if label else f"{n}" for n, label in enumerate(labels[:100], 1))
    return f"Its columns are: {listed}{', ...' * (len(labels) > 100)}.{table.remark}"
