"""Runs a network's `simulate` kernel over checked arrays."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from rnngen.runtime import shards
from rnngen.runtime.arrays import Array
from rnngen.runtime.kernels import Kernels
from rnngen.runtime.padding import Padding
from rnngen.runtime.samples import Samples
from rnngen.spec.targets import outputs_read_targets

# A copy of fewer bytes costs less than a pointer to them.
FEW_BYTES = 4096
# A simulation cuts and joins its pieces on every call, which a short one does not repay.
FEWEST_IN_PIECES = 2000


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


class Simulators:
    """A network's simulator for each layout, made when it is first needed."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self._made: dict[tuple[bool, bool], Simulator] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulators, (self.kernels,)

    def of(self, batch: bool, complete: bool) -> Simulator:
        if (batch, complete) not in self._made:
            self._made[batch, complete] = Simulator(self.kernels, batch, complete)
        return self._made[batch, complete]

    def run(
        self,
        w: bytes,
        lengths: list[int],
        u: Array,
        targets: Array | None,
        state: Array | None,
        return_state: bool,
        threads: int | None,
    ) -> Array:
        """Chooses how to fill a vector's lanes: with units, sequences, or the pieces of one sequence."""
        kernels = self.kernels
        complete = kernels.is_complete(targets)
        long = len(lengths) == 1 and state is None and len(u) >= FEWEST_IN_PIECES
        if long and (pieces := kernels.pieces(len(u), complete)):
            targets = None if targets is None else pieces.split(targets)
            lengths = [pieces.length] * pieces.count
            simulator = self.of(True, complete)
            return pieces.join(simulator.run_many(w, lengths, pieces.split(u), targets, None, threads))
        ragged = len(set(lengths)) > 1
        # Padding would move a state on past its sequence's end.
        batch = kernels.suits_batch(lengths) and not (ragged and return_state)
        simulator = self.of(batch, complete)
        if not (batch and ragged):
            return simulator.run_many(w, lengths, u, targets, state, threads)
        padding = Padding(lengths, simulator.lanes)
        targets = None if targets is None else padding.pad(targets)
        state = None if state is None else state[padding.order]
        return padding.strip(simulator.run_many(w, padding.lengths, padding.pad(u), targets, state, threads))

    def states_at(self, w: Array, samples: Samples, firsts: Array, rows: Array) -> Array:
        """The state just before each of these rising rows, given each sequence's first."""
        fed, starts = outputs_read_targets(self.kernels.spec), samples.starts.astype(int)
        simulator = self.of(batch=False, complete=fed and self.kernels.is_complete(samples.target))
        sequences = np.searchsorted(starts, rows, side="right") - 1
        states, weights = firsts[sequences], w.tobytes()
        # A row is reached from the one before, or else from its sequence's start.
        begins = np.maximum(np.append(0, rows[:-1]), starts[sequences])
        outputs = np.empty(((rows - begins).max(initial=0), samples.target.shape[1]), self.kernels.dtype)
        for i, (first, end, start) in enumerate(
            zip(begins.tolist(), rows.tolist(), starts[sequences].tolist(), strict=True)
        ):
            if first > start:
                states[i] = states[i - 1]
            if end > first:
                target = samples.target[first:end] if fed else None
                simulator.run(weights, 1, end - first, samples.u[first:end], target, states[i], outputs)
        return states
