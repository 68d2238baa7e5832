"""Locks that `fork` waits for, so that a child inherits neither a held lock nor a half-made change."""

import os
from itertools import count
from threading import RLock
from weakref import WeakValueDictionary

_registry = RLock()
_locks: WeakValueDictionary[int, RLock] = WeakValueDictionary()
_numbers = count()
_taken: list[RLock] = []


def fork_safe_lock() -> RLock:
    """A thread that holds one may take only older ones, and may make none."""
    with _registry:
        _locks[next(_numbers)] = lock = RLock()
    return lock


def _take_all() -> None:
    _registry.acquire()
    for lock in reversed([*_locks.values()]):
        lock.acquire()
        _taken.append(lock)


def _release_all() -> None:
    while _taken:
        _taken.pop().release()
    _registry.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
