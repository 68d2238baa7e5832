"""`fit` on simulated plants. Few sizes are used, since each costs a compilation."""

import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen.errors import DataError, OptionError
from rnngen.fitting import runner, trainer
from rnngen.model import StatePrior
from rnngen.optim import METHODS

QUICK = {"starts": 2, "threads": 1}


def steps(seed, count):
    random = np.random.default_rng(seed)
    return np.repeat(random.uniform(-1, 1, count), random.integers(3, 15, count))[:count]


def plant(seed, count=400, curve=0.6, noise=0.01):
    """A curved valve before a lag, in awkward units."""
    u = steps(seed, count)
    y = lfilter([0, 0.2], [1, -0.8], u + curve * u**2) + np.random.default_rng(seed).normal(0, noise, count)
    return 50 + 10 * u[:, None], 3e4 + 2e3 * y[:, None]


def error(model, u, y, known=20):
    """As a share of the output's spread."""
    return np.sqrt(np.mean((model.predict(u, y[:known]) - y)[known:] ** 2)) / y.std()


@pytest.fixture(scope="module")
def model():
    return rnngen.fit("statespace", *plant(0))


def test_it_learns_what_a_linear_model_cannot(model):
    u, y = plant(1, 2000)
    linear = rnngen.fit("linear", *plant(0), **QUICK)
    assert error(model, u, y) < 0.05 < 0.2 < error(linear, u, y)
    with pytest.warns(rnngen.Warning, match="has not seen such values"):
        assert np.abs(model.predict(3 * (u - 50) + 50) - 3e4).max() < 5e4


def test_what_y_init_cannot_show_is_taken_from_the_training_start_only_if_that_fits():
    net = rnngen.compile("linear")
    zeros = net.unpack(np.zeros(net.n_weights))
    w = net.pack(zeros | {"A": np.eye(3), "C": [[1, 0, 0]]})
    prior = StatePrior(np.vstack([np.eye(3), -np.eye(3)]), np.array([0.01]), np.zeros(1))
    known = rnngen.Model(net, w, state=[1, 1, 1], prior=prior)
    assert known.initial_state(np.zeros(9), np.full(9, 1.005)) == pytest.approx([1.005, 1, 1], abs=1e-4)
    assert known.initial_state(np.zeros(9), np.full(9, 0.5)) == pytest.approx([0.5, 0, 0], abs=1e-4)


def test_the_training_record_is_true(model):
    u, y = plant(0)
    training = model.training
    assert training.rmse == pytest.approx(np.sqrt(np.mean((model.predict(u) - y) ** 2)))
    assert training.history[-1] == pytest.approx(training.rmse[0] / y.std(), rel=1e-3)
    assert training.rmse < training.validation_rmse < 0.1 * y.std()
    assert (training.method, training.starts) == ("lm", 24)


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_not_taken_for_nonlinearity(seed):
    data, test = plant(2, 200, curve=0, noise=0.1), plant(3, 3000, curve=0, noise=0.1)
    with pytest.warns(rnngen.Warning, match="no reliable gain"):
        models = [rnngen.fit(name, *data, seed=seed, starts=4) for name in ("statespace", "linear")]
    errors = [error(each, *test) for each in models]
    assert errors[0] < 1.1 * errors[1] < 0.35


def test_falling_back_gives_the_linear_fit():
    u, y = plant(2, 200, curve=0, noise=0.1)
    with pytest.warns(rnngen.Warning, match="no reliable gain"):
        fallen, linear = (rnngen.fit(name, u, y, starts=4) for name in ("statespace", "linear"))
    assert "W, F, G gave no reliable gain" in fallen.training.warnings[0]
    assert fallen.predict(u) == pytest.approx(linear.predict(u), rel=1e-5)


def test_an_integrator_is_followed_far_outside_its_training_range():
    def record(seed, count):
        u = steps(seed, count)
        return u, np.cumsum(u)[:, None] + np.random.default_rng(seed).normal(0, 0.05, (count, 1))

    u, y = record(1, 3000)
    with pytest.warns(rnngen.Warning, match="no reliable gain"):
        fitted = rnngen.fit("statespace", *record(0, 400), starts=4)
    assert error(fitted, u, y + 100) < 0.1


