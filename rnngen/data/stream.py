"""Takes a text table on a stream; gives records of the lines that have arrived, in constant memory."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from rnngen.data.columns import Columns, select
from rnngen.data.layout import HEAD_LINES
from rnngen.data.lines import line_blocks
from rnngen.data.records import Record, make_record
from rnngen.data.text import TextTable
from rnngen.errors import DataError

_STARTS_WITH_NUMBER = re.compile(r'[\s",;|]*[-+−]?\.?\d+\.?\d*([eE][-+]?\d+)?($|[\s",;|])')


def stream_records(
    stream: TextIO,
    inputs: Columns = None,
    outputs: Columns = None,
    weight: str | int | None = None,
    outputs_optional: bool = False,
    origin: str = "standard input",
    *,
    input_gaps: bool = False,
) -> Iterator[Record]:
    """Consecutive pieces of one record. Nothing may have been read from `stream` before."""
    blocks = line_blocks(stream, origin)
    head: list[str] = []
    for block in chain(blocks, [None]):
        head += block or []
        # Until a line starts with a number, all so far may be a preamble such as "Rate,1000".
        certain = block is None or len(head) >= HEAD_LINES or any(map(_STARTS_WITH_NUMBER.match, block))
        try:
            so_far = TextTable(origin, [head].copy)
            table, selection = select(so_far, inputs, outputs, weight, outputs_optional)
        except DataError:
            if certain:
                raise
        else:
            if certain or table.layout.header_line or len(table.layout.first_rows) >= 10:
                break
    for samples in table.sample_blocks(selection.positions, blocks):
        yield make_record(table, selection, samples, input_gaps)
