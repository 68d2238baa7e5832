"""The output Jacobian at one point, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy

import numpy as np

from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.kernels import Kernels
from rnngen.runtime.samples import Job, Samples


class JacobianStream:
    """A row has the weights' columns and, if initial states are trained, those of its own sequence's."""

    def __init__(self, kernels: Kernels, samples: Samples, point: Array, choices: Mapping[str, bool]) -> None:
        spec = kernels.spec
        self.n_weights = spec.n_free if choices["free_only"] else spec.n_weights
        self.n_state, self.n_outputs = spec.n_state * choices["train_state"], spec.n_outputs
        self.lengths, self.size = samples.lengths, self.n_weights + self.n_state * len(samples.lengths)
        samples = copy(samples)
        samples.state = samples.weights_and_states(point, spec.n_weights)[1]
        self._library = library = kernels.library(("jacobian",), **choices)
        self._job = Job(library, samples, range(len(samples.lengths)))
        self._point, self._w = point, library.ffi.from_buffer(point)
        with memory_for("the Jacobian's recursion"):
            self._work = library.ffi.from_buffer(np.empty(library.functions.net_jacobian_bytes(), np.uint8))

    def read(self, sequence: int, first: int, rows: Array) -> None:
        """Fills contiguous `rows` from step `first` on, which is 0 or where the last read stopped."""
        steps, pointer = len(rows) // self.n_outputs, self._library.ffi.from_buffer
        assert rows.shape[1] == self.n_weights + self.n_state and rows.dtype == self._point.dtype
        assert first + steps <= self.lengths[sequence]
        self._library.functions.net_jacobian(
            self._job.c, self._w, sequence, first, steps, pointer(rows), self._work
        )

    def sequence(self, number: int) -> Array:
        """All its rows."""
        rows = np.empty(
            (self.lengths[number] * self.n_outputs, self.n_weights + self.n_state), self._point.dtype
        )
        self.read(number, 0, rows)
        return rows

    def state_columns(self, sequence: int) -> slice:
        first = self.n_weights + sequence * self.n_state
        return slice(first, first + self.n_state)

    @memory_for("the Jacobian")
    def whole(self) -> Array:
        dtype, own = self._point.dtype, self.n_weights + self.n_state
        matrix = np.empty((sum(self.lengths) * self.n_outputs, self.size), dtype)
        end = 0
        for sequence, steps in enumerate(self.lengths):
            rows = matrix[end : (end := end + steps * self.n_outputs)]
            if own == self.size:
                self.read(sequence, 0, rows)
            else:
                rows[:] = 0
                rows[:, : self.n_weights], rows[:, self.state_columns(sequence)] = np.hsplit(
                    self.sequence(sequence), [self.n_weights]
                )
        return matrix
