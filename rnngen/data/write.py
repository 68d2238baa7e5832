"""Writes samples as CSV, TSV, .npy or .wav."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import orjson
from numpy.typing import ArrayLike

from rnngen.data.cells import is_missing, looks_like_number
from rnngen.data.formats import READERS
from rnngen.errors import DataError, FileError
from rnngen.files import PathLike, replacing
from rnngen.sampling.rates import wav_rate
from rnngen.sampling.record import Floats

_BLOCK_ROWS = 10_000


def write_table(
    target: PathLike | TextIO,
    names: Sequence[str],
    array: ArrayLike,
    *,
    sample_time: float | None = None,
    header: bool = True,
) -> None:
    """Writes named columns to a path, atomically and by its extension, or as CSV to a stream.

    A .wav file needs `sample_time`. `header=False` continues a stream.
    """
    values = np.asarray(array, dtype=np.float64)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] != len(names):
        raise DataError(f"cannot write an array of shape {values.shape} under {len(names)} column names.")
    if not isinstance(target, str | os.PathLike):
        target.writelines(_text(names, values, ",", header))
        target.flush()
        return
    suffix = Path(target).suffix.lower()
    if suffix in READERS.keys() - {".npy", ".wav"}:
        raise FileError(f"cannot write {target}: choose .csv, .tsv, .npy or .wav.")
    with replacing(target) as stream:
        if suffix == ".npy":
            np.save(stream, values, allow_pickle=False)
        elif suffix == ".wav":
            stream.write(_wav(target, values, wav_rate(target, sample_time)))
        else:
            separator = "\t" if suffix == ".tsv" else ","
            stream.writelines(
                text.encode(errors="replace") for text in _text(names, values, separator, header)
            )


def _text(names: Sequence[str], values: Floats, separator: str, header: bool) -> Iterator[str]:
    if header:
        yield separator.join(map(_as_text, names)) + "\n"
    for start in range(0, len(values), _BLOCK_ROWS):
        block = np.ascontiguousarray(values[start : start + _BLOCK_ROWS])
        # Its digits read back exactly, as repr's do, in a tenth of the time. JSON has null for nan and inf.
        text = orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2] + "\n"
        text = text.replace("],[", "\n").replace(",", separator).replace("null", "%r")
        yield text % tuple(block[~np.isfinite(block)].tolist())


def _as_text(name: str) -> str:
    """An apostrophe keeps a name from being taken for a formula, a comment or a sample."""
    name = " ".join(name.split())
    if re.match(r"[-=+@#%'\d]", name) or looks_like_number(name) or is_missing(name):
        name = "'" + name
    # A spreadsheet that splits at another separator ignores these quotes, so defuse what would follow it.
    name = re.sub(r'([,;][\s"]*)(?=[-=+@])', r"\1'", name)
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,;|" ]', name) else name


def _wav(path: PathLike, values: Floats, rate: int) -> bytes:
    import soundfile  # type: ignore[import-untyped, unused-ignore]

    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise DataError(f"cannot write {path}: a WAV file cannot hold missing or infinite samples. Use .csv.")
    content = io.BytesIO()
    # Floating point, so that nothing beyond ±1 is clipped.
    soundfile.write(content, values, rate, subtype="FLOAT", format="WAV")
    return content.getvalue()
