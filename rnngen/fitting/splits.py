"""Cuts records into excerpts and validation folds, and resamples their inputs into new ones."""

from dataclasses import replace

import numpy as np

from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array

# These first samples of a record are never held out: they decide its initial state.
_HEAD = 50
# With fewer and longer blocks, one hard stretch hides every difference between candidates.
_BLOCKS_PER_FOLD = 8
_FEWEST_RECORDS = 3
_PIECES, _IDLE = 3, 0.1
_JOINTS_TRIED, _BLEND = 8, 0.2


def pieces(data: Dataset, cuts: list[slice]) -> Dataset:
    u, y, weight = (np.concatenate([rows[cut] for cut in cuts]) for rows in (data.u, data.y, data.weight))
    return Dataset(u, y, weight, [cut.stop - cut.start for cut in cuts])


def spread(data: Dataset, count: int, length: int) -> list[slice]:
    """Up to `count` cuts that have targets, from all over the data. Shorter records stay whole."""
    cuts = []
    for record in data.records:
        steps = record.stop - record.start
        firsts = np.linspace(
            record.start, max(record.stop - length, record.start), max(round(steps / length), 1)
        )
        cuts += [slice(first, first + min(length, steps)) for first in firsts.astype(int).tolist()]
    cuts = [cut for cut in cuts if data.weight[cut].any()]
    if len(cuts) <= count:
        return cuts
    # Most of the choice goes by where each input moves, since a log may be idle for long.
    moves = np.array(
        [[*np.abs(np.diff(data.u[cut], axis=0)).sum(axis=0), cut.stop - cut.start] for cut in cuts]
    )
    shares = moves / np.maximum(moves.sum(axis=0), 1e-300)
    ends = np.cumsum(shares[:, :-1].sum(axis=1) + _IDLE * shares[:, -1])
    return [cuts[i] for i in np.unique(np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count))]


def excerpt(data: Dataset, steps: int, most: int) -> Dataset:
    """About `steps` samples in up to `most` records."""
    if len(data.y) <= 1.5 * steps and len(data.lengths) <= most:
        return data
    length = min(steps if len(data.y) <= 1.5 * steps else max(steps // _PIECES, 1), max(data.lengths))
    return pieces(data, spread(data, min(max(steps // length, _PIECES), most), length))


def beginnings(data: Dataset, share: float) -> Dataset:
    """The first `share` of each record."""
    return pieces(
        data, [slice(r.start, r.start + int(np.ceil(share * (r.stop - r.start)))) for r in data.records]
    )


def fold(data: Dataset, share: float, number: int) -> tuple[Dataset, Dataset | None]:
    """The same records twice: with the targets to train on, and with the `share` that is held out.

    Only targets are withheld, so the model runs freely through the held-out blocks, or whole records if there
    are enough of them.
    """
    eligible: Array = data.weight.sum(axis=1) > 0
    for record in data.records:
        present = record.start + np.flatnonzero(eligible[record])
        eligible[present[: min(_HEAD, (len(present) + 8) // 10)]] = False
    phase = (np.cumsum(eligible) - 1) / max(eligible.sum(), 1) * _BLOCKS_PER_FOLD
    if len(data.lengths) >= max(_FEWEST_RECORDS, 0.75 / (share or 1)):
        # Within a record, its own initial state can make up for what a model gets wrong.
        phase = np.repeat((np.arange(len(data.lengths)) + 0.5) / len(data.lengths), data.lengths)
    held = (eligible & ((phase + share * (number + 1)) % 1 < share))[:, None]
    if not held.any() or not (data.weight * ~held).any():
        return data, None
    return replace(data, weight=data.weight * ~held), replace(data, weight=data.weight * held)


def without_ends(data: Dataset) -> Dataset:
    """With the last quarter of each record held out. No drift can be interpolated there."""
    weight = data.weight.copy()
    for record in data.records:
        weight[record.stop - (record.stop - record.start) // 4 : record.stop] = 0
    return replace(data, weight=weight) if weight.any(axis=0).all() else data


def around(data: Dataset, rows: Array, reach: int, most: int) -> list[slice]:
    """Up to `most` cuts that hold some of these rows, and what lies within `reach` of them."""
    cuts: list[slice] = []
    for row in rows:
        if len(cuts) < most and (not cuts or row >= cuts[-1].stop):
            record = next(record for record in data.records if row < record.stop)
            first = max(row - reach, record.start, cuts[-1].stop if cuts else 0)
            cuts.append(slice(first, min(first + 2 * reach, record.stop)))
    return cuts


def padded(rows: Array, data: Dataset, whole: Dataset) -> Array:
    """Rows that go with `data`, for the `whole` whose records end alike but begin earlier or later."""
    parts = zip(data.split(rows), whole.lengths, strict=True)
    return np.concatenate([np.pad(part[-n:], ((max(n - len(part), 0), 0), (0, 0))) for part, n in parts])


def after_rest(data: Dataset, steps: int) -> Dataset:
    """With each record's first input held for `steps` samples before it, which have no targets."""
    rows = np.concatenate([np.r_[np.full(steps, record.start), record] for record in data.records])
    real = np.concatenate([np.arange(-steps, length) >= 0 for length in data.lengths])[:, None]
    lengths = [steps + length for length in data.lengths]
    return Dataset(data.u[rows], np.where(real, data.y[rows], np.nan), data.weight[rows] * real, lengths)


def blended(u: Array, random: np.random.Generator) -> Array:
    """New input close to u: it gains a little of itself from two other times, which adds no drift."""
    one, other = (
        np.roll(u, int(share * len(u)), axis=0) for share in random.uniform([0.1, 0.55], [0.45, 0.9])
    )
    return np.asarray(u + _BLEND * (one - other))


def reshuffled(u: Array, steps: int, random: np.random.Generator) -> Array:
    """New input of the same kind: stretches of u in another order, joined where they nearly meet."""
    longest = max(min(len(u), steps) // 8, 2)
    stretches, total = [u[:1]], 1
    while total < steps:
        length = int(random.integers(longest // 4 + 1, longest + 1))
        firsts = random.integers(max(len(u) - length, 1), size=_JOINTS_TRIED)
        first = firsts[np.abs(u[firsts] - stretches[-1][-1]).sum(axis=1).argmin()]
        stretches.append(u[first : first + length])
        total += len(stretches[-1])
    return np.concatenate(stretches)[:steps]
