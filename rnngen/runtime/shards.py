"""Cuts a batch into shards and runs them on threads.

The cut depends on the data and never on the thread count, so neither do the bits of a result.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from rnngen.errors import OptionError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Shard = TypeVar("Shard")

# Waking a thread takes tens of microseconds.
_LEAST_SHARD_NANOSECONDS = 150_000
_MOST_SHARDS = 32


def thread_count(threads: int | None) -> int:
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(threads, Integral) or threads < 1:
        raise OptionError(f"threads must be a whole number of at least 1, not {threads!r}")
    return int(threads)


def cut(lengths: Sequence[int], lanes: int, nanoseconds_per_step: float) -> list[range]:
    """Runs of sequences with about equal work, in whole groups of `lanes`."""
    steps = sum(lengths)
    most = min(
        int(steps * nanoseconds_per_step / _LEAST_SHARD_NANOSECONDS), -(-len(lengths) // lanes), _MOST_SHARDS
    )
    if most < 2:
        return [range(len(lengths))]
    count = 1 << (most.bit_length() - 1)
    ends = np.cumsum(lengths[::lanes])
    borders = (np.searchsorted(ends, np.arange(1, count) * ends[-1] / count) + 1) * lanes
    return [range(a, b) for a, b in pairwise([0, *np.minimum(borders, len(lengths)), len(lengths)]) if a < b]


def run_all(task: Callable[[Shard], None], shards: Sequence[Shard], threads: int) -> None:
    waiting = list(reversed(shards))

    def work() -> None:
        while True:
            try:
                shard = waiting.pop()
            except IndexError:
                return
            task(shard)

    helpers = [_pool().submit(work) for _ in range(min(threads, len(shards)) - 1)]
    try:
        work()
    finally:
        # No thread may still write to the caller's buffers after an interrupt.
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_SHARDS, thread_name_prefix="rnngen")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
