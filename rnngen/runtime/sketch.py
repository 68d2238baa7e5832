"""Estimates J^T J from a few windows of the data, to precondition products with the exact matrix.

A window lacks the derivatives of its first state. Taking them as zero would give curvature to directions that
have none, such as a change of the state's coordinates. So whatever that state could explain is projected out.
For a trained initial state it is put back, from the first window of every sequence.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from math import ceil

import numpy as np

from rnngen.optim.blas import one_thread
from rnngen.optim.objective import Sketch
from rnngen.runtime import shards
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.jacobian import JacobianStream
from rnngen.runtime.samples import Samples
from rnngen.runtime.simulator import Simulators
from rnngen.runtime.weights import free_weights
from rnngen.spec.model import Spec

_WINDOW = 250
# A sketch costs about this many products, within these limits on its rows for each weight.
_PRODUCTS, _LEAST_ROWS, _MOST_ROWS = 6, 3, 100
# A step by conjugate gradients costs about this many products, so a whole matrix that costs fewer is better.
_STEP_PRODUCTS = 40
# The windows go to BLAS in groups: enough for the threads to share, and of at most about this many rows.
_GROUPS, _GROUP_ROWS = 4, 4096


def sketch_size(
    spec: Spec, n: int, lengths: list[int], targets: int, states: bool
) -> tuple[int, float] | None:
    """The steps that a sketch by n weights covers, and its cost in products. None if it would not pay."""
    total, eliminated = sum(lengths), spec.n_state * len(lengths) * states
    # Rough nanoseconds: a step of J, a step of J^T J, and a product over all steps.
    # A state with more slopes than there are weights is mostly delays, or is not moved by them.
    recursion = (n + spec.n_state) * (1 + 0.012 * min(spec.n_state**2, n))
    step, product = recursion + 0.02 * n * n * spec.n_outputs, total * (20 + 0.2 * spec.n_weights)
    whole = total * step + 0.01 * (n + eliminated) ** 3
    steps_per_row = n * total / max(targets, 1)
    steps = np.clip(_PRODUCTS * product / step, _LEAST_ROWS * steps_per_row, _MOST_ROWS * steps_per_row)
    steps = min(ceil(steps), total)
    heads = sum(min(length, _window(spec)) for length in lengths) * states
    cost = steps * step + heads * recursion + 0.01 * (n + 2 * eliminated) * n * n
    return (steps, cost / product) if n and whole > max(_STEP_PRODUCTS * product, 2 * cost) else None


@memory_for("the sketch of J^T J")
@np.errstate(all="ignore")
def sketch_of(
    simulators: Simulators,
    samples: Samples,
    point: Array,
    choices: Mapping[str, bool],
    rng: np.random.Generator,
    threads: int,
) -> Sketch | None:
    kernels, spec, trained = simulators.kernels, simulators.kernels.spec, choices["train_state"]
    entries = np.flatnonzero(free_weights(spec) | (not choices["free_only"]))
    n, starts = len(entries), samples.starts.astype(int)
    if not (size := sketch_size(spec, n, samples.lengths, samples.count_targets(), trained)):
        return None
    w, firsts = samples.weights_and_states(point, spec.n_weights)
    begins, ends = _random_windows(starts, size[0], _window(spec), rng)
    windows = samples.windows(begins, ends, simulators.states_at(w, samples, firsts, begins))
    # Derivatives by a state that outnumbers the weights would cost more than they save.
    stream = partial(
        JacobianStream, kernels, point=w, choices={**choices, "train_state": trained or spec.n_state <= n}
    )
    with one_thread():
        matrix = _projected_product(
            partial(stream, windows), np.isin(begins, starts) & (not trained), threads
        )
        matrix *= len(samples.target) / len(windows.target)
        heads = samples.windows(starts[:-1], np.minimum(starts[:-1] + _window(spec), starts[1:]), firsts)
        by_weights, by_state = _explained(stream(heads), len(firsts) * trained)
        rows, across = by_weights.reshape(-1, n), by_state.swapaxes(1, 2)
        matrix += rows.T @ rows
        block_entries = spec.n_weights + np.arange(len(rows)).reshape(by_state.shape[:2])
        couplings = across.astype(np.float32) @ by_weights
        return Sketch(entries, matrix, block_entries, across @ by_state, couplings, size[1])


def _window(spec: Spec) -> int:
    """Each element of the state takes a row from a window, which must keep most of them."""
    return max(_WINDOW, 4 * spec.n_state // spec.n_outputs)


def _random_windows(starts: Array, steps: int, length: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The first rows and the ends of windows that cover about `steps` rows, spread evenly over the data."""
    cuts = [
        np.linspace(first, end, max((end - first) // length, 1) + 1).astype(int)[:-1]
        for first, end in pairwise(starts)
        if end > first
    ]
    borders = np.concatenate([*cuts, starts[-1:]])
    available = len(borders) - 1
    count = -(-steps * available // starts[-1])
    chosen = ((np.arange(count) + rng.random(count)) * available / count).astype(int)
    chosen = np.unique(chosen)
    return borders[chosen], borders[chosen + 1]


def _projected_product(new_stream: Callable[[], JacobianStream], is_known: Array, threads: int) -> Array:
    """J^T J in float32, less what each sequence's first state explains, unless that `is_known`."""
    shape = new_stream()
    n, all_rows = shape.n_weights, sum(shape.lengths) * shape.n_outputs
    count = min(max(_GROUPS, all_rows // _GROUP_ROWS), len(is_known))
    groups, products = np.array_split(np.arange(len(is_known)), count), {}

    @one_thread()
    @np.errstate(all="ignore")
    def multiply(number: int) -> None:
        stream, parts = new_stream(), []
        for sequence in groups[number].tolist():
            by_weights, by_state = np.hsplit(stream.sequence(sequence), [n])
            if not is_known[sequence]:
                basis = _orthonormal_basis(by_state)
                by_weights -= basis @ (basis.T @ by_weights)
            parts.append(by_weights)
        rows = np.concatenate(parts, dtype=np.float32)
        products[number] = rows.T @ rows

    total = np.zeros((n, n), np.float32)
    for first in range(0, count, threads):
        shards.run_all(multiply, wave := range(first, min(first + threads, count)), threads)
        for number in wave:  # in order, so that the thread count changes no bit
            total += products.pop(number)
    return total


def _explained(stream: JacobianStream, count: int) -> tuple[Array, Array]:
    """J by the weights and the first state, of `count` sequences, on a basis of what it explains."""
    n, size = stream.n_weights, stream.n_state
    by_weights, by_state = np.zeros((count, size, n), np.float32), np.zeros((count, size, size))
    for sequence in range(count):
        rows = stream.sequence(sequence)
        by_weights[sequence], by_state[sequence] = np.hsplit(_orthonormal_basis(rows[:, n:]).T @ rows, [n])
    return by_weights, by_state


def _orthonormal_basis(columns: Array) -> Array:
    """As many columns, with zeros for those that are lost in rounding."""
    exact = columns.astype(np.float64)
    squares, axes = np.linalg.eigh(np.nan_to_num(exact.T @ exact, posinf=0, neginf=0))
    kept = squares > 1e-10 * squares.max(initial=0)
    return np.asarray(exact @ (axes * kept / np.sqrt(np.where(kept, squares, 1))), columns.dtype)
