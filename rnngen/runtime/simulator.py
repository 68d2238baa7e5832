"""Runs a network's `simulate` kernel over checked arrays."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from rnngen.runtime import shards
from rnngen.runtime.arrays import Array
from rnngen.runtime.kernels import Kernels

# A copy of fewer bytes costs less than a pointer to them.
FEW_BYTES = 4096


class Simulator:
    """One vector layout's kernel, and the workspaces that no thread is using."""

    def __init__(self, kernels: Kernels, batch: bool, complete: bool) -> None:
        library = kernels.library(("simulate",), batch=batch, complete=complete)
        self._simulate = library.functions.net_simulate
        self._pointer, self._null = library.ffi.from_buffer, library.ffi.NULL
        self.lanes = library.functions.net_lanes()
        self._work_bytes = library.functions.net_simulate_bytes()
        self._outputs = kernels.spec.n_outputs
        self._cost = kernels.nanoseconds_per_step(batch)
        self._idle: list[Any] = []

    def run(
        self, w: bytes, count: int, steps: int, u: Array, target: Array | None, state: Array | None, y: Array
    ) -> None:
        """`count` sequences of `steps` steps, on this thread. Fills `y` and advances `state`."""
        pointer, null = self._pointer, self._null
        try:
            work = self._idle.pop()
        except IndexError:
            work = pointer(np.empty(self._work_bytes, np.uint8))
        inputs = u.tobytes() if u.nbytes < FEW_BYTES else pointer(u)
        targets = null if target is None else pointer(target)
        self._simulate(
            w, count, steps, inputs, targets, null if state is None else pointer(state), pointer(y), work
        )
        self._idle.append(work)

    def run_many(
        self,
        w: bytes,
        lengths: list[int],
        u: Array,
        target: Array | None,
        state: Array | None,
        threads: int | None,
    ) -> Array:
        """The outputs of sequences whose rows stand end to end, from as many threads as pay."""
        y = np.empty((len(u), self._outputs), u.dtype)
        cut = shards.cut(lengths, self.lanes, self._cost) if len(lengths) > 1 else [range(len(lengths))]
        # Counting the cores reads files, which takes longer than a small job.
        workers = 1 if threads is None and len(cut) < 2 else shards.thread_count(threads)
        cut = cut if workers > 1 else [range(len(lengths))]
        if len(cut) == 1 and lengths and min(lengths) == max(lengths):
            self.run(w, len(lengths), lengths[0], u, target, state, y)
            return y
        starts = [0, *accumulate(lengths)]

        def run_shard(shard: range) -> None:
            first, end = shard.start, shard.stop
            rows = slice(starts[first], starts[end])
            targets = None if target is None else target[rows]
            states = None if state is None else state[first:end]
            self.run(w, end - first, lengths[first], u[rows], targets, states, y[rows])

        shards.run_all(run_shard, shards.of_one_length(cut, lengths), min(workers, len(cut)))
        return y
