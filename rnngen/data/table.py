"""A table: labelled columns, of which only those asked for are turned into numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rnngen.data.cells import NumberParser, as_text
from rnngen.errors import DataError, OptionError
from rnngen.sampling.column import Clock
from rnngen.sampling.record import Floats, Integers

Variables = list[tuple[str, Any]]  # each an array, or the text that says why it cannot be read
TRANSPOSE = "Save it with one row per sample and one column per signal (transposed, perhaps)."


@dataclass
class Dialect:
    """What a user may say of a file's form. None leaves it to the file."""

    sep: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        self.sep = self.sep and {"tab": "\t", r"\t": "\t", "space": " "}.get(str(self.sep), str(self.sep))
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '\0\r\n"'):
            raise OptionError(f"sep must be one character, or tab or space, not {self.sep!r}")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.skip is not None and not (isinstance(self.skip, int) and self.skip >= 0):
            raise OptionError(f"skip must be a number of lines, not {self.skip!r}")


class Column(NamedTuple):
    position: int
    name: str
    by_label: bool = False


class SampleBlock(NamedTuple):
    values: Floats  # (T, columns)
    rows: Sequence[int] | Integers  # the line or row of each


class Table(ABC):
    row_word, header_place, form, remark = "row", "", "", ""
    sample_time: float | None = None
    audio = False
    lengths: Sequence[int] = ()  # of the columns, where they are variables that may differ in length
    signals: int | None = None  # how many of the columns are signals, if a DataFrame's index follows them
    experiments: Sequence["Table"] = ()  # if the source holds several runs of these columns

    def __init__(self, origin: str, labels: Sequence[str]) -> None:
        self.origin, self.labels, counts = origin, labels, Counter(labels)
        # A column with no label of its own is named by its number.
        self.names = tuple(x if x and counts[x] == 1 else str(n) for n, x in enumerate(labels, 1))

    @abstractmethod
    def samples(self, columns: Sequence[int], clock: Clock | None = None) -> SampleBlock:
        """The columns at these positions, counted from 0, and then the clock's. NaN marks a missing value."""

    @abstractmethod
    def first_cells(self, column: int, count: int) -> Sequence[Any]: ...

    def captions(self, column: int) -> list[str]:
        return [self.labels[column]]

    def ambiguity(self, chosen: Sequence[Column]) -> str:
        """Why this choice of columns leaves the source open to another reading, if it does."""
        return ""

    def place(self, rows: Sequence[int] | Integers, column: int | None, sample: int) -> str:
        label = "" if column is None else self.labels[column]
        shown = f" ({label if label.isprintable() else ascii(label)})" * bool(label)
        where = "" if column is None else f", column {column + 1}{shown}"
        return f"{self.origin}, {self.row_word} {rows[sample]}{where}"


class ArrayTable(Table):
    """Columns from named arrays. A matrix `x` gives the columns `x[1]`, `x[2]`, ..."""

    def __init__(self, origin: str, variables: Variables, decimal: str | None = None) -> None:
        columns: Variables = []
        for name, array in variables:
            if isinstance(array, str) or array.size == max(array.shape, default=1):
                columns.append((name, array if isinstance(array, str) else array.reshape(-1)))
            elif array.ndim == 2 and array.shape[0] >= array.shape[1]:
                columns += [(name and f"{name}[{n}]", column) for n, column in enumerate(array.T, 1)]
            else:
                columns.append((name, f"has shape {array.shape}. {TRANSPOSE}"))
        super().__init__(origin, [name for name, _ in columns])
        self._arrays, self._decimal = [array for _, array in columns], decimal
        self.lengths = [*map(len, self._arrays)]
        self.remark = next((f" {name or 'It'} {x}" for name, x in columns if isinstance(x, str)), "")
        if all(isinstance(array, str) or not array.size for array in self._arrays):
            raise DataError(f"{origin} holds no samples that can be read.{self.remark}")

    def samples(self, columns: Sequence[int], clock: Clock | None = None) -> SampleBlock:
        clock = clock or Clock()
        arrays = {n: self._arrays[n] for n in (*columns, *clock.numbers, *clock.stamps)}
        for n in (n for n in arrays if isinstance(arrays[n], str)):
            raise DataError(f"{self.origin}: {self.names[n]} {arrays[n]}")
        if len(lengths := {*map(len, arrays.values())}) > 1:
            listed = ", ".join(f"{self.names[n]} has {len(array)}" for n, array in arrays.items())
            raise DataError(f"{self.origin}: the columns must have as many samples each, but {listed}.")
        rows = range(1, lengths.pop() + 1)
        values = [self._numbers(n, rows) for n in (*columns, *clock.numbers)]
        values += clock.parse([arrays[n] for n in clock.stamps], partial(self.place, rows, None))
        return SampleBlock(np.column_stack(values), rows)

    def first_cells(self, column: int, count: int) -> Sequence[Any]:
        return [] if isinstance(array := self._arrays[column], str) else array[:count]

    def _numbers(self, column: int, rows: range) -> Floats:
        if (array := self._arrays[column]).dtype.kind in "biuf":
            return np.asarray(array, np.float64)
        parser, cells = NumberParser(self._decimal), [as_text(cell, self._decimal) for cell in array]
        values = parser.parse(cells, partial(self.place, rows, column))
        parser.require_unambiguous()
        return values
