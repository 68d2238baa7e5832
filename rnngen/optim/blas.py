"""Keeps a method's own small linear algebra on one thread.

NumPy and SciPy each bring a pool of threads that spin after a call. Woken for a small matrix, they take
the cores from each other and from the objective, at many times the cost of the work.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

# The limit is the whole process's: the first run to come sets it, and the last to leave lifts it.
_LOCK = Lock()
_limits: list[Any] = []
# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@cache
def _pools() -> Any:
    import scipy.linalg  # noqa: F401  (only loaded libraries are found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    with _LOCK:
        _limits.append(None if _limits else _pools().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
