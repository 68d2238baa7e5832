"""Opens a data file with the library for the format that its extension names."""

import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rnngen.data.columns import ColumnRequest
from rnngen.data.lines import line_blocks
from rnngen.data.logs import refuse_other_logs
from rnngen.data.matlab import matlab_tables, octave_table
from rnngen.data.table import ArrayTable, Dialect, Table, Variables
from rnngen.data.text import candidate_tables
from rnngen.data.workbook import Pick, read_workbook
from rnngen.encoding import encoding_of
from rnngen.errors import DataError, Error
from rnngen.files import PathLike, opened
from rnngen.frames import columns_of
from rnngen.optional import require
from rnngen.sampling.rates import same_length


def read_table(path: PathLike, dialect: Dialect | None = None, request: ColumnRequest | None = None) -> Table:
    """The reading of the file that has the chosen columns, or the likeliest. Unknown extensions are text."""
    origin, suffix, dialect = os.fspath(path), Path(path).suffix.lower(), dialect or Dialect()
    pick: Pick = request.first_match if request else next
    if suffix not in READERS:
        return _read_text(origin, dialect, pick, request.keys if request else [])
    with opened(origin) as stream:
        try:
            return READERS[suffix](origin, stream, dialect, pick)
        except (Error, ImportError):
            raise
        except Exception as error:  # these libraries raise all kinds on a damaged file
            raise DataError(f"cannot read {origin} as a {suffix} file: {error}") from error


def read_audio(paths: dict[str, str], whole_input: bool) -> Table:
    """WAV files side by side, each as the column, or the columns, of the name that it is given."""
    tables, origin = [*map(read_table, paths.values())], " and ".join(paths.values())
    signals = [(table.samples(range(len(table.names))).values, table.sample_time or 1.0) for table in tables]
    pair = ArrayTable(origin, [*zip(paths, same_length(signals, origin, whole_input), strict=True)])
    pair.sample_time, pair.audio = tables[0].sample_time, True
    return pair


def _text_lines(origin: str) -> Iterator[list[str]]:
    with opened(origin) as stream:
        if (encoding := encoding_of(stream.peek())) is None:
            raise DataError(f"{origin} is not text. Other formats go by extension: {', '.join(READERS)}.")
        with io.TextIOWrapper(stream, encoding, errors="replace") as text:
            yield from line_blocks(text, origin)


def _read_text(origin: str, dialect: Dialect, pick: Pick, names: list[str]) -> Table:
    # A pipe can be read only once.
    blocks = partial(_text_lines, origin) if os.path.isfile(origin) else [*_text_lines(origin)].copy
    try:
        return pick(candidate_tables(origin, blocks, dialect))
    except DataError:
        refuse_other_logs(origin, blocks(), names)
        raise


def _read_matlab(origin: str, stream: BinaryIO, dialect: Dialect, pick: Pick) -> Table:
    if b"\0" in (opening := stream.read(1024)) or opening.startswith(b"MATLAB"):
        return pick(matlab_tables(origin))
    if b"# name: " in opening:
        return octave_table(origin, (opening + stream.read()).decode(errors="replace"))
    return _read_text(origin, dialect, pick, [])


def _read_numpy(origin: str, stream: BinaryIO, *_: object) -> Table:
    # NumPy would take anything else for a pickle, and advise loading it.
    if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
        raise DataError(f"{origin} is not a NumPy file. Write it with numpy.save or numpy.savez.")
    stream.seek(0)
    loaded = np.load(stream, allow_pickle=False)
    entries = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
    variables: Variables = []
    for name in entries:
        try:
            fields = columns_of(array := entries[name]) or [("", array)] * (np.ndim(array) > 0)
            variables += [(f"{name}.{field}".strip("."), values) for field, values in fields]
        except ValueError as error:
            variables.append((name, f"cannot be read: {str(error).partition(' when allow_pickle')[0]}."))
    return ArrayTable(origin, variables)


def _read_parquet(origin: str, stream: BinaryIO, dialect: Dialect, _: Pick) -> Table:
    table = require("pyarrow.parquet", "a Parquet file").read_table(stream)
    return ArrayTable(origin, columns_of(table) or [], dialect.decimal)


def _read_wav(origin: str, stream: BinaryIO, *_: object) -> Table:
    import soundfile  # type: ignore[import-untyped, unused-ignore]

    try:
        channels, rate = soundfile.read(stream, dtype="float64", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise DataError(f"cannot read {origin} as a .wav file: {error.error_string}") from error
    table = ArrayTable(origin, [("y", channels[:, 0] if (channels == channels[:, :1]).all() else channels)])
    table.sample_time, table.audio = 1 / rate, True
    return table


READERS: dict[str, Callable[[str, BinaryIO, Dialect, Pick], Table]] = {
    ".mat": _read_matlab,
    **dict.fromkeys((".npy", ".npz"), _read_numpy),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    ".wav": _read_wav,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
}