def test_a_seed_gives_the_same_model_on_any_threads_or_processes():
    u, y = plant(0, 150)
    alone = rnngen.fit("statespace", u, y, **QUICK)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for options in ({"threads": 2}, {"executor": pool}):
            assert np.array_equal(rnngen.fit("statespace", u, y, starts=2, **options).w, alone.w)
    assert not np.array_equal(rnngen.fit("statespace", u, y, seed=1, **QUICK).w, alone.w)


def test_starts_that_an_executor_loses_run_here():
    class Broken:
        def submit(self, *_):
            future = Future()
            future.set_exception(BrokenExecutor())
            return future

    with pytest.warns(rnngen.Warning, match="BrokenExecutor"):
        models = [rnngen.fit("statespace", *plant(0), executor=each, **QUICK) for each in (None, Broken())]
    assert np.array_equal(models[0].w, models[1].w)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains(method):
    u, y = plant(0, 300)
    fitted = rnngen.fit("grnn", u, y, method=method, starts=1, max_iter=30 if method == "adam" else 300)
    assert fitted.training.method == method
    assert fitted.training.iterations <= 300
    assert error(fitted, *plant(1)) < (0.5 if method == "gd" else 0.2)


def test_ragged_records_each_get_their_own_state_and_gaps_and_weights_count():
    records = [(u[60:], y[60:]) for u, y in (plant(seed, 160 + 30 * seed, 0, 0) for seed in range(3))]
    u, y = ([record[i].copy() for record in records] for i in range(2))
    weight = [np.ones(len(each)) for each in y]
    y[0][5::3] = np.nan
    y[1][40:50], weight[1][40:50] = 1e9, 0
    before = [each.copy() for each in y]
    fitted = rnngen.fit("linear", u, y, sample_weight=weight, **QUICK)
    assert fitted.training.rmse < 1e-3
    assert error(fitted, *plant(5, curve=0, noise=0)) < 1e-5
    assert all(np.array_equal(a, b, equal_nan=True) for a, b in zip(y, before, strict=True))


def test_frames_name_the_columns_of_several_inputs_and_outputs():
    a, b = steps(0, 300), steps(1, 300)
    frame = pd.DataFrame(
        {"a": a, "b": b, "p": lfilter([0, 1], [1, -0.7], a - b), "q": 1e6 * lfilter([1], [1, -0.3], b)}
    )
    fitted = rnngen.fit("linear", data=frame, inputs=["a", "b"], outputs="p,q", **QUICK)
    assert (fitted.input_names, fitted.output_names) == (("a", "b"), ("p", "q"))
    misfit = fitted.predict(frame[["q", "b", "a"]]) - frame[["p", "q"]].to_numpy()
    assert (np.abs(misfit).max(axis=0) < [1e-4, 1e2]).all()


def test_a_search_finds_the_size_that_the_plant_needs():
    u = steps(0, 300)
    y = lfilter([0, 0.2], [1, -1.6, 0.85], u)
    fitted = rnngen.fit("linear", u, y, sizes={"nx": [1, 3]}, **QUICK)
    assert fitted.spec.sizes["nx"] == 3
    assert [sizes for sizes, _ in fitted.training.search] == [{"nx": 1}, {"nx": 3}]


def test_a_builtin_gets_the_states_that_the_plant_needs_unless_they_are_given():
    u = np.random.default_rng(0).normal(size=(600, 1))
    y = sum(lfilter([0, 0.2], poles, u, axis=0) for poles in ([1, -1.7, 0.9], [1, -0.6, 0.9], [1, 0.9, 0.85]))
    grown, given = (rnngen.fit("linear", u, y, sizes=sizes, **QUICK) for sizes in (None, {"nx": 3}))
    assert (grown.spec.sizes["nx"], grown.training.search) == (6, ())
    assert "has 6 states" in grown.training.findings[0]
    assert error(grown, u, y) < 1e-3 < 0.3 < error(given, u, y)
    assert (given.spec.sizes["nx"], given.training.search) == (3, ())


def test_no_states_are_added_for_noise_or_curvature(model):
    with pytest.warns(rnngen.Warning, match="cannot decide the gain"):
        assert rnngen.fit("linear", *plant(0, noise=0.2)).spec.sizes["nx"] == 1
    assert "has 1 state " in model.training.findings[0]
    # Curvature may hide modes, so a nonlinear model has up to three to spare.
    assert model.spec.sizes["nx"] <= 1 + 3


