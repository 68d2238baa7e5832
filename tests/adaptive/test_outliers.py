"""A tracker learns from real steps, pulses and ranges, and sets glitches aside."""

import pickle
import re
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import rnngen
from rnngen.cli import main
from rnngen.data import write_table
from rnngen.learning import saving

K = np.arange(1200)
RANDOM = np.random.default_rng(7)


def noise(size=0.01):
    return size * RANDOM.normal(size=len(K))


def stairs():
    return np.repeat(RANDOM.uniform(-1, 1, len(K) // 6), 6)


def lag(u, pole=0.75):
    return lfilter([0, 1 - pole], [1, -pole], u)


def pulses(length):
    return 1.0 * ((K >= 240) & np.less(K % 80, length))


def put(signal, places, value):
    signal = signal.copy()
    signal[places] = value
    return signal


def bursts(length, first=90):
    return (np.arange(first, 1100, 170)[:, None] + np.arange(length)).ravel()


IDLE = 2 + stairs()
CALM, WHITE, STEP = stairs(), noise(1), 1.0 * (K >= 240)
STAIRS = np.r_[np.repeat([0, 0.1, 0.05], 12), CALM[36:]]
LEVEL = lag(CALM) + noise()


def dosed(length):
    return np.where(pulses(length), 90, IDLE)


def plant(u, pole=0.75):
    return u, lag(u, pole) + noise()


@cache
def fitted():
    return rnngen.fit("linear", u=CALM, y=LEVEL, starts=1)


def tracker_for(u, y, start="ekf", **options):
    if start == "model":
        return rnngen.adapt(fitted(), **options)
    sizes = {"nu": 1 if u is None else u.size // len(u), "ny": y.size // len(y)}
    return rnngen.adapt(rnngen.compile("narx_teacher", sizes), start, series=u is None, **options)


def late_error(predicted, y):
    return np.sqrt(np.mean((predicted - y.reshape(predicted.shape))[700:] ** 2, axis=0))


# Each with the most targets and inputs that may be lost before its kind is known to be real.
REAL = {
    "on/off": (*plant(np.where(K < 240, IDLE, 90 * pulses(40))), 0),
    "one step": (*plant(STEP), 0),
    "one step, noisy": (*plant(STEP + noise(1e-3)), 0),
    "new range": (*plant(CALM * (1 + 30 * STEP)), 0),
    "a switch that is mostly off": (*plant(1.0 * (K % 9 < 2)), 0),
    "heavy tails": (*plant(WHITE**2), 0),
    **{f"pulses of {n}": (*plant(dosed(n)), 0) for n in (1, 2, 5)},
    "pulses, fast plant": (*plant(dosed(3), 0), 0),
    "pulses, slow plant": (*plant(dosed(1), 0.97), 1),
    "pulses, no lag": (dosed(2), 3 * dosed(2) + noise(), 0),
    "pulses, no noise": (dosed(3), 2 * lag(dosed(3), 0), 16),
    "pulses, dead time": (dosed(2), np.roll(lag(dosed(2), 0.4), 9) + noise(), 0),
    "lone pulses from rest": (*plant(pulses(1) + noise(1e-3), 0), 2),
    "pulses beside a busy input": (np.c_[CALM, pulses(3)], LEVEL + lag(3 * pulses(3)), 9),
    "two outputs": (np.c_[CALM, dosed(3)], np.c_[LEVEL, plant(dosed(3), 0.5)[1]], 0),
    "disturbance": (CALM, LEVEL + 25 * STEP, 0),
    "clean stairs, the first ones low": (STAIRS, 2 * lag(STAIRS, 0), 0),
    "series, step": (None, STEP + noise(), 0),
    "series, clean square": (None, pulses(40), 0),
    "series, exact on/off": (None, np.where(K < 240, noise(), pulses(40)), 120),
    "series, pulses": (None, pulses(5) + noise(), 5),
    "series, pulses that fade": (None, lag(pulses(1), 0.5) + noise(0.002), 0),
    "pulses long after an upset": (np.c_[CALM, pulses(3)], LEVEL + lag(3 * pulses(3)) + 2 * (K > 40), 9),
    "pulses to full scale": (dosed(1), np.where(np.roll(pulses(1), 1), 50, lag(IDLE, 0) + noise()), 6),
}


@pytest.mark.parametrize("method", ["ekf", "rtrl"])
@pytest.mark.parametrize("name", REAL)
def test_what_is_real_is_learnt_from(name, method):
    u, y, most_lost = REAL[name]
    tracker, credulous = tracker_for(u, y, method), tracker_for(u, y, method, wild=np.inf)
    assert (late_error(tracker.run(u, y), y) < 1.5 * late_error(credulous.run(u, y), y)).all()
    lost = tracker.wild.sum() + tracker.wild_inputs.sum()
    assert lost <= most_lost
    if not lost:
        assert_array_equal(tracker.learner.w, credulous.learner.w)


@pytest.mark.parametrize("name", ["on/off", "pulses of 1", "pulses of 5", "new range"])
def test_a_fitted_model_predicts_beyond_its_range_at_once(name):
    u, y, _ = REAL[name]
    tracker, credulous = tracker_for(u, y, "model"), tracker_for(u, y, "model", wild=np.inf)
    worst, best = (np.abs(t.run(u, y)[:, 0] - y)[200:].max() for t in (tracker, credulous))
    assert worst < 1.5 * best
    assert not tracker.wild.any() and not tracker.wild_inputs.any()
    with pytest.warns(rnngen.Warning, match="has not seen such values"):
        expected = fitted().predict(u)
    assert_allclose(tracker_for(u, y, "model").predict(u), expected, atol=1e-9)


@pytest.mark.parametrize("wild", [3, np.inf])
@pytest.mark.parametrize("method", ["ekf", "rtrl"])
@pytest.mark.parametrize("offset", [5, -20, 1e4])
def test_a_fitted_model_learns_a_lasting_offset(offset, method, wild):
    tracker, y = tracker_for(CALM, LEVEL, "model", method=method, wild=wild), LEVEL + offset * STEP
    assert late_error(tracker.run(CALM, y), y) < 0.03
    assert_allclose(tracker.model().predict(CALM[:20]), tracker.predict(CALM[:20]))


@pytest.mark.parametrize("method", ["ekf", "rtrl"])
def test_a_fitted_model_learns_a_new_range_however_it_is_cut(method, tmp_path):
    u, y = plant(CALM * (1 + 30 * STEP) + 10 * STEP)
    y += 100 * (K >= 400)
    whole, split = (tracker_for(u, y, "model", method=method) for _ in range(2))
    predicted, pieces = whole.run(u, y), []
    assert late_error(predicted, y) < 0.03 * y[700:].std()
    for rows in np.split(K, [241, 243, 260, 401, 402, 405, 900]):
        pieces.append(split.run(u[rows], y[rows]))
        split.save(tmp_path / "tracker")
        split = rnngen.Tracker.load(tmp_path / "tracker")
    assert_array_equal(np.concatenate(pieces), predicted)


def test_a_spike_inside_the_gate_is_no_offset():
    predicted = tracker_for(CALM, LEVEL, "model").run(CALM, LEVEL + 4 * (K % 137 == 100))
    assert late_error(predicted, LEVEL) < 0.02


def test_a_model_keeps_its_scaling_through_the_rare_pulses_that_it_knows():
    u, y = plant(pulses(2))
    model = rnngen.fit("linear", u=u, y=y, starts=1)
    tracker = rnngen.adapt(model)
    assert late_error(tracker.run(u, y), y) < 0.02
    assert_array_equal(tracker.model().input_scaling.scale, model.input_scaling.scale)


PLANTS = {"stairs": (CALM, LEVEL), "white": plant(WHITE), "from rest": plant(CALM * (K >= 300))}
# Where, and what, in the input and in the target.
GLITCHES = {
    "target": ([], 0, bursts(1), -999),
    "target, bursts": ([], 0, bursts(5), 1e6),
    "target, garbage": ([], 0, np.s_[400:406], [1e6, -999, 3e4, 1e6, -5e8, 777]),
    "target, stuck": ([], 0, np.s_[500:560], -999),
    "input": (bursts(1), 1e6, [], 0),
    "input, bursts": (np.r_[bursts(5), 100:105], -999, [], 0),
    "input, stuck": (np.s_[500:560], -999, [], 0),
    "rows": (bursts(3), -999, bursts(3), -999),
    "rows, two codes": (bursts(3), -999, bursts(3), 1e6),
    "close together": (bursts(1), 1e6, bursts(1) + np.arange(1, 7), -999),
    "twice at one lag": ([400, 500], 1e6, [403, 503], -999),
    "first sample": (0, 1e6, 0, -999),
    "first samples": (np.s_[1:6], -999, np.s_[20:25], 1e6),
}


@pytest.mark.parametrize("start", ["ekf", "rtrl", "model"])
@pytest.mark.parametrize("signals", PLANTS)
@pytest.mark.parametrize("name", GLITCHES)
def test_glitches_count_as_missing(name, signals, start):
    (u, y), (u_at, u_code, y_at, y_code) = PLANTS[signals], GLITCHES[name]
    tracker, told = tracker_for(u, y, start), tracker_for(u, y, start, wild=np.inf)
    predicted = tracker.run(put(u, u_at, u_code), put(y, y_at, y_code))
    best = told.run(put(u, u_at, np.nan), put(y, y_at, np.nan))
    assert_array_equal(tracker.learner.w, told.learner.w)
    assert_allclose(predicted[700:], best[700:])
    assert (tracker.wild, tracker.wild_inputs) == (K[y_at].size, K[u_at].size)


def test_codes_in_a_series_and_within_a_real_step_are_set_aside():
    tracker = tracker_for(None, LEVEL)
    tracker.run(y=put(LEVEL + 40 * STEP, np.r_[2, 243, bursts(4)], -1e6))
    assert tracker.wild == 26 and abs(tracker.model().output_scaling.offset - 20) < 1


def test_a_code_in_the_first_input_does_not_hide_its_pulses():
    u, y = np.c_[CALM, pulses(1) + noise(1e-3)], LEVEL + 2 * lag(pulses(1), 0)
    tracker = tracker_for(u, y)
    tracker.run(put(u, (0, 1), -999), put(y, np.s_[1:3], 999))
    assert (tracker.wild, tracker.wild_inputs[1]) == (2, 1)


def test_a_spike_just_before_a_response_is_no_part_of_it():
    u, y = plant(0.1 * STEP + 1.0 * (K >= 244))
    tracker = tracker_for(u, y)
    tracker.run(u, put(y, 242, 20))
    assert (tracker.wild, tracker.wild_inputs) == (1, 0)


def test_a_near_glitch_does_not_hide_a_further_step():
    tracker = tracker_for(CALM, LEVEL)
    y = LEVEL + 1000 * STEP
    assert late_error(tracker.run(CALM, put(y, 200, 20)), y) < 5


def test_outliers_that_the_range_grows_to_take_in_are_learnt_from():
    u, y = plant(put(CALM * np.maximum(1, (K - 200) / 10), 150, 20))
    tracker, credulous = tracker_for(u, y), tracker_for(u, y, wild=np.inf)
    for each in (tracker, credulous):
        each.run(u[:400], y[:400])
    assert_array_equal(tracker.learner.w, credulous.learner.w)


def test_a_disturbance_does_not_vouch_for_an_enormous_input():
    tracker = tracker_for(CALM, LEVEL)
    tracker.run(put(CALM, 600, 1e6), LEVEL + 25 * (K > 603))
    assert (tracker.wild, tracker.wild_inputs) == (0, 1)


def test_what_was_learnt_from_a_stand_in_does_not_vouch_for_a_code():
    u = np.random.default_rng(0).normal(size=8000)
    y, rows = lag(u), np.arange(200, 8000, 200)[:, None] + [0, 1, 2]
    tracker = tracker_for(u, y, "rtrl")
    tracker.run(put(u, rows, -999), put(y, rows, -999))
    assert tracker.wild == tracker.wild_inputs == rows.size


def test_glitches_that_never_stop_take_constant_memory():
    u, tracker = put(CALM, np.s_[50::13], -999), tracker_for(CALM, LEVEL)
    for _ in range(2):
        assert late_error(tracker.run(u, LEVEL), LEVEL) < 0.05
    assert tracker.undecided < 1024 and tracker.wild_inputs == 2 * 89


@pytest.mark.parametrize(
    ("name", "start"),
    [("pulses of 2", "model"), ("lone pulses from rest", "ekf"), ("series, pulses", "rtrl")],
)
def test_a_tracker_stops_and_goes_on_with_outliers_undecided(name, start, tmp_path):
    u, y, _ = REAL[name]
    y = put(y[:400], [1, 100], 1e6)
    whole, split = (tracker_for(u, y, start) for _ in range(2))
    outputs = []
    for rows in np.split(K[:400], [1, 3, 5, 31, 101, *range(240, 246), 321, 322, 323]):
        inputs = None if u is None else u[rows]
        early = split.predict(None if u is None else inputs[0])
        outputs.append(split.run(inputs, y[rows]))
        assert_allclose(early[0], outputs[-1][0], rtol=1e-9)
        split.save(tmp_path / "tracker")
        split = pickle.loads(pickle.dumps(rnngen.Tracker.load(tmp_path / "tracker")))
    assert_array_equal(np.concatenate(outputs), whole.run(None if u is None else u[:400], y))


def test_a_file_of_release_0_2_keeps_its_threshold(tmp_path):
    ranges = dict.fromkeys("uy", np.array([[-1.0], [1.0]]))
    for wild, count in ((3, 1), (np.inf, 0)):
        watch = np.array([[wild, 0, np.nan, 0, 0, *LEVEL[:32]]])
        saving.save(
            tracker_for(CALM, LEVEL).learner.snapshot(), tmp_path / "old", ranges | {"y_watch": watch}, {}
        )
        tracker = rnngen.Tracker.load(tmp_path / "old")
        tracker.run(CALM, put(LEVEL, 5, 99))
        assert tracker.wild == count


def test_the_command_scores_all_samples_and_shows_what_it_sets_aside(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    wild = np.isin(K, [30, 595, 599, 900, 1199])
    # The files part before the step has lasted.
    table = np.c_[put(CALM, 400, 1e6), put(LEVEL + 25 * (K >= 697), wild, -99)]
    for name, rows in (("a", np.s_[:31]), ("b", np.s_[31:700]), ("c", np.s_[700:])):
        write_table(f"{name}.csv", ["u", "y"], table[rows])
    assert main(["adapt", "narx_teacher", "a.csv", "b.csv", "c.csv", "-o", "p.npy", "--plot", "p.svg"]) == 0
    text, y = capsys.readouterr().out, table[1:, 1]
    error, tame = y - np.load("p.npy").ravel()[1:], ~wild[1:]
    gains = [10 * np.log10(y[rows].var() / error[rows].var()) for rows in (np.s_[:], tame)]
    assert_allclose([*map(float, re.findall(r"(\S+) dB \(", text))], gains, atol=0.01)
    assert "without the 5 wild samples" in text and "u: 1 wild sample" in text


def test_a_models_tracker_restarts_when_its_outputs_run_away(tmp_path):
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 400), 10)
    y = lfilter([0, 0.2], [1, -0.8], u)
    model = rnngen.fit("linear", u=u[:600], y=y[:600], sizes={"nx": 1}, starts=1)

    def pushed(**options):
        tracker = rnngen.adapt(model, "rtrl", **options)
        tracker.learner.w = model.network.pack(model.parameters | {"A": [[3.0]]})
        return tracker

    whole = pushed().run(u, y)[:, 0]
    assert np.abs(whole).max() < 30
    assert np.abs(whole - y)[-1000:].max() < 0.01
    pushed().save(tmp_path / "t.npz")
    tracker = rnngen.Tracker.load(tmp_path / "t.npz")
    pieces = [tracker.run(*pair) for pair in zip(*(np.split(x, range(1, 40)) for x in (u, y)), strict=True)]
    assert np.array_equal(np.concatenate(pieces)[:, 0], whole)
    assert tracker.learner.samples == len(u)
    with pytest.raises(rnngen.DivergenceError):
        pushed(rate=1e-9).run(u, y)
