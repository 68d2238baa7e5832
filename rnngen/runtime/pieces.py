"""Runs one long sequence of a network with no feedback as a batch, so that a vector's lanes are times.

Each piece starts early enough to have forgotten its initial state by the first step that it owns.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rnngen.runtime.arrays import Array

_LANES = 16  # of the widest vector
FEWEST_STEPS = 16 * _LANES
_LONG_PIECE = 2048


@dataclass(frozen=True)
class Pieces:
    """`count` pieces of `length` steps, `hop` apart. The last is moved back to end with the sequence."""

    steps: int
    count: int
    hop: int
    length: int

    def split(self, rows: Array) -> Array:
        """The pieces' rows, end to end."""
        down, across = rows.strides
        regular = np.ndarray(
            (self.count - 1, self.length, rows.shape[1]),
            rows.dtype,
            rows.data,
            0,
            (self.hop * down, down, across),
        )
        return np.concatenate([regular, rows[None, -self.length :]]).reshape(
            self.count * self.length, rows.shape[1]
        )

    def join(self, rows: Array) -> Array:
        """The sequence's rows, each from the piece that owns it."""
        lead, pieces = self.length - self.hop, rows.reshape(self.count, self.length, -1)
        left = self.steps - lead - (self.count - 1) * self.hop
        return np.concatenate(
            [
                pieces[0, :lead],
                pieces[:-1, lead:].reshape(-1, rows.shape[1]),
                pieces[-1, self.length - left :],
            ]
        )

    def owned(self) -> Array:
        """A column that is true in the rows that `join` takes."""
        mask = np.zeros((self.count * self.length, 1), bool)
        mask[self.join(np.arange(len(mask))[:, None])] = True
        return mask


def cut_into_pieces(steps: int, horizon: int) -> Pieces | None:
    count = _LANES * max(1, min(32, steps // (_LANES * max(_LONG_PIECE, 32 * horizon))))
    hop = -(-(steps - horizon) // count)
    worthwhile = hop >= 3 * horizon and horizon + (count - 1) * hop < steps
    return Pieces(steps, count, hop, horizon + hop) if worthwhile else None
