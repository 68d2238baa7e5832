"""Text tables: the header is the line above the samples that holds the chosen names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat

import numpy as np

from rnngen.data.cells import NumberParser, decimal_marks, looks_like_number
from rnngen.data.layout import TextLayout, filled_width, is_comment, separators
from rnngen.data.lines import LONGEST_LINE, WHOLE_LINE, Row, split_rows
from rnngen.data.logs import refuse_other_logs
from rnngen.data.table import Column, Dialect, SampleBlock, Table
from rnngen.errors import DataError
from rnngen.sampling.column import Clock, stated_interval

HEAD_LINES = 1000
Blocks = Callable[[], Iterable[list[str]]]  # gives the lines from the first each time, so that none are kept
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|mean|average)\s*:?\s*", re.IGNORECASE)
_EMPTY_ROW = "an empty row could be a lost sample. Write NaN in its cells, or delete it."
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", WHOLE_LINE: "one column"}


class TextTable(Table):
    """One reading of the text, with its names on the line `header`, or none if that is 0."""

    def __init__(
        self, origin: str, blocks: Blocks, dialect: Dialect, layout: TextLayout, header: int
    ) -> None:
        labels = layout.labels.get(header, [])
        width = max(min(filled_width(labels), layout.cells_per_row), layout.width)
        super().__init__(origin, (labels + [""] * width)[:width])
        self._blocks, self._dialect, self.layout, self.header = blocks, dialect, layout, header
        self._parsers: dict[int, NumberParser] = {}
        self.needs_names = False  # whether only a chosen name can prove this reading
        self.sample_time = stated_interval([*layout.labels.values()])
        self.row_word = word = "line" if dialect.sheet is None else "row"
        self.header_place = f", {word} {header}" * bool(header)
        marks = (decimal_marks(row[n]) for row in layout.typical for n in layout.numeric)
        self._mark = "," if (commas := "," in ([dialect.decimal] if dialect.decimal else marks)) else "."
        kind = f"sheet {dialect.sheet!r}" if dialect.sheet else _SEPARATORS.get(layout.separator, dialect.sep)
        names = f"names on {word} {header}" if header else "no names"
        self.form = f"{kind}{', decimal commas' * commas}, {names}, samples from {word} {layout.start}"

    def ambiguity(self, chosen: Sequence[Column]) -> str:
        layout, start, positions = self.layout, self.layout.start, [column.position for column in chosen]
        numbers = {*map(str, range(1, len(self.labels) + 1))}
        first = ",".join(layout.rows.get(start, []))[:60]
        named = any(column.by_label and column.name not in numbers for column in chosen)
        if self.needs_names and not named:
            return f"{self.origin}: choose the columns by name."
        headed = named or (start - 1 in layout.headers and layout.rows[start - 1][0][:1] not in ("#", "%"))
        if not headed and self._dialect.skip is None and layout.first_row_could_be_labels():
            cure = f"Give --skip {start - 1} if it is a sample, or --skip {start} if not."
            return f"{self._at(start)}: {first!r} could be the columns' labels, or the first sample. {cure}"
        unsaid = not (self.header or self._dialect.decimal or self._dialect.sep) and layout.separator == ","
        if unsaid and positions == [0] and all(decimal_marks(",".join(row)) for row in layout.typical):
            return f"{self._at(start)}: {first!r} could be one number, or two columns. Give --decimal."
        for line in layout.headers * (Column(0, self.names[0]) in chosen):
            if layout.numbers_channels(line) and "1" in layout.labels[line]:
                return f"{self._at(line)}: 1 could be the first column, or the one so labelled. Go by label."
        # Below the names, a line such as "Gain,10,10" is a heading only if samples have their time there.
        untimed = 0 in positions or (not layout.timed_first and any(row[0] for row in layout.typical))
        below = max(self.header + all(column.by_label for column in chosen), layout.skip + 1)
        for line in range(below, start if self.header and untimed else 0):
            row = layout.rows.get(line, ["#"]) + [""] * len(self.labels)
            if row[0][:1] not in "#%" and any(looks_like_number(row[n]) for n in positions):
                return f"{self._at(line)}: {row[0][:60]!r} stands among numbers. Correct it, or --skip it."
        return ""

    def captions(self, column: int) -> list[str]:
        below = (row for line, row in self.layout.labels.items() if line > self.header > 0)
        return [self.labels[column], *(row[column] for row in below if column < len(row))]

    def first_cells(self, column: int, count: int) -> list[str]:
        rows = (row for line, row in self.layout.rows.items() if line >= self.layout.start)
        return [row[column] for row in islice(rows, count) if len(row) >= len(self.labels)]

    def samples(self, columns: Sequence[int], clock: Clock | None = None) -> SampleBlock:
        # These grow in place, where joining the blocks would hold everything twice.
        values, lines = bytearray(), bytearray()
        try:
            for block in self.sample_blocks(columns, clock or Clock()):
                values += block.values.tobytes()
                lines += np.asarray(block.rows, dtype=np.int64).tobytes()
        except DataError:
            refuse_other_logs(self.origin, self._blocks(), [])
            raise
        if not lines:
            raise DataError(f"{self.origin} holds no samples.")
        if any([parser.restart() for parser in self._parsers.values()]):  # noqa: C419  (restarts them all)
            return self.samples(columns, clock)
        self.require_unambiguous()
        rows = np.frombuffer(lines, np.int64)
        return SampleBlock(np.frombuffer(values).reshape(len(rows), -1), rows)

    def require_unambiguous(self) -> None:
        for parser in self._parsers.values():
            parser.require_unambiguous()

    def sample_blocks(
        self, columns: Sequence[int], clock: Clock, more: Iterable[list[str]] = ()
    ) -> Iterator[SampleBlock]:
        """Yields the samples of the table's own lines, then of each block in `more` as it comes."""
        numbers, new = [*columns, *clock.numbers], partial(NumberParser, self._dialect.decimal, self._mark)
        # Semicolons come with decimal commas, so that between them a point may well group thousands.
        self._parsers = {n: self._parsers.get(n) or new(self.layout.separator == ";") for n in numbers}
        lines = islice(chain.from_iterable(self._blocks()), self.layout.start - 1, None)
        blocks = chain(iter(lambda: [*islice(lines, 500 if len(self.labels) < 1000 else 50)], []), more)
        for cells, stride, rows in self._cells(blocks, columns, bool(clock.numbers or clock.stamps)):
            # A row of totals would pass for a sample if its label is in a column that is not read.
            for n in [*range(len(cells) - stride, len(cells)), *range(0, len(cells), stride)[-10:]]:
                cell, first = cells[n], self.layout.typical[0][n % stride]
                if _SUMMARY.fullmatch(cell) and not _SUMMARY.fullmatch(first):
                    raise DataError(f"{self._at(rows[n // stride])}: {cell!r} marks a summary. Delete it.")
            values = [self._parsers[n].parse(cells[n::stride], partial(self.place, rows, n)) for n in numbers]
            values += clock.parse([cells[n::stride] for n in clock.stamps], partial(self.place, rows, None))
            yield SampleBlock(np.column_stack(values), rows)

    def _cells(
        self, blocks: Iterator[list[str]], columns: Sequence[int], timed: bool
    ) -> Iterator[tuple[Row, int, Sequence[int]]]:
        """Each block's cells end to end, the number in a row, and the rows' lines."""
        separator, usual, width = self.layout.separator, self.layout.cells_per_row, len(self.labels)
        most = max(width, filled_width(self.layout.labels.get(self.header, [])))
        line, fault = self.layout.start, None  # a footer is a fault only if samples follow it
        for block in blocks:
            lines = [*map(" ".join, map(str.split, block))] if separator == " " else [*block]
            # Most blocks have only whole rows, and no separator in quotes: those are split in one call.
            parts, counts = separator.join(lines).split('"'), {*map(str.count, lines, repeat(separator))}
            plain = counts == {usual - 1} and len(parts) % 2 and separator not in "".join(parts[1::2])
            filled = all(map(str.strip, lines, repeat(f'{separator}" \t')))
            filled = filled and not (timed and self.layout.is_remark(lines[-1].split(separator)))
            if plain and filled and not fault and "#" not in (text := "".join(parts)) and "%" not in text:
                yield text.split(separator), usual, range(line, line + len(lines))
            else:
                kept: dict[int, Row] = {}
                for n, row in split_rows(lines, blocks, separator, self.origin, line).items():
                    fits = len(row) == usual or (len(row) >= width and not "".join(row[most:]).strip())
                    fits = fits and not (timed and self.layout.is_remark(row))
                    if not "".join(row).strip():
                        if not timed and (len(row) > 1 or width == 1):
                            fault = fault or DataError(f"{self._at(n)}: {_EMPTY_ROW}")
                    elif not is_comment(row, columns, fits):
                        fault = fault or (None if fits else _ragged(self._at(n), row, width))
                        if fault and (fits or not _is_footer(row, columns)):
                            raise fault
                        kept |= {n: row[:width]} if fits else {}
                if kept:
                    yield [*chain.from_iterable(kept.values())], width, [*kept]
            line += len(lines)

    def _at(self, line: int) -> str:
        return self.place([line], None, 0)


