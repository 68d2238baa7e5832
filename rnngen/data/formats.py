"""Takes a path; gives its table, through the library for the format that its extension names."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from rnngen.data.lines import line_blocks
from rnngen.data.table import ArrayTable, Table
from rnngen.data.text import TextTable
from rnngen.errors import DataError, Error, FileError
from rnngen.files import PathLike

# No multi-byte legacy encoding: on so little text one is easily guessed wrongly, and swallows separators.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ENCODING_BYTES = 1 << 16


def read_table(path: PathLike) -> Table:
    """Any extension that is not a known binary format's is read as text."""
    origin, suffix = os.fspath(path), Path(path).suffix.lower()
    if suffix not in BINARY_READERS:
        if os.path.isfile(origin):
            return TextTable(origin, partial(_text_lines, origin))
        return TextTable(origin, list(_text_lines(origin)).copy)  # a pipe can be read only once
    with _opened(origin) as stream:
        try:
            return BINARY_READERS[suffix](origin, stream)
        except (Error, ImportError):
            raise
        except Exception as error:  # these libraries raise all kinds on a damaged file
            raise DataError(f"cannot read {origin} as a {suffix} file: {error}") from error


def read_audio(paths: Mapping[str, PathLike]) -> Table:
    """WAV files side by side, each as the column, or the columns, of the name that it is given."""
    tables = {name: read_table(path) for name, path in paths.items()}
    signals = {name: table.samples(range(len(table.names))).values for name, table in tables.items()}
    origin = " and ".join(table.origin for table in tables.values())
    shapes = [f"{len(signals[n])} samples at {1 / (t.sample_time or 1):.0f} Hz" for n, t in tables.items()]
    if len(set(shapes)) > 1:
        raise DataError(
            f"{origin} are read as an input and its target, but have {' and '.join(shapes)}. "
            "Give them the same length and rate or, if each is a series, ask for no inputs."
        )
    pair = ArrayTable(origin, list(signals.items()))
    pair.sample_time = next(iter(tables.values())).sample_time
    return pair


@contextmanager
def _opened(origin: str) -> Iterator[io.BufferedReader]:
    try:
        with open(os.path.expanduser(origin), "rb", buffering=_ENCODING_BYTES) as stream:
            yield cast(io.BufferedReader, stream)
    except OSError as error:
        raise FileError(f"cannot read {origin}: {error.strerror or error}") from error


def _text_lines(origin: str) -> Iterator[list[str]]:
    import chardet

    with _opened(origin) as stream:
        encoding = chardet.detect(stream.peek(), include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            others = ", ".join(BINARY_READERS)
            raise DataError(f"{origin} is not text. Other formats go by extension: {others}.")
        with io.TextIOWrapper(stream, encoding, errors="replace") as text:
            yield from line_blocks(text, origin)


def _read_workbook(origin: str, stream: BinaryIO) -> Table:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(stream)
    rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python(skip_empty_area=False)

    def blocks() -> Iterator[list[str]]:
        """As lines, a sheet is subject to the same rules on titles, units and empty rows as any text."""
        for start in range(0, len(rows), 500):
            yield ["\t".join(map(_as_shown, row)) for row in rows[start : start + 500]]

    try:
        return TextTable(origin, blocks, "\t", "row")
    except DataError as error:
        if len(book.sheet_names) == 1:
            raise
        raise DataError(
            f"{error} Only the first sheet, {book.sheet_names[0]!r}, is read: move the samples' sheet there."
        ) from None


def _as_shown(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).replace('"', "″").split())


def _read_numpy(origin: str, stream: BinaryIO) -> Table:
    # NumPy would take anything else for a pickle, and advise loading it.
    if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
        raise DataError(f"{origin} is not a NumPy file. Write it with numpy.save or numpy.savez.")
    stream.seek(0)
    loaded = np.load(stream, allow_pickle=False)
    return ArrayTable(
        origin, list(_variables("", loaded if isinstance(loaded, np.ndarray) else dict(loaded)))
    )


def _read_matlab(origin: str, stream: BinaryIO) -> Table:
    from scipy.io import loadmat

    try:
        loaded = loadmat(stream, simplify_cells=True)
    except NotImplementedError:
        raise DataError(f"{origin} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from None
    variables = {name: value for name, value in loaded.items() if not name.startswith("__")}
    return ArrayTable(origin, list(_variables("", variables)))


def _variables(name: str, value: object) -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays in a variable, with a struct's fields as `name.field`. Scalars are not signals."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _variables(f"{name}.{field}" if name else field, inner)
    elif isinstance(value, np.ndarray) and value.ndim and value.size:
        yield name, value


def _read_wav(origin: str, stream: BinaryIO) -> Table:
    import soundfile  # type: ignore[import-untyped, unused-ignore]

    try:
        channels, rate = soundfile.read(stream, dtype="float64", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise DataError(f"cannot read {origin} as a .wav file: {error.error_string}") from error
    table = ArrayTable(origin, [("y", channels[:, 0] if (channels == channels[:, :1]).all() else channels)])
    table.sample_time = 1 / rate
    return table


BINARY_READERS: dict[str, Callable[[str, BinaryIO], Table]] = {
    ".mat": _read_matlab,
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".wav": _read_wav,
    ".xlsx": _read_workbook,
    ".xls": _read_workbook,
    ".ods": _read_workbook,
}
