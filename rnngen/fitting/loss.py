"""The loss on scaled records, as a function of the weights and initial states."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np

from rnngen.fitting import splits
from rnngen.fitting.dataset import Dataset, correlation_span
from rnngen.fitting.windows import BATCH_SIZE, Windows, default_window, steps_per_sweep
from rnngen.optim import options
from rnngen.optim.objective import Sketch
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.shards import run_all
from rnngen.runtime.sketch import sketch_size
from rnngen.spec.model import Spec
from rnngen.spec.targets import outputs_read_targets

# Every start under way has a tape. Past this size, steps are recomputed.
_TAPE_BYTES = 1 << 27


def is_sketched(spec: Spec, data: Dataset, free_states: bool = True) -> bool:
    """Whether lm will take its steps from a sketch of J^T J."""
    return bool(sketch_size(spec, spec.n_free, data.lengths, int(np.count_nonzero(data.weight)), free_states))


class Loss:
    """The vector x is the weights, then each record's initial state.

    Without `free_states`, those states are fixed entries, and cost no derivative work.
    `window` is the number of samples scored in each window of a mini-batch; by default it follows the data.
    """

    def __init__(
        self,
        network: Network,
        data: Dataset,
        threads: int,
        *,
        free_states: bool = True,
        window: int | None = None,
    ) -> None:
        self.free_states = free_states
        self._window = None if window is None else options.count("window", window)
        self.network, self.data, self.threads = network, data, threads
        self.total_weight = float(data.weight.sum())
        u, y = (self._shaped(rows.astype(network.dtype)) for rows in (data.u, data.y))
        weight = None if (data.weight == 1).all() else self._shaped(data.weight)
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
        twin = self._on(replace(self.data, weight=weight))
        twin._outputs_at = self._outputs_at
        return twin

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
        rows = np.concatenate([np.arange(record.start, record.stop, stride) for record in self.data.records])
        return self._objective.states_at(x, rows).astype(np.float64)

    def typical_states(self, x: Array, count: int) -> Array:
        """At most `count`, spread over the records."""
        stride = min(len(self.data.y) // count, max(self.data.lengths) // 4) | 1
        visited = self.states(x, stride)
        return visited[np.random.default_rng(0).permutation(len(visited))[:count]]

    def pieces(self, x: Array, cuts: list[slice]) -> tuple[Loss, Array]:
        """The loss on these cuts of the data, and x with the state that each begins in."""
        states = self._objective.states_at(x, np.array([cut.start for cut in cuts]))
        return self._on(splits.pieces(self.data, cuts)), np.append(self.parts(x)[0], states)

    @cached_property
    def window(self) -> int:
        return self._window or default_window(self.data)

    @property
    def steps_per_sweep(self) -> int:
        return steps_per_sweep(len(self.data.y), self.window)

    def minibatches(self, rng: np.random.Generator) -> Iterator[SimpleNamespace]:
        return self._windows.batches(rng, self._objective.states_at)

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.network, self.data, self.window, self.free_states, self.threads)

    def _on(self, data: Dataset) -> Loss:
        return Loss(self.network, data, self.threads, free_states=self.free_states, window=self._window)

    def _shaped(self, rows: Array) -> Any:
        lengths = self.data.lengths
        if min(lengths) == max(lengths):
            return rows.reshape(len(lengths), lengths[0], rows.shape[1])
        return self.data.split(rows)


def compile_kernels(
    network: Network, datasets: list[Dataset], method: str, threads: int, free_states: bool = True
) -> None:
    """Makes each call of training on records like these, but one sample long: the clock starts afterwards."""
    shapes = {(network.kernels.suits_batch(data.lengths), bool(np.isnan(data.y).any())) for data in datasets}
    shapes.add((False, outputs_read_targets(network.spec)))
    # The slowest to compile come first.
    calls: list[Callable[[Loss, Array], object]] = [Loss.value_and_grad, Loss.outputs]
    if method == "lm" or network.spec.physical:
        calls.insert(0, lambda loss, x: loss.normal_matrix(x))
    if method == "lm" and any(is_sketched(network.spec, data, free_states) for data in datasets):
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
            loss = Loss(network, data, 1, free_states=free_states)
            call(loss, np.append(network.init(0), np.zeros(count * network.n_state)))

    run_all(run, list(product(calls, shapes)), threads)
    import scipy.optimize  # noqa: F401  (loading it is no part of training either)
