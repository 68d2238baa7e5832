"""Takes the first lines of a text table; gives its separator, its labels and where its samples begin.

CleverCSV chooses among separators. What is decided here rests on the table being one of numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from rnngen.data.cells import is_missing, looks_like_number, proves_mark
from rnngen.errors import DataError

Row = list[str]

HEAD_LINES = 1000
# A spreadsheet's #N/A, #DIV/0! and #### are cells, and so is a label such as #12.
COMMENT = re.compile(r"\s*[#%](?![A-Z/0]+[!?]|N/?A|\d|#+$)")
_SEPARATORS = ",;\t| "
_WHOLE_LINE = "\n"
_HOLDS_NUMBER = re.compile(r'(^|[,;|\s"])[-+−]?\.?\d[\d.]*([eEdD][-+]?\d+)?($|[,;|\s"])')
_NUMBER = r"[-+−]?(\d+([.,]\d+|\.)?|\.\d+)([eEdD][-+]?\d+)?"
_SPACED_NUMBERS = re.compile(rf"(^|\s){_NUMBER} +{_NUMBER}(\s|$)")
# 5V or #REF! is a faulty sample, where 1/s is a unit.
_FAULTY_SAMPLE = re.compile(r"[-+]?\d[\d.,]*\s*[^\W\d]{0,3}$|#[A-Z/0]+[!?]|#+$")
_WORDY_SAMPLE = re.compile(r"(\w+\.? |[~<>≈] ?)-?\d+[.,]\d+|-?\d+[.,]\d+ .*")
# Spaces in such a line are more likely inside a cell, as in the date Jan 31 2024.
_OTHERWISE_SEPARATED = re.compile(r'[;|"]|^(?=.*[\t,]).*\b(?!nan|inf)[a-z]{3}', re.IGNORECASE)
_TIMESTAMP = re.compile(r"\d+[-/.:]\d+[-/.:\dT Z+]*")


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: list[Row]  # each as long as the table is wide; one row of empty labels if there is none
    header_line: int | None
    skipped_lines: int
    cells_per_row: int  # with the empty cells that trailing separators make
    first_rows: list[Row]
    decimal_commas: bool


def split_rows(
    blocks: Iterable[list[str]], separator: str, origin: str, line: int = 1
) -> Iterator[tuple[list[Row], Sequence[int]]]:
    """For each block of lines, its rows and the line on which each starts."""
    blocks = iter(blocks)
    for lines in blocks:
        if '"' not in "".join(lines):
            at = None if separator == " " else separator
            yield [text.split(at) for text in lines], range(line, line + len(lines))
        else:
            lines = list(lines)
            rows: list[Row] = []
            starts: list[int] = []
            feed = _feed(lines, blocks, separator)
            reader = csv.reader(feed, delimiter=separator.replace(_WHOLE_LINE, "\0"), skipinitialspace=True)
            try:
                while reader.line_num < len(lines):
                    starts.append(line + reader.line_num)
                    row = next(reader)
                    # A lone "" is how CSV writers tell a missing value from an empty line.
                    rows.append(["NaN"] if row == [""] and '"' in lines[reader.line_num - 1] else row)
            except csv.Error:
                raise DataError(
                    f'{origin}, line {starts[-1]}: a quote (") is never closed. Remove it.'
                ) from None
            yield rows, starts
        line += len(lines)


def _feed(lines: list[str], blocks: Iterator[list[str]], separator: str) -> Iterator[str]:
    """Gives `lines`, which grow by further blocks while a quoted cell runs on."""
    done = 0
    while True:
        for text in lines[done:]:
            yield (" ".join(text.split()) if separator == " " else text) + "\n"
        done = len(lines)
        lines += next(blocks, [])
        if done == len(lines):
            raise csv.Error


def find_layout(head: list[str], origin: str, rest: Iterable[list[str]] = (), separator: str = "") -> Layout:
    """`rest` is read only if a quoted cell runs past the head."""
    separator = separator or _find_separator(head)
    split, starts = next(split_rows(chain([head], rest), separator, origin))
    rows = {line: [cell.strip() for cell in row] for line, row in zip(starts, split, strict=True)}
    filled = {line: row for line, row in rows.items() if any(row)}
    with_numbers = {
        line: row
        for line, row in filled.items()
        if any(map(looks_like_number, row)) and not COMMENT.match(row[0])
    }
    if not with_numbers:
        found = f"its last line is {head[max(filled) - 1][:60]!r}" if filled else "it is empty"
        raise DataError(f"{origin}: found no row of numbers in the first {HEAD_LINES} lines; {found}.")

    # Lines such as "Rate,1000" may stand above the table, so rows that start with a word count last.
    numbered = list(with_numbers.values())
    typical = [row for row in numbered if not row[0][:1].isalpha()] or numbered[::-1]
    cells_per_row = Counter(map(len, typical)).most_common(1)[0][0]
    typical = [row for row in typical if len(row) == cells_per_row][:50]
    counts = Counter(n for row in typical for n, cell in enumerate(row) if looks_like_number(cell))
    numeric = [n for n, count in counts.items() if 2 * count > max(counts.values())]

    def is_heading(row: Row) -> bool:
        if COMMENT.match(row[0]) or row == ["", *map(str, range(max(len(row) - 1, 2)))]:  # pandas' ",0,1"
            return True
        if len(row) == cells_per_row and _TIMESTAMP.fullmatch(row[0]):
            return False
        cells = [row[n] for n in numeric] if len(row) == cells_per_row else row
        cells = [cell for cell in cells if cell == "-" or not is_missing(cell)]  # - is also "no unit"
        return bool(cells) and not any(looks_like_number(c) or _FAULTY_SAMPLE.match(c) for c in cells)

    def count_numbers(line: int) -> int:
        row = with_numbers[line]
        if is_heading(row) or len(row) != cells_per_row:
            return 0
        return sum(looks_like_number(row[n]) for n in numeric)

    # Whatever lies between the last heading and the first sure sample is data, and is judged as such.
    sure = max(with_numbers, key=count_numbers)
    for line, row in with_numbers.items():
        if line < sure and looks_like_number(row[0]) and len(row) > 1 and not is_heading(row):
            sure = line
    above = [line for line in filled if line < sure and is_heading(filled[line])]
    if len(above) > 1 and above[-2] == above[-1] - 1 and all(map(_WORDY_SAMPLE.fullmatch, filled[above[-1]])):
        above.pop()  # "about 1.5" under the names is a faulty sample, not a unit
    labels = {line: _labels(filled[line], separator) for line in above}
    fitting = [line for line in above if max(numeric) < _used(labels[line]) <= cells_per_row]
    start = min(line for line in filled if line > max(above, default=0))

    if not above:
        _refuse_mixed_first_row(origin, start, [c for n, c in enumerate(filled[start]) if n in numeric])
    elif not fitting and separator != " " and not COMMENT.match(filled[above[-1]][0]):
        named = _used(labels[above[-1]])
        if named > 1:  # not a title, but a header that the samples do not fit
            raise ragged(origin, start, filled[start], named)

    # Names are the row with most different labels; of equals, the top one that no empty row cuts off.
    gap = max((line for line in rows if line < max(fitting, default=0) and line not in filled), default=0)
    fitting.sort(key=lambda line: (line < gap, -len(set(labels[line]) - {""}), line))
    width = max(map(_used, [labels[line] for line in fitting] + typical))
    if not fitting and len(typical) == 1:
        width = cells_per_row  # one row cannot tell a missing last value from a trailing separator
    return Layout(
        separator=separator,
        headers=[(labels[line] + [""] * width)[:width] for line in fitting] or [[""] * width],
        header_line=fitting[0] if fitting else None,
        skipped_lines=start - 1,
        cells_per_row=cells_per_row,
        first_rows=[row for line, row in with_numbers.items() if line >= start and len(row) >= width],
        decimal_commas=any(proves_mark(row[n], ",") for row in typical for n in numeric),
    )


def ragged(origin: str, line: int, row: Row, width: int) -> DataError:
    return DataError(
        f"{origin}, line {line}: {len(row)} cell{'s' * (len(row) != 1)} ({str(row)[1:-1][:80]}) where the "
        f"table has {width} column{'s' * (width != 1)}. Give each row one cell per column (NaN for a missing "
        "output), quote cells that hold the separator, and delete lines that are not samples."
    )


def _refuse_mixed_first_row(origin: str, line: int, cells: Row) -> None:
    """A header such as time,1,2 would pass for a sample if only the numbered columns were read."""
    for cell in cells:
        if cell[:1].isalpha() and not is_missing(cell) and not looks_like_number(cell):
            raise DataError(
                f"{origin}, line {line}: {cell[:60]!r} stands among numbers, so this is neither a header "
                "nor a sample. Start each column's name with a letter, or correct the value."
            )


def _find_separator(head: list[str]) -> str:
    lines = [line for line in head if line.strip()]
    numbered = [n for n, line in enumerate(lines) if _HOLDS_NUMBER.search(line) and not COMMENT.match(line)]
    numbered = [n for n in numbered if not lines[n].lstrip(' "')[:1].isalpha()] or numbered
    if not numbered:
        return ","
    sample = [lines[n].strip(" ") for n in numbered[:30]]
    above = lines[numbered[0] - 1].strip() if numbered[0] else ""
    if any(map(_SPACED_NUMBERS.search, sample)) and all(
        _SPACED_NUMBERS.search(line.expandtabs()) and not _OTHERWISE_SEPARATED.search(line) for line in sample
    ):
        return " "  # columns aligned by runs of spaces, which are no CSV dialect
    one_label = above and not re.search(r"[,;\t|]", re.sub('".*?"', "", above))
    # One name above 1,5 makes it a decimal comma; several words are a title above two columns.
    is_title = len(re.sub(r'[(\[].*|".*"', "", above).split()) > 1 and all("," in line for line in sample)
    if one_label and not is_title and all(re.fullmatch(rf'"?{_NUMBER}"?', line) for line in sample):
        return _WHOLE_LINE
    sample = [re.sub(r" ?([,;\t|]) ?", r"\1", re.sub(" +", " ", line)) for line in sample]  # without padding
    candidates = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in sample) >= len(sample)]
    if set(candidates) - {",", " "}:
        # Beside these, spaces are inside cells, and so are commas that only ever stand between digits.
        separating_commas = any(re.search(r"(?<!\d),|,(?!\d)", line) for line in sample)
        candidates = [mark for mark in candidates if mark != " " and (mark != "," or separating_commas)]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","

    from clevercsv import Detector

    text = "\n".join(line[:2000] for line in [above, *sample] if line)
    dialect = Detector().detect(text.replace("\0", ""), delimiters=candidates)
    return (dialect and dialect.delimiter) or ","


def _labels(row: Row, separator: str) -> Row:
    """Without the mark of a commented header, or the apostrophe that keeps a name text in a spreadsheet."""
    if COMMENT.match(row[0]):
        first = row[0].lstrip("#% ")
        row = [first, *row[1:]] if first or separator != " " else row[1:]
    return [" ".join(cell.removeprefix("'").split()) for cell in row]


def _used(row: Row) -> int:
    return max((n for n, cell in enumerate(row, 1) if cell), default=0)
