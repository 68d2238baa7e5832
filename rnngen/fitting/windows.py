"""Mini-batches of windows for adam: truncated backpropagation through time, from recent states."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np

from rnngen.fitting.dataset import Dataset
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network

BATCH_SIZE, WINDOW, WARMUP = 32, 192, 64
# Records up to this long stay whole if they fill a batch, and slow outputs ask for no longer a window.
_LONG_WINDOW = 1024
_MOST_CORRELATED_STEPS = 1 << 16


def default_window(data: Dataset) -> int:
    """Long enough for a gradient to reach from a target back to its likely causes."""
    longest = max(data.lengths)
    if longest <= _LONG_WINDOW and len(data.lengths) >= BATCH_SIZE:
        return longest
    between_targets = len(data.y) // max(int(data.weight.any(axis=1).sum()), 1)
    return min(max(WINDOW, 2 * between_targets, min(4 * _decay_time(data), _LONG_WINDOW)), longest)


def _decay_time(data: Dataset) -> int:
    """The lag at which the outputs' autocorrelation first falls to 1/e."""
    y, known = data.y[:_MOST_CORRELATED_STEPS], data.weight[:_MOST_CORRELATED_STEPS] > 0
    mean = np.where(known, y, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    products, pairs = (
        np.fft.irfft(np.square(np.abs(np.fft.rfft(rows, 2 * len(y), axis=0))).sum(axis=1))[: len(y)]
        for rows in (np.where(known, y - mean, 0), known)
    )
    # Only a lag that some pair of targets has can show a fall.
    return int(np.argmax((pairs > 0.5) & (math.e * products * pairs[0] < products[0] * pairs)))


def steps_per_sweep(samples: int, window: int = WINDOW) -> int:
    """Mini-batch updates that cost a few times as much as one simulation of all the samples."""
    return max(20, 3 * samples // (BATCH_SIZE * window))


class Windows:
    """Equal windows on a grid. Each starts from the state that a recent simulation had there.

    That state is a little stale, so a window's first samples only warm it up, and `window` more are scored.
    A record's first window starts from its initial state instead, and all of it counts.
    """

    def __init__(self, network: Network, data: Dataset, window: int, free_states: bool, threads: int) -> None:
        self._n_weights, self._free_states = network.n_weights, free_states
        self._renewal = steps_per_sweep(len(data.y), window)
        longest, self._warmup = max(data.lengths), max(window * WARMUP // WINDOW, 1)
        self._length = min(window + self._warmup, longest)
        stride = longest if longest == self._length else self._warmup
        grids = [np.arange(record.start, record.stop, stride) for record in data.records]
        records = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        firsts, opens = np.concatenate(grids), np.diff(records, prepend=-1) > 0
        ends = np.minimum(firsts + self._length, np.cumsum(data.lengths)[records])
        scored = np.minimum(firsts + np.where(opens, 0, self._warmup), ends)
        targets_before = np.append(0, np.cumsum(data.weight.any(axis=1)))
        useful = targets_before[ends] > targets_before[scored]
        self._records, self._firsts, self._opens, self._scored, self._ends = (
            each[useful] for each in (records, firsts, opens, scored, ends)
        )
        # Dividing by the number of windows that score a sample keeps the estimate unbiased.
        changes = np.zeros(len(data.y) + 1)
        np.add.at(changes, self._scored, 1)
        np.add.at(changes, self._ends, -1)
        shares = useful.sum() / BATCH_SIZE / np.maximum(np.cumsum(changes)[:-1, None], 1)
        self._u, self._y, self._scale = (
            rows.astype(network.dtype) for rows in (data.u, data.y, np.sqrt(data.weight * shares))
        )
        # One objective takes every batch in turn. Its first targets tell it whether any can be missing.
        shape = (BATCH_SIZE, self._length)
        y = np.zeros((*shape, network.n_outputs))
        y[0, 0] = np.nan if np.isnan(data.y).any() else 0.0
        self._objective = network.objective(
            np.zeros((*shape, network.n_inputs)),
            y,
            sample_weight=np.ones(shape),
            train_state=True,
            threads=threads,
        ).holding_fixed()

    def batches(
        self, rng: np.random.Generator, states_at: Callable[[Array, Array], Array]
    ) -> Iterator[SimpleNamespace]:
        """Each has only `value_and_grad`, which is all that adam asks of it."""
        uses, states = 0, np.empty(0)

        def value_and_grad(chosen: Array, x: Array) -> tuple[float, Array]:
            nonlocal uses, states
            if uses % self._renewal == 0:
                states = np.nan_to_num(states_at(x, self._firsts), posinf=0, neginf=0)
            uses += 1
            return self._value_and_grad(chosen, x, states[chosen])

        while True:
            chosen = rng.integers(len(self._firsts), size=BATCH_SIZE)
            yield SimpleNamespace(value_and_grad=partial(value_and_grad, chosen))

    def _value_and_grad(self, chosen: Array, x: Array, states: Array) -> tuple[float, Array]:
        n, opens = self._n_weights, self._opens[chosen]
        rows, ends = self._firsts[chosen, None] + np.arange(self._length), self._ends[chosen, None]
        counts = (rows >= self._scored[chosen, None]) & (rows < ends)
        rows = np.minimum(rows, ends - 1).ravel()
        u, y, scale = (each.take(rows, axis=0) for each in (self._u, self._y, self._scale))
        self._objective.refill(u, y, scale * counts.reshape(-1, 1))
        initial = n + self._records[chosen[opens], None] * states.shape[1] + np.arange(states.shape[1])
        states[opens] = x[initial]
        value, gradient = self._objective.value_and_grad(np.concatenate([x[:n], states.ravel()]))
        whole = np.zeros(len(x))
        whole[:n] = gradient[:n]
        if self._free_states:
            np.add.at(whole, initial, gradient[n:].reshape(states.shape)[opens])
        return value, whole