def _is_footer(row: Row, columns: Sequence[int]) -> bool:
    return not any(looks_like_number(row[n]) for n in (0, *columns) if n < len(row))


def _ragged(place: str, row: Row, width: int) -> DataError:
    return DataError(
        f"{place}: {len(row)} cell{'s' * (len(row) != 1)} ({str(row)[1:-1][:80]}) where the table has {width}"
        ". Give each row one cell per column, quote cells that hold the separator, and delete other lines."
    )


def candidate_tables(origin: str, blocks: Blocks, dialect: Dialect) -> Iterator[TextTable]:
    """The likeliest reading of the text, and then others that the chosen names could prove."""
    skip, head, size = dialect.skip or 0, list[str](), 0
    for block in (rest := iter(blocks())):
        head += block
        size += sum(map(len, block))
        if len(head) >= skip + HEAD_LINES or (size > 2 * LONGEST_LINE and len(head) > skip):
            break
    head, rest = head[: skip + HEAD_LINES] or [""], chain([head[skip + HEAD_LINES :]], rest)
    for rank, separator in enumerate(dialect.sep or separators(head[skip:], dialect.decimal)):
        with suppress(*[DataError] * bool(rank)):
            rows = split_rows(head, iter(()) if rank else rest, separator, origin)
            layout = TextLayout(head, rows, separator, skip, origin)
            # Where --skip passes over samples, none of them is a header.
            headers = [n for n in layout.headers if not all(map(decimal_marks, layout.rows[n]))] or [0]
            for header in headers:
                table = TextTable(origin, blocks, dialect, layout, header)
                table.needs_names = bool(rank)
                yield table
            # Numbers above the true header, or in it, would have been taken for the first samples.
            start, above = layout.start, filled_width(layout.labels.get(layout.start - 1, []))
            worded = [n for n in layout.rows if n > start and not any(map(looks_like_number, rows[n]))]
            for header in [start] * layout.first_row_could_be_labels() + worded[:20]:
                with suppress(DataError):
                    below = TextLayout(head, rows, separator, header, origin)
                    table = TextTable(origin, blocks, dialect, below, header)
                    table.needs_names = True
                    yield table
            if headers == [0] and above > 1 and separator != " " and start in rows and start > skip + 1:
                raise _ragged(f"{origin}, line {start}", rows[start], above)
