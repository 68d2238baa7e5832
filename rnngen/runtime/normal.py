"""J^T J from a streamed Jacobian, in memory that does not depend on the records' length.

Blocks of rows go to BLAS, one thread each, and are added in order: the thread count changes no bit.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator

import numpy as np

from rnngen.optim.blas import one_thread
from rnngen.runtime import shards
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.jacobian import JacobianStream

_BLOCK_BYTES = 1 << 19
# With fewer rows, adding a block's product to the total would cost as much as forming it.
_LEAST_ROWS = 256


@memory_for("J^T J")
def normal_matrix(stream: JacobianStream, dtype: np.dtype[np.floating], threads: int) -> Array:
    """In float64, whole and symmetric."""
    n, own = stream.n_weights, stream.n_weights + stream.n_state
    total = np.zeros((stream.size, stream.size))
    rows = max(_BLOCK_BYTES // (max(own, 1) * dtype.itemsize), _LEAST_ROWS)
    steps = min(max(rows // stream.n_outputs, 1), max(stream.lengths))
    blocks = enumerate(_blocks(stream.lengths, steps))
    reading, turn = threading.Lock(), threading.Condition()
    added, failed = 0, False

    @one_thread()
    def work(_: int) -> None:
        nonlocal added, failed
        try:
            buffer, product = np.empty((steps * stream.n_outputs, own), dtype), np.empty((own, own), dtype)
            while not failed:
                with reading:
                    if (block := next(blocks, None)) is None:
                        return
                    number, (sequence, first, count) = block
                    part = buffer[: count * stream.n_outputs]
                    stream.read(sequence, first, part)
                with np.errstate(all="ignore"):
                    np.matmul(part.T, part, out=product)  # NumPy calls syrk for this form.
                    with turn:
                        while added != number and not failed:
                            turn.wait()
                        _add(total, product, n, stream.state_columns(sequence))
                        added += 1
                        turn.notify_all()
        except BaseException:
            with turn:
                failed = True
                turn.notify_all()
            raise

    workers = min(threads, max(sum(stream.lengths) // (2 * steps), 1))
    with one_thread():
        shards.run_all(work, range(workers), workers)
    return total


def _blocks(lengths: list[int], steps: int) -> Iterator[tuple[int, int, int]]:
    for sequence, length in enumerate(lengths):
        for first in range(0, length, steps):
            yield sequence, first, min(steps, length - first)


def _add(total: Array, product: Array, n: int, states: slice) -> None:
    if len(product) == len(total):
        total += product
        return
    total[:n, :n] += product[:n, :n]
    total[:n, states] += product[:n, n:]
    total[states, :n] += product[n:, :n]
    total[states, states] += product[n:, n:]
