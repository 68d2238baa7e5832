"""`fit` on dead time, feedback, drift and scant records. Most plants have one state, to save compilations."""

import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen import spec as specs
from rnngen.model.delays import undelayed
from tests.support.exported import Exported
from tests.support.plants import lag, levels, noise, regulated, rms, steady_gain

pytestmark = pytest.mark.filterwarnings("error")

GREY_BOX = """
physical = true
sample_time = 1
inputs = { u = 1 }
outputs = { y = 1 }
[parameters]
tau = { shape = [], init = 5, min = 0.5 }
gain = { shape = [], init = 1 }
[equations]
"der(y)" = "(gain * u - y) / tau"
"""
DELAY = 35


def piped(seed, delay=DELAY, gain=3):
    u = 5 + levels(seed, 1200)
    return u, gain * lag(u, 7, delay) + noise(seed, len(u), 0.02)


@pytest.fixture(scope="module")
def late():
    return rnngen.fit("linear", *piped(0))


def test_a_dead_time_is_found_and_the_error_is_the_noise(late):
    u, y = piped(1)
    assert (late.delays, late.spec.sizes["nx"]) == ((DELAY,), 1)
    assert rms(late.predict(u, y[:20])[:, 0] - y) < 0.021
    assert late.training.criterion == "free run"
    assert "1 state and no feedthrough, and starts at rest" in late.training.findings[0]


def test_a_dead_time_is_saved_loaded_and_exported(late, tmp_path):
    late.save(tmp_path / "pipe.rnn")
    loaded, (u, y) = rnngen.load(tmp_path / "pipe.rnn"), piped(0)
    assert loaded.delays == (DELAY,)
    assert np.array_equal(loaded.predict(u), late.predict(u))
    played = Exported(loaded, tmp_path).outputs(u[:, None])
    assert played == pytest.approx(late.predict(u), rel=1e-6)
    assert rms(played[:, 0] - y) < 0.021


def test_a_long_dead_time_is_found_though_the_record_starts_in_motion():
    u, y = (signal[300:] for signal in piped(2, 140))
    model = rnngen.fit("linear", u, y)
    assert model.delays == (140,)
    # Inputs from before the record reach its first 140 samples, and the lag takes 40 to forget them.
    assert rms((model.predict(u)[:, 0] - y)[180:]) < 0.021


def test_training_continues_with_a_models_dead_times(late):
    before = late.w.copy()
    model, (u, y) = rnngen.fit(late, *piped(3, gain=3.3)), piped(4, gain=3.3)
    assert model.delays == (DELAY,)
    assert rms(model.predict(u, y[:20])[:, 0] - y) < 0.021
    assert np.array_equal(late.w, before)


@pytest.mark.parametrize("own", [0, DELAY])
def test_a_specs_own_delays_are_kept_and_zeros_turn_the_search_off(late, own):
    model = rnngen.fit(specs.parse(f"delays = [{own}]\n{undelayed(late).spec.source}"), *piped(0))
    assert model.delays == (own,)
    assert (model.training.rmse < 0.021) == (own == DELAY)


def test_a_grey_box_gets_a_dead_time_and_its_true_parameters():
    model = rnngen.fit(specs.parse(GREY_BOX), *piped(0), starts=1)
    assert model.delays == (DELAY,)
    assert model.parameters == pytest.approx({"tau": 7, "gain": 3}, rel=0.005)


def test_a_grey_box_under_a_drift_gets_its_true_parameters():
    u, y = piped(0)
    model = rnngen.fit(specs.parse(GREY_BOX), u, y + np.cumsum(noise(5, len(u), 0.03)), starts=1)
    assert model.training.criterion == "innovations"
    assert model.parameters == pytest.approx({"tau": 7, "gain": 3}, rel=0.03)


def test_a_grey_box_under_feedback_gets_its_true_parameters():
    model = rnngen.fit(specs.parse(GREY_BOX), *regulated(0, 2500, 1), starts=1)
    assert (model.training.criterion, model.delays) == ("innovations", (0,))
    for name, true in (("tau", 8), ("gain", 1.5)):
        assert abs(model.parameters[name] - true) < 3 * model.standard_errors[name] < 0.25 * true


def test_under_feedback_the_plant_is_found_and_not_the_controllers_inverse():
    model = rnngen.fit("linear", *regulated(0, 2500, 3))
    assert steady_gain(model, -0.2, 0.2) == pytest.approx(1.5, rel=0.03)
    assert model.training.criterion == "innovations"
    assert any("as under a controller" in finding for finding in model.training.findings)


