"""The Python interface: the arrays it takes, the state it carries, threads and fork."""

import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rnngen
from rnngen.errors import DataError, OptionError
from rnngen.oracle import Problem
from rnngen.runtime import shards
from tests.support.small_network import NET, U, V, W, Y, data


def results(objective, w=W):
    value, gradient = objective.value_and_grad(w)
    return np.concatenate([[value], gradient, objective.hvp(w, V)])


def test_the_result_has_the_form_of_the_input():
    u, _ = data(5, 7)
    expected = Problem(NET.spec, u).simulate(W).outputs.reshape(5, 7, 3)
    assert_allclose(NET.simulate(W, u), expected, atol=1e-13, strict=True)
    assert_allclose(NET.simulate(W, u[0]), expected[0], atol=1e-13, strict=True)
    ragged = NET.simulate(W, [u[0], u[1, :1], u[2, :0]])
    assert isinstance(ragged, list) and [y.shape for y in ragged] == [(7, 3), (1, 3), (0, 3)]
    assert_allclose(ragged[1], expected[1, :1], atol=1e-13)


@pytest.mark.parametrize("shape", [(0,), (0, 4), (5, 0)])
def test_empty_input_gives_empty_output(shape):
    u, y = data(*shape)
    assert NET.simulate(W, u).shape == y.shape
    with pytest.raises(DataError, match="no samples"):
        NET.objective(u, y)


def with_entry(array, value):
    array = array.copy()
    array[4, 1] = value
    return array


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: NET.simulate(W, U.T), DataError, "transposed"),
        (lambda: NET.simulate(W[1:], U), DataError, f"{NET.n_weights} numbers"),
        (lambda: NET.simulate(W, U * 1j), DataError, "real numbers"),
        (lambda: NET.simulate(W, "u.csv"), DataError, "real numbers"),
        (lambda: NET.simulate(W, [[1, 2], [3]]), DataError, "real numbers"),
        (lambda: NET.simulate(W, U, state=[0.0]), DataError, "state must have shape"),
        (lambda: NET.objective(U, Y[1:]), DataError, "19 steps"),
        (lambda: NET.objective(U), DataError, "y must be"),
        (lambda: NET.objective(with_entry(U, np.nan), Y), DataError, "step 4, column 1"),
        (lambda: NET.objective(U, with_entry(Y, np.inf)), DataError, "step 4, column 1"),
        (lambda: NET.objective(U, Y, sample_weight=-np.ones(20)), DataError, "not negative"),
        (lambda: NET.objective(U, Y).hvp(W, V[1:]), DataError, "v must be"),
        (lambda: NET.objective(U, Y, threads=0), OptionError, "threads"),
        (lambda: NET.objective(U, Y, memory=-1), OptionError, "memory"),
        (lambda: NET.init(-1), OptionError, "seed"),
        (lambda: NET.pack({"A": 0}), DataError, "A must have shape"),
        (lambda: NET.pack({**NET.unpack(W), "D": 0}), DataError, "no parameter 'D'"),
        (lambda: NET.pack({}), DataError, "A is missing"),
        (lambda: rnngen.compile("grnn", dtype="int32"), OptionError, "dtype"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_nan_spreads_forwards_and_spoils_nothing_else():
    y = NET.simulate(W, [with_entry(U, np.nan), U])
    assert np.isnan(y[0][4:]).all()
    assert_array_equal(y[0][:4], y[1][:4])
    objective = NET.objective(U, Y)
    assert np.isnan(objective.value_and_grad(W * np.nan)[0])
    assert_array_equal(results(objective), results(NET.objective(U, Y)))


def test_arguments_are_neither_changed_nor_kept():
    originals = W, U, Y, np.full(NET.n_state, 0.1)
    w, u, y, state = copies = [array.copy() for array in originals]
    NET.simulate(w, u, state, return_state=True)
    objective = NET.objective(u, y, state=state)
    before = results(objective, w)
    for copy, original in zip(copies, originals, strict=True):
        assert_array_equal(copy, original)
        copy[:] = 0
    objective.value(V)
    assert_array_equal(results(objective), before)


def test_results_outlive_later_calls():
    objective = NET.objective(U, Y)
    _, gradient = objective.value_and_grad(W)
    kept = gradient.copy()
    objective.value_and_grad(V)
    assert_array_equal(gradient, kept)


@pytest.mark.parametrize("batch", [(), (5,)])
@pytest.mark.parametrize("cut", [0, 1, 130])
def test_the_state_carries_a_simulation_on(batch, cut):
    u, _ = data(*batch, 200)
    first, state = NET.simulate(W, u[..., :cut, :], return_state=True)
    assert state.shape == (*batch, NET.n_state)
    rest = NET.simulate(W, u[..., cut:, :], state)
    assert_allclose(np.concatenate([first, rest], axis=-2), NET.simulate(W, u), atol=1e-13)


def test_the_state_is_the_last_values_oldest_first():
    net = rnngen.compile("ofrnn", sizes={"ny": 2, "lags": 3})
    y, state = net.simulate(net.init(), U[:, 0], return_state=True)
    assert_array_equal(state, y[-3:].ravel())


def test_pack_and_unpack_go_by_name_and_row():
    parameters = NET.unpack(np.arange(NET.n_weights))
    assert {name: p.shape for name, p in parameters.items()} == {"A": (4, 8), "B": (4, 3), "C": (3, 5)}
    assert parameters["B"][1].tolist() == [35, 36, 37]
    assert_array_equal(NET.pack(dict(reversed(parameters.items()))), np.arange(NET.n_weights))
    assert_array_equal(NET.init(0), W)
    assert (W != V).all()


def test_the_tape_is_not_reused_after_w_changes_in_place():
    objective, w = NET.objective(U, Y), W.copy()
    for earlier in (objective.value, objective.value_and_grad, lambda w: objective.hvp(w, V)):
        for later in (lambda o: o.hvp(w, V), lambda o: o.value_and_grad(w)[1]):
            earlier(w)
            w[3] += 0.1
            assert_array_equal(later(objective), later(NET.objective(U, Y)))


def large_results(threads):
    u, y = data(40, 3000)
    outputs = NET.simulate(W, u, threads=threads)
    return np.concatenate([outputs.ravel(), results(NET.objective(u, y, threads=threads))])


def test_the_bits_do_not_depend_on_the_thread_count():
    alone = large_results(1)
    for threads in (2, 7):
        assert_array_equal(large_results(threads), alone)


def test_threads_share_a_network_and_an_objective():
    u, y = data(3000)
    objective = NET.objective(u, y)

    def work(seed):
        w = NET.init(seed)
        return np.concatenate([NET.simulate(w, u).ravel(), results(objective, w)])

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(work, range(36)))
    assert_array_equal(together, [work(seed) for seed in range(36)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork():
    expected = large_results(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_results, [2]).get(timeout=100), expected)


def test_a_network_pickles():
    assert_array_equal(pickle.loads(pickle.dumps(NET)).simulate(W, U), NET.simulate(W, U))


def test_an_objective_and_a_learner_go_to_a_spawned_process():
    objective, learner = NET.objective(U, Y), rnngen.online(NET, W)
    expected = results(objective)
    learner.run(U, Y)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(results, [objective]), expected)
        assert_array_equal(pool.apply(learner.run, [U, Y]), learner.run(U, Y))


