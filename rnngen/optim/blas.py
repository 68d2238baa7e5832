"""Keeps a method's own small linear algebra on one thread.

NumPy and SciPy each bring a pool of threads that spin after a call. Woken for a small matrix, they take
the cores from each other and from the objective, at many times the cost of the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rnngen.locks import fork_safe_lock

# The limit is the whole process's: the first run to come sets it, and the last to leave lifts it.
_LOCK = fork_safe_lock()
_limits: list[Any] = []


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
