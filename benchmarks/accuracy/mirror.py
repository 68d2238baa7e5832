"""The fine steering mirror's records, and its authors' way of running a model on them."""

from pathlib import Path

import numpy as np

import rnngen
from rnngen.data import Record
from rnngen.errors import DataError

AMPLITUDES = ("100mV", "200mV", "300mV")
_SAMPLE_TIME, _SETTLING = 1 / 6400, 1000


def is_in(folder: Path) -> bool:
    return (folder / f"u_{AMPLITUDES[0]}_train.npy").exists()


def records(folder: Path, part: str) -> list[Record]:
    """A record is one realisation's periods, end to end. Every amplitude has as many."""
    found = []
    for amplitude in AMPLITUDES:
        u, y = (_realisations(folder / f"{letter}_{amplitude}_{part}.npy") for letter in "uy")
        names = ("u1", "u2", "u3"), ("y1", "y2", "y3")
        found += [Record(*pair, None, *names, _SAMPLE_TIME, amplitude) for pair in zip(u, y, strict=True)]
    return found


def settled_rmse(model: rnngen.Model, record: Record) -> np.ndarray:
    """The input is periodic, so its end can settle the model, and no measured output is needed."""
    outputs = model.predict(np.vstack([record.u[-_SETTLING:], record.u]))[_SETTLING:]
    return np.sqrt(np.mean(np.square(outputs - record.y), axis=0))


def by_amplitude(errors: np.ndarray) -> np.ndarray:
    """The mean over outputs and records."""
    return errors.reshape(len(AMPLITUDES), -1).mean(axis=1)


def _realisations(path: Path) -> np.ndarray:
    try:
        values = np.load(path)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {path}: {error}") from error
    _, channels, realisations, _ = values.shape  # samples first, and periods last
    return np.ascontiguousarray(values.transpose(2, 3, 0, 1)).reshape(realisations, -1, channels)