@pytest.mark.parametrize(("bend", "size"), [(np.positive, 0), (np.tanh, 0.01)], ids=["exact", "curved"])
def test_a_direct_term_is_not_taken_for_feedback(bend, size):
    u = noise(0, 1000, 1)
    y = bend(lfilter([0.6], [1, -0.5], u)) + noise(1, len(u), size)
    model = rnngen.fit("linear", u, y)
    assert not any("controller" in finding for finding in model.training.findings)
    assert model.training.rmse < 0.25 * y.std()


def test_a_set_point_that_hardly_moves_leaves_the_gain_undecided_but_of_the_right_sign():
    with pytest.warns(rnngen.Warning, match="cannot decide the gain from .*: move the set point more"):
        model = rnngen.fit("linear", *regulated(0, 2500, 0.1))
    # Such records give the gain with a standard error of 0.25.
    assert steady_gain(model, -0.1, 0.1) == pytest.approx(1.5, abs=3 * 0.25)


def test_a_drift_goes_into_the_noise_model_and_not_the_plant():
    u, y = piped(0, 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the data cannot decide the gain")  # It might be a very slow mode.
        model = rnngen.fit("linear", u, y + np.cumsum(noise(5, len(u), 0.03)))
    assert steady_gain(model, 4.5, 5.5) == pytest.approx(3, rel=0.02)
    assert (model.training.criterion, model.spec.sizes["nx"]) == ("innovations", 1)
    assert model.disturbance.pole > 0.98
    # The innovation of a random walk of steps q under white noise r is (q + sqrt(q**2 + 4 r**2)) / 2.
    assert model.disturbance.innovation * model.output_scaling.scale == pytest.approx([0.04], rel=0.07)


@pytest.mark.parametrize("before", [1, 6, 40])
def test_one_step_soon_after_the_start_gives_the_gain(before):
    u = np.r_[np.full(before, 10.0), np.full(700, 70.0)]
    y = 0.25 * np.round(4 * (18 + 0.4 * lag(lag(u, 110), 25) + noise(before, len(u), 0.1)))
    with pytest.warns(rnngen.Warning, match="steps only once"):
        model = rnngen.fit("linear", u, y)
    assert steady_gain(model, 10, 70) == pytest.approx(0.4, rel=0.02)
    assert model.predict(np.full(3000, 10.0))[-1] == pytest.approx([22], abs=0.3)


def test_an_oversampled_plant_is_fitted_down_to_the_noise():
    def record(seed):
        u = levels(seed, 20_000, 1200)
        u[:100] = 0
        poles = np.exp(np.array([-1 + 2j, -1 - 2j]) / 350)
        return u, lfilter([0, np.poly(poles).sum()], np.poly(poles), lag(u, 700))

    (u, y), (new_u, new_y) = record(0), record(1)
    model = rnngen.fit("linear", u, y + noise(0, len(y), 0.005))
    assert rms(model.predict(new_u)[:, 0] - new_y) < 0.001


def test_y_init_does_not_spoil_a_model_that_misses_a_short_transient():
    def discharge(seed):
        current = levels(seed, 2000) - 1
        current[:40] = -1
        voltage = 4 + 2e-4 * np.cumsum(current) + 0.05 * lag(current, 30) + noise(seed, 2000, 0.003)
        return current, voltage

    model, (u, y) = rnngen.fit("linear", *discharge(0)), discharge(1)
    spoilt = y[:50] + 0.15 * np.exp(-np.arange(50) / 3)
    alone, aided = (rms((model.predict(u, y_init)[:, 0] - y)[50:]) for y_init in (None, spoilt))
    assert aided < 1.2 * alone < 0.005


def test_curvature_is_not_taken_for_an_undecided_gain():
    u = noise(0, 600, 1)
    y = lag(np.tanh(2 * u), 3) + noise(1, 600, 0.005)
    model = rnngen.fit("statespace", u, y, sizes={"nx": 2, "nh": 2}, starts=2)
    assert model.training.rmse < 0.02 * y.std()


def test_an_output_that_the_input_does_not_drive_gets_a_warning():
    with pytest.warns(rnngen.Warning, match="predicts y no better than the mean") as caught:
        model = rnngen.fit("linear", levels(0, 600), noise(0, 600, 1))
    assert tuple(str(each.message) for each in caught) == model.training.warnings


def test_a_search_that_runs_out_of_time_says_so():
    with pytest.warns(rnngen.Warning, match="stopped for want of time"):
        model = rnngen.fit("linear", *piped(0, 0), time_limit=1e-9)
    assert model.training.reason == "time_limit"
    assert model.training.rmse < 0.1