def test_with_no_time_at_all_the_model_is_still_near_the_linear_one():
    u = np.random.default_rng(0).normal(size=(30_000, 1))
    y = np.tanh(lfilter([0, 0.1], [1, -1.6, 0.9], u, axis=0))
    with pytest.warns(rnngen.Warning, match="ended before|want of time"):
        hurried = rnngen.fit("statespace", u, y, time_limit=1e-9)
    linear = rnngen.fit("linear", u, y, **QUICK)
    assert hurried.training.rmse < 1.1 * linear.training.rmse
    assert "ended before it reached W, F, G" in hurried.training.warnings[0]


def test_a_long_record_is_searched_in_part_and_trained_on_whole():
    fitted = rnngen.fit("linear", *plant(0, 60_000, curve=0, noise=0.05), **QUICK)
    assert error(fitted, *plant(1, curve=0, noise=0)) < 0.003


@pytest.mark.filterwarnings("ignore:the model predicts y no better")  # after four iterations
def test_training_continues_from_a_saved_model(tmp_path):
    u, y = plant(0)
    rnngen.fit("grnn", u, y, max_iter=4, **QUICK).save(tmp_path / "a.rnn")
    first = rnngen.load(tmp_path / "a.rnn")
    assert np.array_equal(rnngen.fit(first, u, y, max_iter=0).w, first.w)
    second = rnngen.fit(first, u + 0, y)
    assert second.training.rmse < 0.5 * first.training.rmse
    assert np.array_equal(second.output_scaling.scale, first.output_scaling.scale)


def test_penalties_shrink_and_thin_the_weights():
    plain, small, sparse = (
        rnngen.fit("grnn", *plant(0), starts=1, **options).w
        for options in ({"l2": 1e-3}, {"l2": 10}, {"l2": 0, "l1": 2})
    )
    assert np.linalg.norm(small) < 0.7 * np.linalg.norm(plain)
    assert np.mean(np.abs(sparse) < 1e-3) > 0.5 > np.mean(np.abs(plain) < 1e-3)


@pytest.mark.filterwarnings("ignore:.*(ended before|want of time|no reliable gain)")
@pytest.mark.filterwarnings("ignore:models that fit the data about as well")
def test_a_time_limit_cuts_the_search_short_and_still_gives_a_model():
    fitted = rnngen.fit("statespace", *plant(0), starts=5000, time_limit=0.3)
    assert fitted.training.starts < 100
    assert np.isfinite(rnngen.fit("statespace", *plant(0), time_limit=1e-9).predict(plant(1)[0])).all()


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch):
    heard, once = [], threading.Lock()

    def report(self, error):
        heard.append(error)
        if len(heard) > 150 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(runner.TaskRunner, "_report", report)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        fitted = rnngen.fit("statespace", *plant(0), starts=500, threads=1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert fitted.training.reason == "interrupted"
    assert fitted.training.starts < 100
    assert error(fitted, *plant(1)) < 0.2


def test_ctrl_c_between_tasks_loses_nothing_but_a_second_one_raises(monkeypatch):
    def interrupted(*arguments):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return refit(*arguments)

    refit = trainer.refit
    monkeypatch.setattr(trainer, "refit", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        presses = 1
        fitted = rnngen.fit("statespace", *plant(0), **QUICK)
        presses = 2
        with pytest.raises(KeyboardInterrupt):
            rnngen.fit("statespace", *plant(0), **QUICK)
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert fitted.training.reason == "interrupted"
    assert error(fitted, *plant(1)) < 0.05


def test_one_model_serves_threads_and_forked_children(model):
    records = [(u, y[:20]) for u, y in map(plant, range(8))]
    expected = [model.predict(*record) for record in records]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda record: model.predict(*record), records)), expected)

    def child():
        assert np.array_equal(model.predict(*records[0]), expected[0])
        rnngen.fit(model, *plant(1), max_iter=2)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
        process.start()
    process.join(60)
    assert process.exitcode == 0


def test_progress_shows_only_when_asked_or_on_a_terminal(capsys):
    rnngen.fit("linear", *plant(0), **QUICK)
    assert capsys.readouterr().err == ""
    rnngen.fit("linear", *plant(0), progress=True, **QUICK)
    assert "error" in capsys.readouterr().err


