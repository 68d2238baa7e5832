"""Turns the bytes of users' files and pipes into text."""

import codecs
import io
from collections.abc import Iterator
from typing import TextIO

_READ_SIZE = 1 << 15
# No multi-byte legacy encoding: on so little text one is easily guessed wrongly, and swallows separators.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def encoding_of(content: bytes) -> str | None:
    """The likeliest encoding of these bytes, or None if they are not text."""
    import chardet

    return chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_ENCODINGS)["encoding"]


def arriving_text(stream: TextIO) -> Iterator[str]:
    """Yields a stream's text as it arrives, without waiting for a pipe to fill a buffer."""
    if stream.seekable() or not isinstance(source := getattr(stream, "buffer", None), io.BufferedIOBase):
        read = stream.read if stream.seekable() else stream.readline
        yield from iter(lambda: read(_READ_SIZE), "")
        return
    # Only the bytes underneath can be asked for "whatever has arrived"; line by line is far slower.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(stream.encoding)("replace"), True)
    while arrived := source.read1(_READ_SIZE):
        yield decoder.decode(arrived)
    yield decoder.decode(b"", final=True)
