"""Runs sequences of unequal length as a few batches: sorted, longest first, and padded with zeros."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rnngen.runtime.arrays import Array

# Each batch prepares the weights anew, so sequences of nearly one length share a batch.
_NEARLY = 0.9


def padded_lengths(lengths: Sequence[int], lanes: int) -> list[int]:
    """Each group's length, when the sorted sequences are taken `lanes` at a time."""
    groups: list[int] = []
    for longest in sorted(lengths, reverse=True)[::lanes]:
        groups.append(groups[-1] if groups and longest >= _NEARLY * groups[-1] else longest)
    return groups


class Padding:
    """`order` numbers the sequences as they now stand, and `lengths` are theirs with the padding."""

    def __init__(self, lengths: list[int], lanes: int) -> None:
        self.order = np.argsort(np.negative(lengths), kind="stable")
        self.lengths: list[int] = np.repeat(padded_lengths(lengths, lanes), lanes)[: len(lengths)].tolist()
        starts = np.cumsum([0, *self.lengths[:-1]])[self.order.argsort()].tolist()
        self._places = [slice(start, start + steps) for start, steps in zip(starts, lengths, strict=True)]

    def pad(self, rows: Array) -> Array:
        padded, end = np.zeros((sum(self.lengths), rows.shape[1]), rows.dtype), 0
        for place in self._places:
            padded[place] = rows[end : (end := end + place.stop - place.start)]
        return padded

    def strip(self, padded: Array) -> Array:
        return np.concatenate([padded[place] for place in self._places])
