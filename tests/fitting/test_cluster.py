"""Starts that run in other processes give the model that they give here, even if a worker dies."""

import os
import signal
import socket
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest

import rnngen
from rnngen.cli import cluster, main
from rnngen.data import write_table
from rnngen.fitting.start import run_remotely

OPTIONS = {"sizes": {"nx": 2, "nh": 2}, "starts": 6, "seed": 3, "max_iter": 60}
# The starts, and four folds of each of the spec's two simpler forms.
TASKS = 6 + 2 * 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "train.csv"
    u, noise = np.random.default_rng(0).normal(size=(2, 600))
    y = np.convolve(np.tanh(2 * u), 0.7 ** np.arange(30))[:600] + 0.02 * noise
    write_table(path, ["u", "y"], np.column_stack([u, y]))
    return str(path)


@pytest.fixture(scope="module")
def local(data):
    return rnngen.fit("statespace", data=data, **OPTIONS)


def test_a_process_pool_gives_the_same_model(data, local):
    class Counting(ProcessPoolExecutor):
        def submit(self, *task):
            futures.append(super().submit(*task))
            return futures[-1]

    futures = []
    with Counting(1, get_context("spawn")) as pool:
        model = rnngen.fit("statespace", data=data, executor=pool, **OPTIONS)
    assert [bool(future.result()) for future in futures] == [True] * TASKS
    assert np.array_equal(model.w, local.w)


@pytest.mark.parametrize(
    ("lose", "message"),
    [
        (lambda future: (future.cancel(), future.set_running_or_notify_cancel()), "cancelled a start"),
        (lambda future: future.set_exception(BrokenProcessPool("gone")), "BrokenProcessPool: gone"),
        (lambda future: future.set_exception(MemoryError()), "on a worker.*MemoryError"),
    ],
)
def test_lost_starts_run_here(data, local, lose, message):
    def submit(task, plan, number, *rest):
        future = Future()
        lose(future) if number % 2 else future.set_result(task(plan, number, *rest))
        return future

    with pytest.warns(rnngen.Warning, match=message) as caught:
        model = rnngen.fit("statespace", data=data, executor=SimpleNamespace(submit=submit), **OPTIONS)
    assert sum("left to this machine" in str(each.message) for each in caught) == 1
    assert np.array_equal(model.w, local.w)


def test_a_pool_that_is_already_broken_does_not_lose_the_fit(data, local):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert isinstance(pool.submit(os._exit, 1).exception(), BrokenProcessPool)
        with pytest.warns(rnngen.Warning, match="BrokenProcessPool"):
            model = rnngen.fit("statespace", data=data, executor=pool, **OPTIONS)
    assert np.array_equal(model.w, local.w)


@pytest.mark.filterwarnings("ignore:models that fit the data about as well")
def test_with_a_time_limit_a_silent_executor_is_not_waited_for(data):
    def submit(*task):
        tasks[future := Future()] = task
        return future

    tasks = {}
    model = rnngen.fit(
        "statespace", data=data, executor=SimpleNamespace(submit=submit), time_limit=1, **OPTIONS
    )
    assert np.isfinite(model.training.rmse).all()
    assert all(future.cancelled() for future in tasks)
    # A worker that takes up a start after its time does not run it.
    _, *arguments, end = next(iter(tasks.values()))
    assert run_remotely(*arguments, end - 1) is None


@pytest.fixture
def dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    return lambda **options: distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path),
        **options,
    )


def test_a_dask_client_is_an_executor_with_workers_or_without(data, local, dask_cluster):
    with dask_cluster(n_workers=1, processes=False) as dask, dask.get_client() as client:
        assert np.array_equal(rnngen.fit("statespace", data=data, executor=client, **OPTIONS).w, local.w)
        assert sum(worker.state.executed_count for worker in dask.workers.values()) == TASKS
        dask.scale(0)
        dask.sync(dask._correct_state)
        with pytest.warns(rnngen.Warning, match="no workers"):
            model = rnngen.fit("statespace", data=data, executor=client.get_executor(), **OPTIONS)
    assert np.array_equal(model.w, local.w)


@pytest.mark.slow
def test_a_worker_without_a_compiler_is_named(data, local, dask_cluster):
    with (
        dask_cluster(n_workers=1, env={"CC": "no-such-compiler"}) as dask,
        dask.get_client() as client,
        pytest.warns(rnngen.Warning, match="on a worker.*needs a C compiler"),
    ):
        model = rnngen.fit("statespace", data=data, executor=client, **OPTIONS)
    assert np.array_equal(model.w, local.w)


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["killed worker", "restart", "closed client"])
def test_dask_loses_starts_but_not_the_fit(data, local, dask_cluster, trouble):
    class Saboteur(pytest.importorskip("distributed").SchedulerPlugin):
        def transition(self, key, start, finish, *_, **__):
            if finish == "memory" and thread.ident is None:
                thread.start()

    with dask_cluster(n_workers=1) as dask, dask.get_client() as client:
        dask.scheduler.allowed_failures = 0
        actions = {
            "killed worker": lambda: os.kill(dask.workers[0].pid, signal.SIGKILL),
            "restart": client.restart,
            "closed client": client.close,
        }
        thread = threading.Thread(target=actions[trouble])
        dask.scheduler.add_plugin(Saboteur())
        with pytest.warns(rnngen.Warning, match="this machine"):
            model = rnngen.fit("statespace", data=data, executor=client, **OPTIONS)
        thread.join()
    assert np.array_equal(model.w, local.w)


@pytest.mark.slow
def test_dask_gives_the_same_model_when_a_worker_is_killed(data, local, tmp_path):
    distributed = pytest.importorskip("distributed")

    class Killer(distributed.SchedulerPlugin):
        """Kills the first worker that finishes a start while it has another in hand."""

        def __init__(self):
            self.finished, self.lost = set(), set()

        def transition(self, key, start, finish, *_, worker=None, **__):
            if (start, finish) == ("processing", "memory"):
                self.finished.add(key)
                if not self.lost and (busy := dask.scheduler.workers[worker].processing):
                    self.lost = {task.key for task in busy}
                    os.kill(pids[worker], signal.SIGKILL)

    settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, host="127.0.0.1", **settings) as dask:
        pids = {nanny.worker_address: nanny.pid for nanny in dask.workers.values()}
        dask.scheduler.add_plugin(killer := Killer())
        line = f"-D nx=2 -D nh=2 --starts 6 --seed 3 --max-iter 60 --scheduler {dask.scheduler_address}"
        assert (
            main(["fit", "statespace", data, "--no-linear", "-o", str(tmp_path / "plant.rnn"), *line.split()])
            == 0
        )
    assert killer.lost
    assert killer.lost < killer.finished
    assert len(killer.finished) == TASKS
    assert np.array_equal(rnngen.load(tmp_path / "plant.rnn").w, local.w)


def test_a_wrong_address_is_named(data, capsys, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    # Bound but not listening: the port is closed, and stays ours.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert main(["fit", "statespace", data, "--scheduler", address]) == 1
    assert f"no Dask scheduler answers at {address}" in capsys.readouterr().err


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:99999", "tpc://127.0.0.1:1"])
def test_a_malformed_address_is_refused_without_connecting(data, address, capsys, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("distributed"), "Client", None)
    assert main(["fit", "statespace", data, "--scheduler", address]) == 1
    assert f"no Dask scheduler answers at {address}" in capsys.readouterr().err


def test_without_dask_the_message_says_what_to_install(data, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["fit", "statespace", data, "--scheduler", "tcp://127.0.0.1:0"]) == 1
    assert "pip install 'dask[distributed]'" in capsys.readouterr().err
