"""Takes the first lines of a text table; gives its separator, its labels and where its samples begin.

CleverCSV chooses among separators. The rest is decided here, since it rests on the table being one of
numbers: general sniffers take a row of units for a sample, or a first sample for the header.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

from rnngen.data import doubts
from rnngen.data.cells import is_missing, looks_like_number, proves_mark
from rnngen.data.lines import WHOLE_LINE, Row, split_rows
from rnngen.data.table import Doubt
from rnngen.errors import DataError

HEAD_LINES = 1000
MOST_COLUMNS = 20_000
# A spreadsheet's #N/A, #DIV/0! and #### are cells, and so is a label such as #12.
COMMENT = re.compile(r"\s*[#%](?![A-Z/0]+[!?]|N/?A|\d|#+$)")
_DEFUSING = re.compile(r"""^'|([,;][\s"]*)'(?=[-=+@])""")  # as write.py puts it
_SEPARATORS = ",;\t| "
_HOLDS_NUMBER = re.compile(r'(^|[,;|\s"])[-+−]?\.?\d[\d.]*([eEdD][-+]?\d+)?($|[,;|\s"])')
_NUMBER = r"[-+−]?(\d+([.,]\d+|\.)?|\.\d+)([eEdD][-+]?\d+)?"
_ONE_NUMBER = re.compile(rf'"?{_NUMBER}"?')
_TWO_INTEGERS = re.compile(r"[-+−]?\d+,\d+")
_ODD_AS_INTEGERS = re.compile(r"[-+−]?(0|[1-9]\d*),0\d+([eE][-+]\d+)?|[-−]0,\d+")
_SPACED_NUMBERS = re.compile(rf"(^|\s){_NUMBER} +{_NUMBER}(\s|$)")
# 5V or #REF! is a faulty sample, where 1/s is a unit.
_FAULTY_SAMPLE = re.compile(r"[-+]?\d[\d.,]*\s*[^\W\d]{0,3}$|#[A-Z/0]+[!?]|#+$")
_WORDY_SAMPLE = re.compile(r"(\w+\.? |[~<>≈] ?)-?\d+[.,]\d+|-?\d+[.,]\d+ .*")
# Spaces in such a line are more likely inside a cell, as in the date Jan 31 2024.
_OTHERWISE_SEPARATED = re.compile(r'[;|"]|^(?=.*[\t,]).*\b(?!nan|inf)[a-z]{3}', re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d+[-/.:]\d+[-/.:\dT Z+]*|(\d\d?[- ])?[A-Za-z]{3,9}[- ]\d[-\d,.: APM]{3,}")


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: list[Row]  # each as long as the table is wide; one row of empty labels if there is none
    header_line: int | None
    skipped_lines: int
    cells_per_row: int  # with the empty cells that trailing separators make
    first_rows: list[Row]
    decimal_commas: bool
    doubt: Doubt | None


class _Body:
    """What a table's samples look like, to tell its other rows from them."""

    def __init__(self, rows_with_numbers: list[Row]) -> None:
        # Lines such as "Rate,1000" may stand above the table, so rows that start with a word count last.
        rows = [row for row in rows_with_numbers if not row[0][:1].isalpha()] or rows_with_numbers[::-1]
        self.cells_per_row = Counter(map(len, rows)).most_common(1)[0][0]
        self.typical = [row for row in rows if len(row) == self.cells_per_row][:50]
        counts = Counter(n for row in self.typical for n, cell in enumerate(row) if looks_like_number(cell))
        most = max(counts.values())
        self.numeric = sorted(n for n, count in counts.items() if 2 * count > most)
        self._stamped = [
            n for n, cell in enumerate(self.typical[-1]) if n not in counts and _TIMESTAMP.fullmatch(cell)
        ]

    def values(self, row: Row) -> Row:
        """The cells where a sample has numbers, or all of a row that does not fit."""
        return [row[n] for n in self.numeric] if len(row) == self.cells_per_row else row

    def is_stamped(self, row: Row) -> bool:
        return len(row) == self.cells_per_row and any(_TIMESTAMP.fullmatch(row[n]) for n in self._stamped)

    def is_heading(self, row: Row) -> bool:
        pandas_labels = len(row) > 1 and not row[0] and all(cell == str(n) for n, cell in enumerate(row[1:]))
        if COMMENT.match(row[0]) or pandas_labels:
            return True
        cells = [cell for cell in self.values(row) if cell == "-" or not is_missing(cell)]  # - is "no unit"
        if not cells or self.is_stamped(row):
            return False
        return not any(looks_like_number(cell) or _FAULTY_SAMPLE.match(cell) for cell in cells)

    def count_numbers(self, row: Row) -> int:
        fits = len(row) == self.cells_per_row and not self.is_heading(row)
        return sum(map(looks_like_number, self.values(row))) if fits else 0


