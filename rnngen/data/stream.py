"""Takes a text table on a stream; gives records of the lines that have arrived, in constant memory."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from rnngen.data.columns import Columns, select
from rnngen.data.layout import HEAD_LINES
from rnngen.data.records import Record, make_record
from rnngen.data.text import TextTable
from rnngen.errors import DataError

_LONGEST_LINE = 1 << 20
_READ_SIZE = 1 << 16
_STARTS_WITH_NUMBER = re.compile(r'[\s",;|]*[-+−]?\.?\d+\.?\d*([eE][-+]?\d+)?($|[\s",;|])')


def stream_records(
    stream: TextIO,
    inputs: Columns = None,
    outputs: Columns = None,
    weight: str | int | None = None,
    outputs_optional: bool = False,
    origin: str = "standard input",
) -> Iterator[Record]:
    """Consecutive pieces of one record. Nothing may have been read from `stream` before."""
    blocks = _arriving_lines(stream, origin)
    head: list[str] = []
    for block in chain(blocks, [None]):
        head += block or []
        # Until a line starts with a number, all so far may be a preamble such as "Rate,1000".
        certain = block is None or len(head) >= HEAD_LINES or any(map(_STARTS_WITH_NUMBER.match, block))
        try:
            table = TextTable(origin, head or [""])
            selection = select(table, inputs, outputs, weight, outputs_optional)
        except DataError:
            if certain:
                raise
        else:
            if certain or table.layout.header_line or len(table.layout.first_rows) >= 10:
                break
    for samples in table.sample_blocks(selection.positions, blocks):
        yield make_record(table, selection, samples)


def _arriving_lines(stream: TextIO, origin: str) -> Iterator[list[str]]:
    unfinished = ""
    for text in _arriving_text(stream):
        *lines, unfinished = (unfinished + text).replace("\ufeff", "").split("\n")
        if len(unfinished) > _LONGEST_LINE:
            raise DataError(
                f"{origin} has a line of over {_LONGEST_LINE} characters. Send one sample a line."
            )
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]


def _arriving_text(stream: TextIO) -> Iterator[str]:
    if not isinstance(stream, io.TextIOWrapper) or not isinstance(stream.buffer, io.BufferedIOBase):
        read = stream.read if stream.seekable() else stream.readline
        yield from iter(lambda: read(_READ_SIZE), "")
        return
    # Only the bytes underneath can be asked for "whatever has arrived"; line by line is far slower.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(stream.encoding)("replace"), True)
    while arrived := stream.buffer.read1(_READ_SIZE):
        yield decoder.decode(arrived)
    yield decoder.decode(b"", final=True)
