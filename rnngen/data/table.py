"""A table: labelled columns, of which only those asked for are turned into numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rnngen.data.cells import ColumnParser, Floats
from rnngen.errors import DataError


@dataclass(frozen=True)
class Samples:
    """Some columns as numbers, (T, columns), and the line or row that each sample came from."""

    values: Floats
    rows: Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True)
class Doubt:
    """A second way to read a table. Naming a column by one of these labels rules it out."""

    message: str
    labels: Sequence[str]
    likely: bool = False  # whether the first reading stands if no column is named at all
    splits_at: str = ""  # the second reading's separator, if it has another


class Table(ABC):
    """`headers` holds each row of labels above the data, the likeliest row of names first."""

    row_word = "row"
    header_place = ""
    sample_time: float | None = None
    doubt: Doubt | None = None

    def __init__(self, origin: str, headers: Sequence[Sequence[str]]) -> None:
        self.origin = origin
        self.headers = headers

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A column with no label of its own is named by its number."""
        counts = Counter(labels := self.headers[0])
        return tuple(label if label and counts[label] == 1 else str(n) for n, label in enumerate(labels, 1))

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.names)}

    @cached_property
    def has_digit_labels(self) -> bool:
        """Whether a number could mean a label, in any row of them."""
        return any(label[:1].isdigit() for labels in self.headers for label in labels)

    def split_at(self, separator: str) -> Self:
        """The table read again with this separator. Only text has one."""
        return self

    @abstractmethod
    def samples(self, columns: Sequence[int]) -> Samples:
        """The columns at these positions, counted from 0. NaN marks a missing value."""

    def place(self, rows: Sequence[int] | NDArray[np.int64], column: int, sample: int) -> str:
        label = self.headers[0][column]
        shown = label if label.isprintable() else ascii(label)  # a name must not steer the terminal
        name = f"{column + 1} ({shown})" if label else f"{column + 1}"
        return f"{self.origin}, {self.row_word} {rows[sample]}, column {name}"

    @staticmethod
    def from_frame(frame: Any) -> "Table":
        """From a pandas DataFrame, or a dict of columns. The index is ignored."""
        columns = [(str(label).strip(), np.asanyarray(values)) for label, values in frame.items()]
        return ArrayTable("the DataFrame", columns)


class ArrayTable(Table):
    """Columns from named arrays. A matrix `x` gives the columns `x[1]`, `x[2]`, ..."""

    def __init__(self, origin: str, variables: Sequence[tuple[str, NDArray[Any]]]) -> None:
        self.columns: list[tuple[str, NDArray[Any]]] = []
        for name, array in variables:
            if array.size == max(array.shape, default=1):
                self.columns.append((name, array.reshape(-1)))
            elif array.ndim == 2 and array.shape[0] >= array.shape[1]:
                self.columns += [(name and f"{name}[{n}]", column) for n, column in enumerate(array.T, 1)]
            elif len(variables) == 1:
                raise _misshapen(origin, name, array)
            else:
                self.columns.append((name, array))  # refused only if it is used
        if not self.columns:
            raise DataError(f"{origin} holds no columns of samples.")
        super().__init__(origin, [[name for name, _ in self.columns]])

    def samples(self, columns: Sequence[int]) -> Samples:
        vectors = [self._numbers(column) for column in columns]
        if len({len(vector) for vector in vectors}) > 1:
            lengths = ", ".join(
                f"{self.names[c]} has {len(v)}" for c, v in zip(columns, vectors, strict=True)
            )
            raise DataError(f"{self.origin}: the columns must have as many samples each, but {lengths}.")
        return Samples(np.column_stack(vectors), range(1, len(vectors[0]) + 1))

    def _numbers(self, column: int) -> Floats:
        name, array = self.columns[column]
        if array.ndim != 1:
            raise _misshapen(self.origin, name, array)
        if array.dtype.kind in "biuf":
            return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
        cells = [str(int(cell) if isinstance(cell, bool) else cell) for cell in array]
        return ColumnParser().parse(cells, partial(self.place, range(1, len(cells) + 1), column))


def _misshapen(origin: str, name: str, array: NDArray[Any]) -> DataError:
    if not array.size:
        return DataError(f"{origin} holds no samples.")
    return DataError(
        f"{origin}: {name or 'the array'} has shape {array.shape}. "
        "Save it with one row per sample and one column per signal (transposed, perhaps)."
    )