def find_layout(
    head: list[str], origin: str, rest: Iterable[list[str]], separator: str, row_word: str
) -> Layout:
    """`rest` is read only if a quoted cell runs past the head. An empty `separator` is to be found."""
    separator = separator or _find_separator(head)
    split, starts = next(split_rows(chain([head], rest), separator, origin))
    if (widest := max(map(len, split))) > MOST_COLUMNS:
        raise DataError(
            f"{origin} has {widest:,} columns, over the limit of {MOST_COLUMNS:,}. "
            "Save it with one row per sample and one column per signal (transposed, perhaps)."
        )
    rows = {line: [cell.strip() for cell in row] for line, row in zip(starts, split, strict=True)}
    filled = {line: row for line, row in rows.items() if any(row)}
    comments = {line for line, row in filled.items() if COMMENT.match(row[0])}
    with_numbers = {
        line: row for line, row in filled.items() if line not in comments and any(map(looks_like_number, row))
    }
    if not with_numbers:
        found = f"the last is {head[max(filled) - 1][:60]!r}" if filled else "it is empty"
        raise DataError(f"{origin}: found no row of numbers in the first {HEAD_LINES} {row_word}s; {found}.")

    def place(line: int) -> str:
        return f"{origin}, {row_word} {line}"

    body = _Body(list(with_numbers.values()))
    above = _headings(body, filled, with_numbers)
    start = min((line for line in filled if line > max(above, default=0)), default=max(filled) + 1)
    labels = {line: _labels(filled[line], separator) for line in above}
    words = {line: [cell for cell in body.values(labels[line]) if cell] for line in above}
    fitting = [line for line in above if body.numeric[-1] < _used(labels[line]) <= body.cells_per_row]

    # Names are the row with most different labels; of equals, the top one that no empty row cuts off.
    gap = max((line for line in rows if line < max(fitting, default=0) and line not in filled), default=0)
    plain = any(line not in comments and not doubts.are_units(words[line]) for line in fitting)
    fitting.sort(key=lambda n: (n < gap, plain and n in comments, -len(set(labels[n]) - {""}), n))

    doubt, names = None, [label for line in fitting for label in labels[line]]
    if fitting and (last := max(set(above) - comments, default=0)) >= min(fitting):
        below_names = last > min(fitting)
        doubt = doubts.about_words(place(last), labels[last], words[last], below_names, last == fitting[0])
    # A comment, or a row that an empty one cuts off, may fit the table by chance and not be its header.
    if not doubt and start in filled and (start - 1 not in fitting or comments.issuperset(fitting)):
        first, below = filled[start], [row for row in body.typical if row is not filled[start]]
        named = _used(labels[above[-1]]) if above and above[-1] not in comments else 0
        if named > 1 and not fitting and separator != " ":
            raise ragged(place(start), first, named)  # not a title, but a header that the samples do not fit
        if len(first) == body.cells_per_row and not body.is_stamped(first):
            numbers = [n for n in body.numeric if looks_like_number(first[n])]
            doubt = doubts.about_numbers(place(start), first, numbers, below, names)
        if doubt and not fitting:
            labels[start], fitting, start = first, [start], start + 1
        elif not above:
            _refuse_mixed_first_row(place(start), body.values(first))

    width = max(map(_used, [labels[line] for line in fitting] + body.typical))
    if not fitting and len(body.typical) == 1:
        width = body.cells_per_row  # one row cannot tell a missing last value from a trailing separator
    headers = [(labels[line] + [""] * width)[:width] for line in fitting] or [[""] * width]
    first_rows = {line: row for line, row in with_numbers.items() if line >= start and len(row) >= width}
    if separator == WHOLE_LINE and first_rows:
        lines = [head[line - 1].strip() for line in first_rows]
        if _could_be_two_columns(lines, bool(fitting)):
            of_commas = doubts.about_commas(place(min(first_rows)), names, lines[0])
            doubt = replace(of_commas, labels=doubt.labels, message=doubt.message) if doubt else of_commas
    return Layout(
        separator=separator,
        headers=headers,
        header_line=fitting[0] if fitting else None,
        skipped_lines=start - 1,
        cells_per_row=body.cells_per_row,
        first_rows=list(first_rows.values()),
        decimal_commas=any(proves_mark(row[n], ",") for row in body.typical for n in body.numeric),
        doubt=doubt,
    )


