"""Starts that run in other processes give the model that they give here, even if a worker dies."""

import os
import signal
import socket
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import rnngen
from rnngen.cli import cluster, main
from rnngen.data import write_table

OPTIONS = {"sizes": {"nx": 2, "nh": 2}, "starts": 6, "seed": 3, "max_iter": 60}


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
    assert [bool(future.result()) for future in futures] == [True] * 6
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
    assert len(killer.finished) == 6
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
