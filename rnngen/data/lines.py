"""Takes a file or a stream of text; gives its lines in blocks, and their cells, in constant memory."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rnngen.data.cells import looks_like_number
from rnngen.errors import DataError

Row = list[str]

LONGEST_LINE = 1 << 20
WHOLE_LINE = "\n"  # the separator of a table of one column
_READ_SIZE = 1 << 15


def line_blocks(stream: TextIO, origin: str) -> Iterator[list[str]]:
    """Each block holds the lines that have arrived, and none is empty."""
    unfinished = ""
    for text in _arriving_text(stream):
        *lines, unfinished = (unfinished + text).replace("\ufeff", "").split("\n")
        if len(lines[0] if lines else unfinished) > LONGEST_LINE:
            raise DataError(
                f"{origin} has a line of over {LONGEST_LINE:,} characters. Give one sample a line."
            )
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]


def _arriving_text(stream: TextIO) -> Iterator[str]:
    if stream.seekable() or not isinstance(source := getattr(stream, "buffer", None), io.BufferedIOBase):
        read = stream.read if stream.seekable() else stream.readline
        yield from iter(lambda: read(_READ_SIZE), "")
        return
    # Only the bytes underneath can be asked for "whatever has arrived"; line by line is far slower.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(stream.encoding)("replace"), True)
    while arrived := source.read1(_READ_SIZE):
        yield decoder.decode(arrived)
    yield decoder.decode(b"", final=True)


def split_rows(
    blocks: Iterable[list[str]], separator: str, origin: str, line: int = 1
) -> Iterator[tuple[list[Row], Sequence[int]]]:
    """For each block of lines, its rows and the line on which each starts."""
    blocks, at = filter(None, blocks), None if separator == " " else separator
    for lines in blocks:
        if '"' not in "".join(lines):
            yield [text.split(at) for text in lines], range(line, line + len(lines))
        else:
            lines = list(lines)
            rows: list[Row] = []
            starts: list[int] = []
            feed = _feed(lines, blocks, separator)
            reader = csv.reader(feed, delimiter=separator.replace(WHOLE_LINE, "\0"), skipinitialspace=True)
            try:
                while (first := reader.line_num) < len(lines):
                    starts.append(line + first)
                    row, last = next(reader), reader.line_num - 1
                    # Two stray quotes, such as ditto marks, would make one cell of the samples between them.
                    if last > first and all(_is_sample(lines[n].split(at), len(row)) for n in (first, last)):
                        raise csv.Error
                    # A lone "" is how CSV writers tell a missing value from an empty line.
                    rows.append(["NaN"] if row == [""] and '"' in lines[last] else row)
            except csv.Error:
                raise DataError(
                    f'{origin}, line {starts[-1]}: a quote (") is not closed. Remove it.'
                ) from None
            yield rows, starts
        line += len(lines)


def _is_sample(cells: Row, width: int) -> bool:
    return len(cells) == width and any(map(looks_like_number, cells))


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