def ragged(place: str, row: Row, width: int) -> DataError:
    return DataError(
        f"{place}: {len(row)} cell{'s' * (len(row) != 1)} ({str(row)[1:-1][:80]}) where the "
        f"table has {width} column{'s' * (width != 1)}. Give each row one cell per column (NaN for a missing "
        "output), quote cells that hold the separator, and delete lines that are not samples."
    )


def _headings(body: _Body, filled: dict[int, Row], with_numbers: dict[int, Row]) -> list[int]:
    """Whatever lies between the last of these lines and the first sure sample is data, and judged as such."""
    sure = max(with_numbers, key=lambda line: body.count_numbers(with_numbers[line]))
    for line, row in with_numbers.items():
        if line < sure and looks_like_number(row[0]) and len(row) > 1 and not body.is_heading(row):
            sure = line
    above = [line for line in filled if line < sure and body.is_heading(filled[line])]
    if len(above) > 1 and above[-2] == above[-1] - 1 and all(map(_WORDY_SAMPLE.fullmatch, filled[above[-1]])):
        above.pop()  # "about 1.5" under the names is a faulty sample, not a unit
    return above


def _could_be_two_columns(lines: list[str], under_one_label: bool) -> bool:
    """1,5 could be. A 3 or a "1,5" among such lines rules it out, and so does 1,05 under one label."""
    pairs = "," in lines[0] and all(map(_TWO_INTEGERS.fullmatch, filter(_ONE_NUMBER.fullmatch, lines)))
    return pairs and not (under_one_label and any(map(_ODD_AS_INTEGERS.fullmatch, lines)))


def _refuse_mixed_first_row(place: str, cells: Row) -> None:
    """A header such as time,1,2 would pass for a sample if only the numbered columns were read."""
    for cell in cells:
        if cell[:1].isalpha() and not is_missing(cell) and not looks_like_number(cell):
            raise DataError(
                f"{place}: {cell[:60]!r} stands among numbers, so this is neither a header "
                "nor a sample. Start each column's name with a letter, or correct the value."
            )


def _find_separator(head: list[str]) -> str:
    lines = [line for line in head if line.strip()]
    numbered = [n for n, line in enumerate(lines) if _HOLDS_NUMBER.search(line) and not COMMENT.match(line)]
    numbered = [n for n in numbered if not lines[n].lstrip(' "')[:1].isalpha()] or numbered
    if not numbered:
        return ","
    sample = [lines[n].strip(" ")[:2000] for n in numbered[:30]]
    above = lines[numbered[0] - 1].strip()[:2000] if numbered[0] else ""
    if any(map(_SPACED_NUMBERS.search, sample)) and all(
        _SPACED_NUMBERS.search(line.expandtabs()) and not _OTHERWISE_SEPARATED.search(line) for line in sample
    ):
        return " "  # columns aligned by runs of spaces, which are no CSV dialect
    one_label = above and not re.search(r"[,;\t|]", re.sub('".*?"', "", above))
    fractions = not above and any(map(_ODD_AS_INTEGERS.fullmatch, sample))
    if (one_label or fractions) and all(map(_ONE_NUMBER.fullmatch, sample)):
        return WHOLE_LINE
    sample = [re.sub(r" ?([,;\t|]) ?", r"\1", re.sub(" +", " ", line)) for line in sample]  # without padding
    candidates = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in sample) >= len(sample)]
    if set(candidates) - {",", " "}:
        # Beside these, spaces are inside cells, and so are commas that only ever stand between digits.
        separating_commas = any(re.search(r"(?<!\d),|,(?=\D)", line) for line in sample)
        candidates = [mark for mark in candidates if mark != " " and (mark != "," or separating_commas)]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","

    from clevercsv import Detector

    text = "\n".join(filter(None, [above, *sample]))
    dialect = Detector().detect(text.replace("\0", ""), delimiters=candidates)
    return (dialect and dialect.delimiter) or ","


def _labels(row: Row, separator: str) -> Row:
    """Without the mark of a commented header, or the apostrophe that keeps a name text in a spreadsheet."""
    if COMMENT.match(row[0]):
        first = row[0].lstrip("#% ")
        row = [first, *row[1:]] if first or separator != " " else row[1:]
    return [" ".join(_DEFUSING.sub(r"\1", cell).split()) for cell in row]


def _used(row: Row) -> int:
    return max((n for n, cell in enumerate(row, 1) if cell), default=0)
