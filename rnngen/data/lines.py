"""Cuts a file or a stream of text into blocks of lines, and those into cells, in constant memory."""

import csv
import re
from collections.abc import Iterator
from typing import TextIO

from rnngen.data.cells import looks_like_number
from rnngen.encoding import arriving_text
from rnngen.errors import DataError

Row = list[str]

LONGEST_LINE = 1 << 20
WHOLE_LINE = "\n"  # the separator of a table of one column
_ARRIVAL_TIME = re.compile(r"^\d+:\d\d:\d\d\.\d+ -> ")  # a serial monitor's, and not the sample's


def line_blocks(stream: TextIO, origin: str) -> Iterator[list[str]]:
    """Yields the whole lines that have arrived, in blocks of which none is empty."""
    unfinished = ""
    for text in arriving_text(stream):
        *lines, unfinished = (unfinished + text).replace("\ufeff", "").split("\n")
        if len(lines[0] if lines else unfinished) > LONGEST_LINE:
            raise DataError(f"{origin} has a line of over {LONGEST_LINE:,} characters. Give a sample a line.")
        if lines:
            yield [_ARRIVAL_TIME.sub("", line) for line in lines] if " -> " in lines[0] + lines[-1] else lines
    if unfinished:
        yield [_ARRIVAL_TIME.sub("", unfinished)]


def split_rows(
    lines: list[str], more: Iterator[list[str]], separator: str, origin: str, line: int = 1
) -> dict[int, Row]:
    """Each row under the number of its first line. While a quoted cell runs on, `lines` grows by `more`."""
    at = None if separator == " " else separator
    if '"' not in "".join(lines):
        return {number: text.split(at) for number, text in enumerate(lines, line)}
    rows = {}
    feed = _feed(lines, more, separator)
    reader = csv.reader(feed, delimiter=separator.replace(WHOLE_LINE, "\0"), skipinitialspace=True)
    try:
        while (first := reader.line_num) < len(lines):
            row, last = next(reader), reader.line_num - 1
            ends = [lines[first].split(at), lines[last].split(at)] if last > first else []
            # Two stray quotes, such as ditto marks, would make one cell of the samples between them.
            if ends and all(len(end) == len(row) and any(map(looks_like_number, end)) for end in ends):
                raise csv.Error
            # A lone "" is how CSV writers tell a missing value from an empty line.
            rows[line + first] = ["NaN"] if row == [""] and '"' in lines[last] else row
    except csv.Error:
        raise DataError(f'{origin}, line {line + first}: a quote (") is not closed. Remove it.') from None
    return rows


def _feed(lines: list[str], blocks: Iterator[list[str]], separator: str) -> Iterator[str]:
    """Feeds `lines` to the CSV reader, and adds further blocks while a quoted cell runs on."""
    done = 0
    while True:
        for text in lines[done:]:
            yield (" ".join(text.split()) if separator == " " else text) + "\n"
        done = len(lines)
        lines += next(blocks, [])
        if done == len(lines):
            raise csv.Error
