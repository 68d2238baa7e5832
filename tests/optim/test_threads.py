"""How many threads are used: BLAS is limited only while it must be, and a CPU quota is kept."""

import builtins
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from rnngen.optim import blas
from rnngen.runtime import shards
from rnngen.runtime.shards import thread_count


def limits():
    return {pool.num_threads for pool in blas._pools().lib_controllers}


@pytest.fixture(params=["as installed", "for each thread"])
def three_threads(request, monkeypatch):
    """BLAS on three threads. The second kind stands for MKL, and for OpenBLAS with OpenMP."""
    pools = blas._pools().lib_controllers
    if request.param == "for each thread":
        own = threading.local()
        for kind in {type(pool) for pool in pools}:
            monkeypatch.setattr(kind, "get_num_threads", lambda pool: vars(own).get(pool.filepath, 3))
            monkeypatch.setattr(kind, "set_num_threads", lambda pool, n: setattr(own, pool.filepath, n))
    with ThreadPoolExecutor(1) as passing:
        original = passing.submit(threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as passing:
        passing.submit(original.restore_original_limits).result()


@pytest.mark.parametrize("order", [*permutations(range(3))], ids=str)
def test_callers_may_leave_in_any_order(three_threads, order):
    with ExitStack() as pools:
        callers = [
            SimpleNamespace(thread=pools.enter_context(ThreadPoolExecutor(1)), stack=ExitStack())
            for _ in order
        ]
        for caller in callers:
            caller.thread.submit(caller.stack.enter_context, blas.one_thread()).result()
        for position, leaving in enumerate(order):
            assert all(callers[i].thread.submit(limits).result() == {1} for i in order[position:])
            callers[leaving].thread.submit(callers[leaving].stack.close).result()
        assert [caller.thread.submit(limits).result() for caller in callers] == [{3}] * 3
        # No thread keeps the sole right to set a limit.
        with threadpool_limits(2, "blas"):
            assert limits() == {2}
    assert limits() == {3}


def test_a_limit_of_the_users_comes_back(three_threads):
    with threadpool_limits(2, "blas"):
        with blas.one_thread():
            with blas.one_thread():
                assert limits() == {1}
            assert limits() == {1}
        assert limits() == {2}
    assert limits() == {3}


@pytest.mark.parametrize(
    ("quota", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, quota, cores):
    thread_count(None)
    shards._usable_cores.cache_clear()
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in quota.items()}
    with monkeypatch.context() as patch:
        patch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
        patch.setattr(os.path, "exists", texts.__contains__)
        patch.setattr(builtins, "open", lambda path: io.StringIO(texts[path]))
        counts = thread_count(None), thread_count(5)
    shards._usable_cores.cache_clear()
    assert counts == (cores, 5)
