"""Takes a text table's layout and lines; gives the chosen columns as numbers, block by block."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from rnngen.data.cells import ColumnParser
from rnngen.data.layout import COMMENT, HEAD_LINES, Layout, Row, find_layout, ragged, split_rows
from rnngen.data.table import Samples, Table
from rnngen.errors import DataError

_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|mean|average)\s*:?\s*", re.IGNORECASE)


class TextTable(Table):
    row_word = "line"

    def __init__(self, origin: str, lines: list[str], separator: str = "") -> None:
        self._lines = lines
        self.layout: Layout = find_layout(lines[:HEAD_LINES], origin, self._blocks(HEAD_LINES), separator)
        super().__init__(origin, self.layout.headers)
        self.header_place = f", line {self.layout.header_line}" if self.layout.header_line else ""

    def samples(self, columns: Sequence[int]) -> Samples:
        blocks = list(self.sample_blocks(columns))
        if not blocks:
            raise DataError(f"{self.origin} holds no samples.")
        rows = [np.asarray(block.rows, dtype=np.int64) for block in blocks]
        return Samples(np.concatenate([block.values for block in blocks]), np.concatenate(rows))

    def sample_blocks(self, columns: Sequence[int], more: Iterable[list[str]] = ()) -> Iterator[Samples]:
        """The table's own lines, then the blocks of lines in `more`, each as soon as it is given."""
        layout = self.layout
        parsers = [ColumnParser(layout.decimal_commas) for _ in columns]
        for column, parser in zip(columns, parsers, strict=True):
            parser.learn([row[column] for row in layout.first_rows])
        blocks = (block for source in (self._blocks(layout.skipped_lines), more) for block in source)
        split = split_rows(blocks, layout.separator, self.origin, layout.skipped_lines + 1)
        for rows, lines in self._sample_rows(split):
            self._refuse_summary(rows[-1], lines[-1])
            values = np.empty((len(rows), len(columns)))
            for n, (column, parser) in enumerate(zip(columns, parsers, strict=True)):
                values[:, n] = parser.parse([row[column] for row in rows], partial(self.place, lines, column))
            yield Samples(values, lines)

    def _blocks(self, start: int) -> Iterator[list[str]]:
        size = 500  # so few rows are freed before the garbage collector looks at them
        return (self._lines[n : n + size] for n in range(start, len(self._lines), size))

    def _sample_rows(
        self, blocks: Iterable[tuple[list[Row], Sequence[int]]]
    ) -> Iterator[tuple[list[Row], Sequence[int]]]:
        """Drops comments and empty rows, and refuses ragged ones."""
        width, usual = len(self.headers[0]), self.layout.cells_per_row
        # Where every column is an output, an empty row is just how a missing sample is saved.
        gaps_are_ambiguous = width == 1 or all(re.fullmatch(r"[yY]\d+", name) for name in self.headers[0])
        gap = None
        for rows, lines in blocks:
            if gap is None and all(len(row) == usual and row[0].lstrip()[:1] not in "#%" for row in rows):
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
                        f"{self.origin}, line {gap}: an empty row could be a missing sample or just a gap. "
                        "Write NaN for a missing sample, or delete the row."
                    )
                if len(row) != usual and (len(row) < width or "".join(row[width:]).strip()):
                    raise ragged(self.origin, lines[n], row, width)
                kept.append(n)
            if kept:
                yield [rows[n] for n in kept], [lines[n] for n in kept]

    def _refuse_summary(self, row: Row, line: int) -> None:
        """A row of totals would pass for a sample if its label is in a column that is not read."""
        for cell, first in zip(row, next(iter(self.layout.first_rows), []), strict=False):
            if _SUMMARY.fullmatch(cell) and not _SUMMARY.fullmatch(first):
                raise DataError(
                    f"{self.origin}, line {line}: {cell.strip()!r} marks a summary. Delete the row."
                )
