"""Where the samples start in a text table, and which lines above them could be its header.

General sniffers cannot do this: they take a row of units for a sample, or a first sample for the header.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from rnngen.data.cells import decimal_marks, is_missing, looks_like_number
from rnngen.data.lines import WHOLE_LINE, Row
from rnngen.data.table import TRANSPOSE
from rnngen.errors import DataError
from rnngen.sampling.column import is_steady, names_time
from rnngen.sampling.stamps import is_stamp

MOST_COLUMNS = 20_000
_FORMULA_ESCAPE = re.compile(r"""^'|([,;][\s"]*)'(?=[-=+@])""")  # as write.py puts it
_COUNTER = re.compile(r"(?i)[nik#]|n[or]\.?|id|index|samples?|step|row")
_HOLDS_NUMBER = re.compile(r'(^|[,;|\s"])[-+−]?\.?\d[-+\d.eEdD]*+($|[,;|\s"])')
_NUMBERS_TOGETHER = re.compile(r"[-+−\d.eE]*[,;|\s][-+−\d.eE,;|\s]*")


def separators(head: list[str], decimal: str | None) -> list[str]:
    """The candidates, first the one that cuts the last lines into numbers most cleanly."""
    lines = [line.strip(" ")[:2000] for line in head if _HOLDS_NUMBER.search(line)]
    lines = ([line for line in lines if not re.match(r'"?([^\W\d]|[#%])', line)] or lines)[-30:]
    lines = [re.sub(r'"[^"]*"', lambda m: "0" if decimal_marks(m[0][1:-1]) else "x", line) for line in lines]

    def score(mark: str, line: str) -> int:
        cells = [cell.strip() for cell in line.split(None if mark == " " else mark)]
        others = [cell for cell in cells if not decimal_marks(cell) or (mark == "," and " " in cell)]
        cut = mark == "," and any(re.search(r"\s[-+−]?\d+$", cell) for cell in others)  # as in "10:00 1,5"
        unclean = cut or any(map(_NUMBERS_TOGETHER.fullmatch, others))
        return 0 if len(cells) in (1, len(others)) else 1 if unclean else 2

    ranked = sorted("\t;|, ", key=lambda mark: -sum(score(mark, line) for line in lines))
    if 2 * len(numbers := [*filter(decimal_marks, lines)]) <= len(lines):
        return ranked
    # Each line could be one number. 1,5 could also be two, but hardly 1,05 under a name, or beside a 3.
    above = next((re.sub('".*?"', "", a) for a, b in pairwise(["", *head]) if looks_like_number(b)), "")
    single = any(not score(ranked[0], line) or (above and re.search(r",0\d", line)) for line in numbers)
    if cut := re.search(r"[,;\t|]", above.strip()):
        return sorted(ranked, key=lambda mark: mark != cut[0])
    return [WHOLE_LINE, ranked[0]] if single or decimal == "," else [*ranked, WHOLE_LINE]


def is_comment(row: Row, columns: Sequence[int], fits: bool) -> bool:
    """A line that starts with # or % is a row all the same if it has a value where one is read."""
    if not (first := row[0].strip()).startswith(("#", "%")) or is_missing(first):
        return False
    if len(first) == 1:  # with spaces between the cells, any comment may have the table's width
        return len(row) == 1 or not all(map(looks_like_number, row[1:]))
    others = [row[n] for n in columns if 0 < n < len(row)] or row[1:]
    valued = fits and any(looks_like_number(x) or is_missing(x) for x in others)
    return not fits or (bool(re.match(r"[#%]+\s+[^-+.\d]", first)) and not valued)