def test_threads_share_a_learner():
    shared, alone = rnngen.online(NET, W, rate=0.01), rnngen.online(NET, W, rate=0.01)
    u, y = data(2000)
    after = {alone.w.tobytes()}
    for _ in range(12):
        alone.run(u, y)
        after.add(alone.w.tobytes())

    def work(_):
        shared.run(u, y)
        return shared.w.tobytes(), pickle.loads(pickle.dumps(shared)).w.tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert {w for pair in pool.map(work, range(12)) for w in pair} <= after
    assert shared.samples == alone.samples and (shared.w == alone.w).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_the_calls_of_other_threads():
    u, y = data(20_000)
    objective, learner = NET.objective(u, y), rnngen.online(NET, W, rate=0.01)
    expected, stop = results(objective), threading.Event()

    def child():
        assert learner.samples % len(u) == 0
        learner.run(U, Y)
        assert_array_equal(results(objective), expected)

    def repeat(call):
        while not stop.wait(1e-4):
            call()

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(repeat, f) for f in (lambda: results(objective, V), lambda: learner.run(u, y))]
        try:
            for _ in range(5):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(20)
                process.kill()
                assert process.exitcode == 0
        finally:
            stop.set()
    assert [job.result() for job in busy] == [None, None]


def test_the_work_is_done_when_no_thread_can_be_started(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    expected = large_results(1)
    monkeypatch.setattr(shards, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_array_equal(large_results(2), expected)
