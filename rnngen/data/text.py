"""Takes a text table's lines; gives the chosen columns as numbers, block by block."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Self

import numpy as np

from rnngen.data.cells import ColumnParser, may_group_thousands, proves_mark
from rnngen.data.layout import COMMENT, HEAD_LINES, find_layout, ragged
from rnngen.data.lines import LONGEST_LINE, Row, split_rows
from rnngen.data.table import Samples, Table
from rnngen.errors import DataError

_LEAST_ROWS_FOR_A_PATTERN = 10
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|mean|average)\s*:?\s*", re.IGNORECASE)


class TextTable(Table):
    """`blocks` gives the lines from the first, each time that it is called, so that none need be kept."""

    def __init__(
        self,
        origin: str,
        blocks: Callable[[], Iterable[list[str]]],
        separator: str = "",
        row_word: str = "line",
    ) -> None:
        self._blocks, self.row_word = blocks, row_word
        head: list[str] = []
        for block in (rest := iter(blocks())):
            head += block
            if len(head) >= HEAD_LINES or sum(map(len, head)) > 2 * LONGEST_LINE:
                break
        self.layout = find_layout(
            head[:HEAD_LINES] or [""], origin, chain([head[HEAD_LINES:]], rest), separator, row_word
        )
        super().__init__(origin, self.layout.headers)
        self.doubt = self.layout.doubt
        self.header_place = f", {row_word} {self.layout.header_line}" if self.layout.header_line else ""

    def split_at(self, separator: str) -> Self:
        return type(self)(self.origin, self._blocks, separator)

    def samples(self, columns: Sequence[int]) -> Samples:
        # These grow in place, where joining the blocks would hold everything twice.
        values, rows = bytearray(), bytearray()
        for block in self.sample_blocks(columns):
            values += block.values.tobytes()
            rows += np.asarray(block.rows, dtype=np.int64).tobytes()
        if not rows:
            raise DataError(f"{self.origin} holds no samples.")
        return Samples(np.frombuffer(values).reshape(-1, len(columns)), np.frombuffer(rows, np.int64))

    def sample_blocks(self, columns: Sequence[int], more: Iterable[list[str]] = ()) -> Iterator[Samples]:
        """The table's own lines, then the blocks of lines in `more`, each as soon as it is given."""
        layout = self.layout
        self._refuse_thousands(columns)
        parsers = [ColumnParser(layout.decimal_commas) for _ in columns]
        for column, parser in zip(columns, parsers, strict=True):
            parser.learn([row[column] for row in layout.first_rows])
        blocks = chain(self._blocks_of_samples(), more)
        split = split_rows(blocks, layout.separator, self.origin, layout.skipped_lines + 1)
        for rows, lines in self._sample_rows(split):
            self._refuse_summary(rows[-1], lines[-1])
            values = np.empty((len(rows), len(columns)))
            for n, (column, parser) in enumerate(zip(columns, parsers, strict=True)):
                values[:, n] = parser.parse(
                    list(map(itemgetter(column), rows)), partial(self.place, lines, column)
                )
            yield Samples(values, lines)

    def _blocks_of_samples(self) -> Iterator[list[str]]:
        lines = islice(chain.from_iterable(self._blocks()), self.layout.skipped_lines, None)
        # So few rows are freed before the garbage collector looks at them, yet share each column's overhead.
        size = 500 if self.layout.cells_per_row < 1000 else 50
        return iter(lambda: list(islice(lines, size)), [])

    def _sample_rows(
        self, blocks: Iterable[tuple[list[Row], Sequence[int]]]
    ) -> Iterator[tuple[list[Row], Sequence[int]]]:
        """Drops comments and empty rows, and refuses ragged ones."""
        width, usual = len(self.headers[0]), self.layout.cells_per_row
        # Where every column is an output, an empty row is just how a missing sample is saved.
        gaps_are_ambiguous = width == 1 or all(re.fullmatch(r"[yY]\d+", name) for name in self.headers[0])
        gap = None
        for rows, lines in blocks:
            if gap is None and _all_plain(rows, usual):
                yield rows, lines
                continue
            kept = []
            for n, row in enumerate(rows):
                if row and COMMENT.match(row[0]):
                    continue
                if not "".join(row).strip():
                    if gaps_are_ambiguous and (width == 1 or len(row) > 1):
                        gap = gap or lines[n]
                    continue
                if gap:
                    raise DataError(
                        f"{self._at(gap)}: an empty row could be a missing sample or just a gap. "
                        "Write NaN for a missing sample, or delete the row."
                    )
                if len(row) != usual and (len(row) < width or "".join(row[width:]).strip()):
                    raise ragged(self._at(lines[n]), row, width)
                kept.append(n)
            if kept:
                yield [rows[n] for n in kept], [lines[n] for n in kept]

    def _refuse_summary(self, row: Row, line: int) -> None:
        """A row of totals would pass for a sample if its label is in a column that is not read."""
        for cell, first in zip(row, next(iter(self.layout.first_rows), []), strict=False):
            if _SUMMARY.fullmatch(cell) and not _SUMMARY.fullmatch(first):
                raise DataError(f"{self._at(line)}: {cell.strip()!r} marks a summary. Delete the row.")

    def _refuse_thousands(self, columns: Sequence[int]) -> None:
        """Semicolons come with decimal commas, so among whole numbers 1.020 may well be 1020."""
        rows = self.layout.first_rows
        if self.layout.separator != ";" or len(rows) < _LEAST_ROWS_FOR_A_PATTERN:
            return
        cells = [row[column] for row in rows for column in columns]
        first = may_group_thousands(cells)
        if first is not None and not any(proves_mark(cell, ".") for row in rows for cell in row):
            raise DataError(
                f"{self.origin}, column {columns[first % len(columns)] + 1}: {cells[first]!r} could have a "
                "decimal point or a thousands separator. Save the numbers with no thousands separator or, if "
                "the points are decimal, with commas between the columns."
            )

    def _at(self, line: int) -> str:
        return f"{self.origin}, {self.row_word} {line}"


def _all_plain(rows: list[Row], cells: int) -> bool:
    """A quick test that a block has no ragged row, empty row or comment."""
    if set(map(len, rows)) != {cells}:
        return False
    firsts = list(map(itemgetter(0), rows))
    joined = "".join(firsts)
    return "#" not in joined and "%" not in joined and all(map(str.strip, firsts))