class TextLayout:
    """Finds the headers and the first sample among a text's first lines. The first `skip` hold none."""

    def __init__(self, head: list[str], rows: dict[int, Row], separator: str, skip: int, origin: str) -> None:
        if (widest := max(map(len, rows.values()))) > MOST_COLUMNS:
            raise DataError(f"{origin} has {widest:,} columns, over the limit, {MOST_COLUMNS:,}. {TRANSPOSE}")
        self.separator, self.skip, end = separator, skip, len(head) + 1
        self.rows = {line: cells for line, row in rows.items() if any(cells := [c.strip() for c in row])}
        numbered = {n: row for n, row in self.rows.items() if n > skip and any(map(looks_like_number, row))}
        if not numbered:
            found = f"the last is {head[max(self.rows) - 1][:60]!r}" if self.rows else "it is empty"
            raise DataError(f"{origin}: found no row of numbers in the first {len(head)} lines; {found}.")
        # Lines such as "Rate,1000" may stand above the table, so rows that start with a word count last.
        likely = [n for n, row in numbered.items() if not _is_word(row[0])] or [*numbered][::-1]
        self.cells_per_row = Counter(len(numbered[n]) for n in likely).most_common(1)[0][0]
        likely = sorted(n for n in likely if len(numbered[n]) == self.cells_per_row)
        self.typical = [numbered[n] for n in likely[:50]]
        self.width = max(map(filled_width, self.typical))
        counts = Counter(n for row in self.typical for n, cell in enumerate(row) if looks_like_number(cell))
        most = max(counts.values())
        self.numeric = sorted(n for n, count in counts.items() if 2 * count > most)
        firsts = [row[0] for row in self.typical]
        self.timed_first, self._valued_first = is_steady(firsts), 0 in self.numeric or is_stamp(firsts[-1])
        # R writes no label over the names of its rows, which are quoted or count from 1.
        quoted = re.match(r'"[^"]*"(?!\W"[-+\d.,]+")', head[likely[0] - 1])
        self._quoted = bool(quoted) and len({*firsts}) == len(firsts)
        self._counted = separator != "," and firsts == [*map(str, range(1, len(firsts) + 1))]

        # Rows before the first sure sample are samples too, unless a heading other than a comment follows.
        sure = next((n for n in likely if not self._is_heading(numbered[n])), end)
        headings = {n for n, row in self.rows.items() if n <= skip or (n < sure and self._is_heading(row))}
        last = max((n for n in headings if n <= skip or self.rows[n][0][:1] not in ("#", "%")), default=0)
        rest = [n for n in self.rows if n > last and n not in headings]
        sure = next((n for n in rest if len(self.rows[n]) == self.cells_per_row), end)
        last = max((n for n in headings if n < sure), default=0)
        self.start = next((n for n in rest if n > last), end)
        self.labels = {n: self._labels(row) for n, row in self.rows.items() if n < self.start}
        headers = [n for n, labels in self.labels.items() if self._could_name(labels)]
        gap = max({*range(max(headers, default=0))} - {*headers}, default=0)
        self.headers = sorted(headers, key=lambda n: self._rank(n) if n > gap else (2, -n))

    def numbers_channels(self, line: int) -> bool:
        """Whether this line labels channels by number, as in time,1,2, or as pandas does."""
        numbers = [int(label[:18]) for label in self.labels[line][1:] if label.isdecimal()]
        counted = len(numbers) == filled_width(self.labels[line]) - 1 and sorted({*numbers}) == numbers
        plausible = (len(numbers) > 1 or numbers in ([0], [1])) and not self.labels[line][0].isdecimal()
        return (self.timed_first or names_time(self.labels[line][0])) and counted and plausible

    def is_remark(self, row: Row) -> bool:
        """Whether words stand alone where samples have their time. A spreadsheet pads such a row."""
        return self.timed_first and bool(row) and _is_word(row[0].strip()) and not "".join(row[1:]).strip()

    def first_row_could_be_labels(self) -> bool:
        """It has words among its numbers, or counts as pandas does, or has integers unlike those below."""
        if len(row := self.rows.get(self.start, [])) != self.cells_per_row or is_stamp(row[0]):
            return False
        cells, below = [row[n] for n in self.numeric], [other for other in self.typical if other is not row]
        if cells == [*map(str, range(len(cells)))] or any(map(_is_word, cells)):
            return True
        pairs = [(row[n], re.split("[.,]", other[n])[0], other[n]) for other in below for n in self.numeric]
        counting = cells == [*map(str, range(1, len(cells) + 1))]
        unlike = all(cell != whole if counting else len(own) > len(whole) + 1 for own, whole, cell in pairs)
        return len({*cells}) == len(cells) > 1 and all(map(str.isdecimal, cells)) and bool(below) and unlike

    def _is_heading(self, row: Row) -> bool:
        fits = len(row) == self.cells_per_row
        if fits and any(is_stamp(a) and is_stamp(b) for a, b in zip(row, self.typical[-1], strict=True)):
            return is_comment(row, self.numeric, fits)
        if is_comment(row, self.numeric, fits) or (_is_word(row[0]) and (self._valued_first or not fits)):
            return True
        cells = [row[n] for n in self.numeric if n < len(row)] or row
        cells = [cell for cell in cells if cell == "-" or not is_missing(cell)]  # - is "no unit"
        pandas_labels = row == ["", *map(str, range(len(row) - 1))]
        return pandas_labels or (bool(cells) and not any(map(looks_like_number, cells)))

    def _labels(self, row: Row) -> Row:
        """A row's labels, without a comment's mark or the apostrophe that keeps a name text."""
        if re.match(r"[#%](?!\d|#+$)", row[0]):
            row = [*[row[0].lstrip("#% ")] * (len(row[0]) > 1 or self.separator != " "), *row[1:]]
        if self.separator == " " and len(row) > self.width:  # "Time (s)" is one label
            row = re.sub(r"\0(?=[(\[])", " ", "\0".join(row)).split("\0")
        pairs = pairwise(self.typical[-1] if self.separator == " " else [])
        split = [n for n, pair in enumerate(pairs) if all(map(is_stamp, pair))]
        if len(row) + len(split) == self.width - 1 and all(row) and self._has_row_names(row):
            row = ["", *row]
        if split and len(row) == self.width - 1:  # a space has cut the date from its time of day
            row = [*row[: split[0] + 1], *row[split[0] :]]
        return [" ".join(_FORMULA_ESCAPE.sub(r"\1", cell).split()) for cell in row]

    def _has_row_names(self, labels: Row) -> bool:
        """Whether the first column names the rows, as R's does, and so is the one with no label."""
        if self._quoted:
            return not (is_stamp(self.typical[0][0]) and names_time(labels[0]))
        return self._counted and len(labels) > 1 and not _COUNTER.fullmatch(labels[0])

    def _could_name(self, labels: Row) -> bool:
        """It has a label for each column of numbers. More may follow, unless a separator cut a name apart."""
        cut = self.separator == " " or any(label.count("(") != label.count(")") for label in labels)
        return self.numeric[-1] < filled_width(labels) and not (
            cut and filled_width(labels) > self.cells_per_row
        )

    def _rank(self, line: int) -> tuple[int, ...]:
        """In the block just above the samples, the line with most different words is the likeliest header."""
        words = {label for label in self.labels[line][: self.width] if label and not looks_like_number(label)}
        odd = (
            self.rows[line][0].startswith(("#", "%")) or filled_width(self.labels[line]) > self.cells_per_row
        )
        return not self.numbers_channels(line), -len(words), odd, line


def filled_width(row: Row) -> int:
    return max((n for n, cell in enumerate(row, 1) if cell), default=0)


def _is_word(cell: str) -> bool:
    valued = re.match(r"[-+−]?\d|(?i:true|false)$", cell) or looks_like_number(cell)
    return not (valued or is_missing(cell) or is_stamp(cell))
