"""A network's loss over bound data, with its derivatives, as functions of a flat vector."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.locks import fork_safe_lock
from rnngen.optim.objective import Sketch
from rnngen.runtime import shards
from rnngen.runtime.arrays import Array, memory_for, vector_bytes
from rnngen.runtime.cache import Library
from rnngen.runtime.jacobian import JacobianStream
from rnngen.runtime.normal import normal_matrix
from rnngen.runtime.padding import Padding
from rnngen.runtime.samples import Job, Samples
from rnngen.runtime.simulator import Simulators
from rnngen.runtime.sketch import sketch_of
from rnngen.runtime.weights import per_weight
from rnngen.spec.targets import outputs_read_targets

DEFAULT_MEMORY = 1 << 30
_AFTER_NOTHING, _AFTER_VALUE, _AFTER_GRADIENT = range(3)


# A kernel, as a function of w, v and what has run at w already. It returns the loss if it has one.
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


def _outputs(simulators: Simulators, samples: Samples, threads: int, point: bytes) -> Array:
    """It holds no Objective, so that one is freed at once, with its tape."""
    kernels = simulators.kernels
    w, states = samples.weights_and_states(np.frombuffer(point, kernels.dtype), kernels.spec.n_weights)
    targets = samples.target if outputs_read_targets(kernels.spec) else None
    return simulators.run(w.tobytes(), samples.lengths, samples.u, targets, states.copy(), False, threads)


class Objective:
    """Keeps the last point's tape, so that a gradient after a value, or H v after a gradient, costs less.

    Calls from several threads take turns.
    """

    def __init__(
        self, simulators: Simulators, samples: Samples, train_state: bool, threads: int, memory: int | None
    ) -> None:
        if memory is not None and (not isinstance(memory, Integral) or memory < 1):
            raise OptionError(f"memory must be a whole number of bytes, at least 1, not {memory!r}")
        self._simulators, kernels = simulators, simulators.kernels
        self.dtype = kernels.dtype
        self.n_weights = kernels.spec.n_weights
        self.size = self.n_weights + (samples.state.size if train_state else 0)
        self.threads = threads
        self._kernels, self._memory = kernels, int(memory or DEFAULT_MEMORY)
        self.lower, self.upper = self._per_entry("lower", -np.inf), self._per_entry("upper", np.inf)
        self.fixed = self._per_entry("fixed", False)
        self._has_states = self.size > self.n_weights
        self._start(samples, self._has_states, free=None)

    def _start(self, samples: Samples, train_state: bool, free: Array | None) -> None:
        """`free` numbers the weights that get derivatives, if not all do."""
        self._samples, self._train_state, self._free = samples, train_state, free
        complete = self._kernels.is_complete(samples.target)
        self._choices = {"train_state": train_state, "complete": complete, "free_only": free is not None}
        self._lock = fork_safe_lock()
        self._calls: dict[str, _Call] = {}
        self._point, self._after = b"", _AFTER_NOTHING
        self._state_direction, self._state_result = np.zeros((2, *samples.state.shape), self.dtype)
        self._may_pad, self._padded = True, False
        self._other_targets = False  # are on the tape, which then serves only gnvp
        # The outputs at a point's bytes. It keeps two, since lm comes back to its point between trials.
        self.outputs_at = lru_cache(2)(partial(_outputs, self._simulators, samples, self.threads))
        # The kernels' own initial states, and which sequence each belongs to.
        self._states, self._order = samples.state, np.arange(len(samples.lengths))

    def __reduce__(self) -> tuple[Any, ...]:
        whole = (self._simulators, self._samples, self._has_states, self.threads, self._memory)
        if not self._is_twin:
            return Objective, whole
        return Objective.holding_fixed, (Objective(*whole), not self._train_state)

    @property
    def _is_twin(self) -> bool:
        return self._free is not None or self._train_state != self._has_states

    def holding_fixed(self, states: bool = False) -> Objective:
        """The same loss, with no derivative work for the fixed parameters, nor with `states` for those.

        Their entries of a gradient or product are zero, and J and J^T J leave them out.
        """
        fixed, states = self._per_entry("fixed", False), states and self._has_states
        is_declared = self.fixed is None if fixed is None else np.array_equal(fixed, np.asarray(self.fixed))
        if self._is_twin or not is_declared or (fixed is None and not states):
            return self
        samples = replace(self._samples, state=self._samples.state.copy())
        twin = Objective(self._simulators, samples, self._has_states, self.threads, self._memory)
        held = np.zeros(self.n_weights, bool) if fixed is None else fixed[: self.n_weights]
        twin.lower, twin.upper = self.lower, self.upper
        twin.fixed = np.append(held, np.full(self.size - self.n_weights, states))
        twin._start(
            samples, self._has_states and not states, None if fixed is None else np.flatnonzero(~held)
        )
        return twin

    def refill(self, u: Array, target: Array, scale: Array) -> None:
        """Takes other rows, unchecked, in place of those of a weighted batch with sequences of one length.

        Targets may be missing only if some of the first ones were.
        """
        with self._lock:
            samples = self._samples
            assert samples.scale is not None and len(samples.lengths) > 1 == len(set(samples.lengths))
            samples.u[:], samples.target[:], samples.scale[:] = u, target, scale
            self._after = _AFTER_NOTHING
            self.outputs_at.cache_clear()

    def states_at(self, w: ArrayLike, rows: Array) -> Array:
        """The state just before each of these rising rows, which count through all the sequences."""
        weights, firsts = self._samples.weights_and_states(self._vector(w), self.n_weights)
        return self._simulators.states_at(weights, self._samples, firsts, rows)

    def value(self, w: ArrayLike) -> float:
        with self._lock:
            return self._evaluate("value", w, None, _AFTER_VALUE)

    def value_and_grad(self, w: ArrayLike) -> tuple[float, Array]:
        with self._lock:
            loss, gradient = self._evaluate("gradient", w, None, _AFTER_GRADIENT), self._result()
            return self.value_and_grad(w) if self._padded and self._unpad(w, gradient) else (loss, gradient)

    def hvp(self, w: ArrayLike, v: ArrayLike) -> Array:
        """The exact Hessian times v."""
        with self._lock:
            self._evaluate("hvp", w, vector_bytes(v, self.size, self.dtype, "v"), _AFTER_GRADIENT)
            product = self._result()
            return self.hvp(w, v) if self._padded and self._unpad(w, product) else product

    def gnvp(self, w: ArrayLike, v: ArrayLike) -> Array:
        """J^T J v, for the J of `jacobian`."""
        with self._lock:
            self._evaluate("gnvp", w, vector_bytes(v, self.size, self.dtype, "v"), _AFTER_VALUE)
            product = self._result()
            return self.gnvp(w, v) if self._padded and self._unpad(w, product) else product

    def jacobian(self, w: ArrayLike) -> Array:
        """The outputs' derivatives, a row for each output of each sample.

        A row is scaled by the root of its sample's weight, and is zero where the target is missing.
        """
        return self.jacobian_stream(w).whole()

    def normal_matrix(self, w: ArrayLike) -> Array:
        """J^T J in float64, without ever holding J."""
        return normal_matrix(self.jacobian_stream(w), self.dtype, self.threads)

    def sketch(self, w: ArrayLike, rng: np.random.Generator) -> Sketch | None:
        """J^T J from random windows, or None if the whole of it is the cheaper way to a step."""
        return sketch_of(self._simulators, self._samples, self._vector(w), self._choices, rng, self.threads)

    def jacobian_stream(self, w: ArrayLike) -> JacobianStream:
        return JacobianStream(self._kernels, self._samples, self._vector(w), self._choices)

    @property
    def crossed_gradient(self) -> Callable[[ArrayLike, ArrayLike], Array] | None:
        """J(w)^T r(trial). It swaps the targets, which must mean nothing but what the outputs should be."""
        spec = self._kernels.spec
        return None if spec.losses or outputs_read_targets(spec) else self._crossed_gradient

    def _crossed_gradient(self, w: ArrayLike, trial: ArrayLike) -> Array:
        with self._lock, np.errstate(all="ignore"):
            here, there = (self.outputs_at(self._vector(point).tobytes()) for point in (w, trial))
            if not np.isfinite(change := there - here).all():
                return np.full(self.size, np.nan, self.dtype)
            if not self._calls:
                self._load("gradient")
            self._after = _AFTER_NOTHING
            try:
                self._aim_at(self._targets - self._lay_out(change))
                self._evaluate("gradient", w, None, _AFTER_VALUE)
            finally:
                self._other_targets = True
                self._aim_at(self._targets)
            return self._result()

    def _aim_at(self, targets: Array) -> None:
        for job in self._jobs:
            job.aim_at(targets)

    def _vector(self, w: ArrayLike) -> Array:
        return np.frombuffer(vector_bytes(w, self.size, self.dtype, "w"), self.dtype)

    def _evaluate(self, kernel: str, w: ArrayLike, v: bytes | None, leaves: int) -> float:
        point = vector_bytes(w, self.size, self.dtype, "w")
        call = self._calls.get(kernel) or self._load(kernel)
        after = self._after if point == self._point else _AFTER_NOTHING
        if self._other_targets and kernel != "gnvp":
            after, self._other_targets = _AFTER_NOTHING, False
        # An interrupt must not leave a half-written tape on record.
        self._after = _AFTER_NOTHING
        if self._has_states:
            self._unpack_states(point, v)
        if v and self._free is not None:
            v = np.frombuffer(v, self.dtype)[self._free].tobytes()
        loss: float = call(point, v, after)
        self._point, self._after = point, after if after > leaves else leaves
        return loss

    def _unpack_states(self, point: bytes, v: bytes | None) -> None:
        for vector, states in ((point, self._states), (v, self._state_direction)):
            if vector is not None:
                given = np.frombuffer(vector, self.dtype)[self.n_weights :].reshape(states.shape)
                states[:] = given[self._order] if self._padded else given

    def _result(self) -> Array:
        weights = self._results[0].copy()
        if len(self._results) > 1:
            with np.errstate(all="ignore"):
                for other in self._results[1:]:
                    weights += other
        if self._free is not None:
            weights, free = np.zeros(self.n_weights, self.dtype), weights
            weights[self._free] = free
        if not self._has_states:
            return weights
        states = self._state_result[self._order.argsort()] if self._padded else self._state_result
        return np.concatenate([weights, states.ravel()])

    def _unpad(self, w: ArrayLike, result: Array) -> bool:
        """Gives up padding if a signal may have overflowed there, which spoils derivatives but no value."""
        if np.isfinite(result).all() or not np.isfinite(self.value(w)):
            return False
        self._may_pad, self._calls = False, {}
        return True

    @memory_for("the tape; a lower `memory` makes it smaller")
    def _load(self, kernel: str) -> _Call:
        """Moves to a library that has this kernel too. Kernels that share a tape must share a library."""
        wanted = ("gradient", *(name for name in ("hvp", "gnvp") if name == kernel or name in self._calls))
        kernels, samples = self._kernels, self._samples
        alone = len(samples.lengths) == 1 and not self._has_states
        self._lay_out: Callable[[Array], Array] = np.asarray  # rows, as the kernels have them
        if pieces := alone and kernels.pieces(samples.lengths[0], self._choices["complete"]):
            samples, self._lay_out = samples.in_pieces(pieces), pieces.split
        batch = self._may_pad and kernels.suits_batch(samples.lengths)
        library = kernels.library(wanted, batch=batch, **self._choices)
        lanes = library.functions.net_lanes()
        # The old tapes go before the new ones come.
        self._calls, self._after = {}, _AFTER_NOTHING
        self._jobs: list[Job] = []
        self._padded = batch and min(samples.lengths) < max(samples.lengths)
        if self._padded:
            padding = Padding(samples.lengths, lanes)
            samples, self._order, self._lay_out = samples.padded(padding), padding.order, padding.pad
        self._states, self._targets = samples.state, samples.target
        runs = shards.cut(samples.lengths, lanes, 2 * kernels.nanoseconds_per_step(batch))
        threads = min(self.threads, len(runs))
        if self._padded:
            runs = shards.of_one_length(runs, samples.lengths)
        self._jobs += [self._job(library, samples, run) for run in runs]
        count = self.n_weights if self._free is None else len(self._free)
        self._results: list[Array] = [np.zeros(count, self.dtype) for _ in runs]
        bound = list(zip(self._jobs, map(library.ffi.from_buffer, self._results), strict=True))
        self._calls = {
            name: _together([_bind(library, name, *shard) for shard in bound], threads)
            for name in ("value", *wanted)
        }
        return self._calls[kernel]

    def _job(self, library: Library, samples: Samples, run: range) -> Job:
        job = Job(library, samples, run)
        share = self._memory * sum(samples.lengths[run.start : run.stop]) // len(samples.target)
        job.c.budget = min(max(share, 1), sys.maxsize)
        job.point("work", np.empty(library.functions.net_objective_bytes(job.c), np.uint8))
        if self._train_state:
            job.point("state_direction", self._state_direction[run.start : run.stop])
            job.point("state_result", self._state_result[run.start : run.stop])
        return job

    def _per_entry(self, field: str, default: float) -> Array | None:
        """A field of the parameters for each entry of the vector, or None if no parameter sets it."""
        spec = self._kernels.spec
        if all(getattr(parameter, field) == default for parameter in spec.parameters):
            return None
        return np.append(per_weight(spec, field), np.full(self.size - self.n_weights, default))
