"""The loss on scaled records, as a function of the weights and initial states."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np

from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.optim.objective import Sketch
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.shards import run_all
from rnngen.runtime.sketch import sketch_size
from rnngen.spec.model import Spec
from rnngen.spec.targets import outputs_read_targets

BATCH_SIZE, WINDOW, WARMUP = 32, 192, 64
# Every start under way has two tapes. Past this size, steps are recomputed.
_TAPE_BYTES = 1 << 27
_RESERVOIR_WEIGHTS, _RESERVOIR_STATES = 10_000, 300


def is_reservoir(spec: Spec) -> bool:
    """Whether a large fixed part carries a large state, so that J^T J by that state is out of reach."""
    large = spec.n_weights - spec.n_free > _RESERVOIR_WEIGHTS and spec.n_state > _RESERVOIR_STATES
    return large and not spec.physical


def is_sketched(spec: Spec, data: Dataset, free_states: bool = True) -> bool:
    """Whether lm will take its steps from a sketch of J^T J."""
    return bool(sketch_size(spec, spec.n_free, data.lengths, int(np.count_nonzero(data.weight)), free_states))


class Loss:
    """The vector x is the weights, then each record's initial state.

    Without `free_states`, those states are fixed entries, and cost no derivative work.
    """

    def __init__(self, network: Network, data: Dataset, threads: int, *, free_states: bool = True) -> None:
        self.free_states = free_states
        self.network, self.data, self.threads = network, data, threads
        self.total_weight = float(data.weight.sum())
        u, y = (self._shaped(rows.astype(network.dtype)) for rows in (data.u, data.y))
        weight = None if (data.weight == 1).all() else self._shaped(data.weight)
        self._fed = outputs_read_targets(network.spec)
        self._last = b"", 0.0
        self._objective = objective = network.objective(
            u, y, sample_weight=weight, train_state=True, threads=threads, memory=_TAPE_BYTES
        ).holding_fixed(not free_states)
        self._outputs_at = objective.outputs_at
        self.hvp, self.gnvp, self.crossed_gradient = objective.hvp, objective.gnvp, objective.crossed_gradient
        self.normal_matrix = objective.normal_matrix
        self.lower, self.upper, self.fixed = objective.lower, objective.upper, objective.fixed

    def reweighted(self, weight: Array) -> Loss:
        """The loss of the same records with other sample weights. The two share their simulations."""
        twin = Loss(
            self.network, replace(self.data, weight=weight), self.threads, free_states=self.free_states
        )
        twin._outputs_at = self._outputs_at
        return twin

    def for_method(self, method: str) -> Loss:
        """With a reservoir's initial states fixed, if the method is lm."""
        if method == "lm" and is_reservoir(self.network.spec):
            return Loss(self.network, self.data, self.threads, free_states=False)
        return self

    def value(self, x: Array) -> float:
        if self._last[0] != (key := x.tobytes()):
            self._last = key, self._objective.value(x)
        return self._last[1]

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        value, gradient = self._objective.value_and_grad(x)
        self._last = x.tobytes(), value
        return value, gradient

    def sketch(self, x: Array, rng: np.random.Generator) -> Sketch | None:
        return self._objective.sketch(x, rng)

    def parts(self, x: Array) -> tuple[Array, Array]:
        n = self.network.n_weights
        return x[:n], x[n:].reshape(len(self.data.lengths), self.network.n_state)

    def outputs(self, x: Array) -> Array:
        return self._outputs_at(np.asarray(x, self.network.dtype).tobytes())

    def errors(self, x: Array) -> Array:
        """Zero where a target does not count."""
        return np.where(self.data.weight > 0, self.outputs(x) - self.data.y, 0.0)

    def noise(self, x: Array) -> tuple[float, float]:
        """The weighted errors' mean square, and the number of samples that count as one independent error."""
        with np.errstate(all="ignore"):
            errors = np.sqrt(self.data.weight) * self.errors(x)
            count, energy = int(np.count_nonzero(self.data.weight)), float(np.square(errors).sum())
            if not 0 < energy < np.inf:
                return (0.0 if energy == 0 else np.inf), 1.0
        return energy / count, min(correlation_span(errors), max(count / 10, 1))

    def states(self, x: Array, stride: int) -> Array:
        """The state at every `stride`-th sample of each record, from its first."""
        w, firsts = self.parts(x)
        visited = []
        for record, state in zip(self.data.records, firsts, strict=True):
            visited.append(state)
            for end in range(record.start + stride, record.stop, stride):
                u, y = self.data.u[end - stride : end], self.data.y[end - stride : end]
                state = self.network.simulate(w, u, state, True, y=y if self._fed else None)[1]
                visited.append(state)
        return np.array(visited, np.float64)

    def typical_states(self, x: Array, count: int) -> Array:
        """At most `count`, spread over the records."""
        stride = min(len(self.data.y) // count, max(self.data.lengths) // 4) | 1
        visited = self.states(x, stride)
        return visited[np.random.default_rng(0).permutation(len(visited))[:count]]

    def minibatches(self, rng: np.random.Generator) -> Iterator[SimpleNamespace]:
        """Each has only `value_and_grad`, which is all that adam asks of it."""
        while True:
            chosen = rng.integers(len(self._windows.firsts), size=BATCH_SIZE)
            yield SimpleNamespace(value_and_grad=partial(self._windows.value_and_grad, chosen))

    @cached_property
    def _windows(self) -> _Windows:
        return _Windows(self)

    def _shaped(self, rows: Array) -> Any:
        lengths = self.data.lengths
        if min(lengths) == max(lengths):
            return rows.reshape(len(lengths), lengths[0], rows.shape[1])
        return self.data.split(rows)


def steps_per_sweep(samples: int) -> int:
    """Mini-batch updates that cost a few times as much as one simulation of all the samples."""
    return max(20, 3 * samples // (BATCH_SIZE * WINDOW))


class _Windows:
    """Equal windows on a grid. Each starts from the state that a recent simulation had there.

    That state is a little stale, so a window's first samples only warm it up. A record's first window
    starts from the trained state instead, and all of it counts.
    """

    def __init__(self, loss: Loss) -> None:
        data = loss.data
        self.loss, self.uses = loss, 0
        longest = max(data.lengths)
        self.length = min(WINDOW + WARMUP, longest)
        self.stride = longest if longest == self.length else WARMUP
        grids = [np.arange(record.start, record.stop, self.stride) for record in data.records]
        self.record = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        self.firsts, self.ends = np.concatenate(grids), np.cumsum(data.lengths)[self.record]
        self.opens = np.diff(self.record, prepend=-1) > 0
        # Dividing by the number of windows that score a sample keeps the estimate unbiased.
        changes = np.zeros(len(data.y) + 1)
        np.add.at(changes, np.minimum(self.firsts + np.where(self.opens, 0, WARMUP), self.ends), 1)
        np.add.at(changes, np.minimum(self.firsts + self.length, self.ends), -1)
        self.weight = data.weight * (len(self.firsts) / BATCH_SIZE / np.cumsum(changes)[:-1, None])
        self.states = np.empty(0)

    def value_and_grad(self, chosen: Array, x: Array) -> tuple[float, Array]:
        loss, data, n = self.loss, self.loss.data, self.loss.network.n_weights
        if self.uses % steps_per_sweep(len(data.y)) == 0:
            self.states = np.nan_to_num(loss.states(x, self.stride), posinf=0, neginf=0)
        self.uses += 1
        w, trained = loss.parts(x)
        opens, record, steps = self.opens[chosen], self.record[chosen], np.arange(self.length)
        rows, last = self.firsts[chosen, None] + steps, self.ends[chosen, None] - 1
        counts = (rows <= last) & (opens[:, None] | (steps >= WARMUP))
        rows = np.minimum(rows, last)
        weight = self.weight[rows] * counts[..., None]
        states = np.where(opens[:, None], trained[record], self.states[chosen])
        objective = loss.network.objective(
            data.u[rows], data.y[rows], sample_weight=weight, train_state=True, threads=loss.threads
        ).holding_fixed()
        value, gradient = objective.value_and_grad(np.concatenate([w, states.ravel()]))
        by_state = np.zeros(trained.shape)
        np.add.at(by_state, record[opens], gradient[n:].reshape(states.shape)[opens])
        return value, np.concatenate([gradient[:n], by_state.ravel()])


def compile_kernels(network: Network, datasets: list[Dataset], method: str, threads: int) -> None:
    """Makes each call of training on records like these, but one sample long: the clock starts afterwards."""
    shapes = {(network.kernels.suits_batch(data.lengths), bool(np.isnan(data.y).any())) for data in datasets}
    shapes.add((False, outputs_read_targets(network.spec)))
    # The slowest to compile come first.
    calls: list[Callable[[Loss, Array], object]] = [Loss.value_and_grad, Loss.outputs]
    if method == "lm" or network.spec.physical:
        calls.insert(0, lambda loss, x: loss.normal_matrix(x))
    if method == "lm" and any(is_sketched(network.spec, data) for data in datasets):
        calls.insert(0, lambda loss, x: loss.gnvp(x, x))
    if method == "adam":
        calls.append(lambda loss, x: next(loss.minibatches(np.random.default_rng(0))).value_and_grad(x))
    elif method in ("scg", "hybrid-scg", "newton-cg"):
        calls.insert(0, lambda loss, x: loss.hvp(x, x))

    def run(task: tuple[Callable[[Loss, Array], object], tuple[bool, bool]]) -> None:
        call, (batch, missing) = task
        count = BATCH_SIZE if batch else 1
        y = np.full((count, network.n_outputs), np.nan if missing else 0.0)
        data = Dataset(np.zeros((count, network.n_inputs)), y, np.ones(y.shape), [1] * count)
        with np.errstate(all="ignore"):
            loss = Loss(network, data, 1).for_method(method)
            call(loss, np.append(network.init(0), np.zeros(count * network.n_state)))

    run_all(run, list(product(calls, shapes)), threads)
    import scipy.optimize  # noqa: F401  (loading it is no part of training either)
