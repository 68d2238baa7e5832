"""A network's loss over bound data, with its derivatives, as functions of a flat vector."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.runtime import shards
from rnngen.runtime.arrays import Array, vector_bytes
from rnngen.runtime.cache import Library
from rnngen.runtime.jacobian import JacobianStream
from rnngen.runtime.kernels import Kernels
from rnngen.runtime.normal import normal_matrix
from rnngen.runtime.samples import Job, Samples, allocate

DEFAULT_MEMORY = 1 << 30
_AFTER_NOTHING, _AFTER_VALUE, _AFTER_GRADIENT = range(3)


# Takes w, v and what has run at w already; gives the loss if the kernel has one.
_Call = Callable[[bytes, bytes | None, int], Any]


def _bind(library: Library, kernel: str, job: Job, result: Any) -> _Call:
    function, data = getattr(library.functions, f"net_{kernel}"), job.c
    if kernel == "value":
        return lambda w, v, after: function(data, w)
    if kernel == "gradient":
        return lambda w, v, after: function(data, w, result, after)
    return lambda w, v, after: function(data, w, v, result, after)


def _together(calls: list[_Call], threads: int) -> _Call:
    """Runs every shard, and adds their losses in a fixed order."""

    def call(w: bytes, v: bytes | None, after: int) -> float:
        losses = [0.0] * len(calls)

        def run(number: int) -> None:
            losses[number] = calls[number](w, v, after) or 0.0

        shards.run_all(run, range(len(calls)), threads)
        return sum(losses)

    return calls[0] if len(calls) == 1 else call


class Objective:
    """Keeps the last point's tape, so that a gradient after a value, or H v after a gradient, costs less.

    Calls from several threads take turns.
    """

    def __init__(
        self, kernels: Kernels, samples: Samples, train_state: bool, threads: int, memory: int | None
    ) -> None:
        if memory is not None and (not isinstance(memory, Integral) or memory < 1):
            raise OptionError(f"memory must be a whole number of bytes, at least 1, not {memory!r}")
        self.dtype = kernels.dtype
        self.n_weights = kernels.spec.n_weights
        self.size = self.n_weights + (samples.state.size if train_state else 0)
        self.threads = threads
        self.lower, self.upper, self.fixed = (
            self._per_entry(kernels, *field)
            for field in (("lower", -np.inf), ("upper", np.inf), ("fixed", False))
        )
        self._kernels, self._samples = kernels, samples
        self._train_state = self.size > self.n_weights
        self._complete = kernels.is_complete(samples.target)
        self._memory = int(memory or DEFAULT_MEMORY)
        self._lock = threading.Lock()
        self._calls: dict[str, _Call] = {}
        self._point, self._after = b"", _AFTER_NOTHING
        self._state_direction, self._state_result = np.zeros((2, *samples.state.shape), self.dtype)

    def value(self, w: ArrayLike) -> float:
        with self._lock:
            return self._evaluate("value", w, None, _AFTER_VALUE)

    def value_and_grad(self, w: ArrayLike) -> tuple[float, Array]:
        with self._lock:
            return self._evaluate("gradient", w, None, _AFTER_GRADIENT), self._result()

    def hvp(self, w: ArrayLike, v: ArrayLike) -> Array:
        """The exact Hessian times v."""
        with self._lock:
            self._evaluate("hvp", w, vector_bytes(v, self.size, self.dtype, "v"), _AFTER_GRADIENT)
            return self._result()

    def gnvp(self, w: ArrayLike, v: ArrayLike) -> Array:
        """J^T J v, for the J of `jacobian`."""
        with self._lock:
            self._evaluate("gnvp", w, vector_bytes(v, self.size, self.dtype, "v"), _AFTER_VALUE)
            return self._result()

    def jacobian(self, w: ArrayLike) -> Array:
        """The outputs' derivatives, a row for each output of each sample.

        A row is scaled by the root of its sample's weight, and is zero where the target is missing.
        """
        return self.jacobian_stream(w).whole()

    def normal_matrix(self, w: ArrayLike) -> Array:
        """J^T J in float64, without ever holding J."""
        return normal_matrix(self.jacobian_stream(w), self.dtype, self.threads)

    def jacobian_stream(self, w: ArrayLike) -> JacobianStream:
        point = np.frombuffer(vector_bytes(w, self.size, self.dtype, "w"), self.dtype)
        return JacobianStream(self._kernels, self._samples, point, self._complete)

    def _evaluate(self, kernel: str, w: ArrayLike, v: bytes | None, leaves: int) -> float:
        point = vector_bytes(w, self.size, self.dtype, "w")
        call = self._calls.get(kernel) or self._load(kernel)
        after = self._after if point == self._point else _AFTER_NOTHING
        # An interrupt must not leave a half-written tape on record.
        self._after = _AFTER_NOTHING
        if self._train_state:
            self._unpack_states(point, v)
        loss: float = call(point, v, after)
        self._point, self._after = point, after if after > leaves else leaves
        return loss

    def _unpack_states(self, point: bytes, v: bytes | None) -> None:
        for vector, states in ((point, self._samples.state), (v, self._state_direction)):
            if vector is not None:
                states.flat[:] = np.frombuffer(vector, self.dtype)[self.n_weights :]

    def _result(self) -> Array:
        weights = self._results[0].copy()
        if len(self._results) > 1:
            with np.errstate(all="ignore"):
                for other in self._results[1:]:
                    weights += other
        return np.concatenate([weights, self._state_result.ravel()]) if self._train_state else weights

    def _load(self, kernel: str) -> _Call:
        """Moves to a library that has this kernel too. Kernels that share a tape must share a library."""
        wanted = ("gradient", *(name for name in ("hvp", "gnvp") if name == kernel or name in self._calls))
        kernels, samples = self._kernels, self._samples
        alone = len(samples.lengths) == 1 and not self._train_state
        if pieces := alone and kernels.pieces(samples.lengths[0], self._complete):
            samples = samples.in_pieces(pieces)
        batch = kernels.suits_batch(samples.lengths)
        library = kernels.library(wanted, batch, self._train_state, self._complete)
        runs = shards.cut(
            samples.lengths, library.functions.net_lanes(), 2 * kernels.nanoseconds_per_step(batch)
        )
        # The old tapes go before the new ones come.
        self._calls, self._after = {}, _AFTER_NOTHING
        self._jobs: list[Job] = []
        self._jobs += [self._job(library, samples, run, max(self._memory // len(runs), 1)) for run in runs]
        self._results: list[Array] = [np.zeros(self.n_weights, self.dtype) for _ in runs]
        bound = list(zip(self._jobs, map(library.ffi.from_buffer, self._results), strict=True))
        self._calls = {
            name: _together([_bind(library, name, *shard) for shard in bound], self.threads)
            for name in ("value", *wanted)
        }
        return self._calls[kernel]

    def _job(self, library: Library, samples: Samples, run: range, budget: int) -> Job:
        job = Job(library, samples, run)
        job.c.budget = min(budget, sys.maxsize)
        job.point("work", allocate(library.functions.net_objective_bytes(job.c), np.uint8, "the tape"))
        if self._train_state:
            job.point("state_direction", self._state_direction[run.start : run.stop])
            job.point("state_result", self._state_result[run.start : run.stop])
        return job

    def _per_entry(self, kernels: Kernels, field: str, default: float) -> Array | None:
        """A parameter attribute for each entry of the vector, or None if no parameter sets it."""
        parameters = kernels.spec.parameters
        values = [getattr(parameter, field) for parameter in parameters]
        if all(value == default for value in values):
            return None
        return np.repeat([*values, default], [*(p.size for p in parameters), self.size - self.n_weights])