def test_a_series_is_forecast_one_step_ahead_and_freely(tmp_path):
    series = 10 + np.sin(0.3 * np.arange(400))[:, None]
    rnngen.fit("linear", y=series[:300], **QUICK).save(tmp_path / "a.rnn")
    fitted = rnngen.load(tmp_path / "a.rnn")
    assert fitted.forecast(series[:350], 50) == pytest.approx(series[350:], abs=1e-3)
    assert fitted.one_step(series)[300:] == pytest.approx(series[300:], abs=1e-3)
    batch = series.reshape(2, 200, 1)
    assert np.array_equal(fitted.one_step(batch)[1], fitted.one_step(batch[1]))
    assert rnngen.fit("linear", y=batch, **QUICK).predict(y_init=batch).shape == batch.shape
    changed = series.copy()
    changed[10:] += 1
    assert np.array_equal(fitted.one_step(changed)[:11], fitted.one_step(series)[:11])


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"method": "newton"}, OptionError, "newton-cg"),
        ({"time_limit": -1}, OptionError, "time_limit"),
        ({"validation": 1}, OptionError, "validation"),
        ({"sizes": {"nx": []}}, OptionError, "combinations"),
        ({"sizes": {"nu": 2}}, DataError, "takes 2 input"),
        ({"data": "a.csv"}, OptionError, "not both"),
        ({"y": None}, OptionError, "outputs"),
        ({"y": np.zeros(7)}, DataError, "7 steps"),
        ({"y": np.full(400, np.nan)}, DataError, "no sample"),
        ({"u": np.full(400, np.nan)}, DataError, "step 0"),
        ({"u": np.zeros((1, 400)), "y": np.zeros((1, 400))}, DataError, "transpose"),
        ({"u": np.zeros((1, 400))}, DataError, "u has shape .* transpose"),
        ({"u": [np.zeros(5), np.zeros(0)], "y": [np.zeros(5), np.zeros(0)]}, DataError, "record 1 of y"),
        ({"sample_weight": np.full(400, 1e200)}, DataError, "largest sample_weight"),
        ({"y": pd.DataFrame({"level": np.full(400, np.nan)})}, DataError, "output level has no sample"),
        ({"starts": 10**9}, OptionError, "at most 10,000"),
        ({"l2": 10**400}, OptionError, "l2"),
        ({"progress": "no"}, OptionError, "progress"),
        ({"dtype": ""}, OptionError, "dtype"),
        ({"sample_weight": -np.ones(400)}, DataError, "negative"),
    ],
)
def test_mistakes_are_named(options, kind, words):
    with pytest.raises(kind, match=words):
        rnngen.fit("linear", **(dict(zip("uy", plant(0), strict=True)) | options))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_and_a_glitch_with_no_weight_do_not_matter(unit):
    u, y = plant(0, curve=0)
    glitched, weight = y * unit, np.ones(400)
    glitched[70], weight[70] = 1e300, 0
    fitted = rnngen.fit("linear", u * unit, glitched, sample_weight=weight, **QUICK)
    assert np.std(fitted.predict(u * unit, y[:20] * unit) / unit - y) < 0.03 * y.std()


@pytest.mark.filterwarnings("error")
def test_a_model_refuses_values_that_would_overflow(model):
    u, y = plant(0)
    with pytest.raises(DataError, match=r"u is .* at step 0, column 0: .* too large"):
        model.predict(u * 1e200)
    with pytest.raises(DataError, match=r"y_init is .* too large"):
        model.predict(u, y[:5] * 1e200)


def test_a_constant_input_is_named():
    frame = pd.DataFrame({"a": steps(0, 100), "b": 3.0, "p": steps(0, 100), "q": -steps(0, 100)})
    with pytest.warns(rnngen.Warning, match="constant"):
        (warning,) = rnngen.fit("linear", frame[["a", "b"]], frame[["p", "q"]], **QUICK).training.warnings
    assert "constant in b," in warning


@pytest.mark.parametrize("count", [1, 2, 5, 30])
def test_tiny_and_constant_records_give_finite_models(count):
    u, y = plant(0, count)
    with pytest.warns(rnngen.Warning, match="has not seen|is constant|no reliable gain"):
        assert np.isfinite(rnngen.fit("statespace", u, y, **QUICK).predict(plant(1)[0], y)).all()
    with pytest.warns(rnngen.Warning, match="is constant|no reliable gain"):
        constant = rnngen.fit("statespace", 0 * u, 0 * y + 7, **QUICK)
    assert constant.predict(0 * u) == pytest.approx(7, abs=1e-3)
