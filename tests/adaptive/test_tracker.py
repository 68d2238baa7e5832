"""`rnngen.adapt`: a drifting plant in physical units, with faults in its measurements."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import rnngen
from rnngen.cli import main
from rnngen.data import write_table
from rnngen.errors import DataError, FileError, OptionError
from rnngen.learning import saving

NET = rnngen.compile("narx_teacher")
STEPS, NOISE = 6000, 0.3


def drifting_plant():
    random = np.random.default_rng(0)
    u, y = np.repeat(random.normal(size=STEPS // 5), 5), np.zeros(STEPS)
    for k in range(1, STEPS):
        pole, gain = 0.6 + 0.3 * k / STEPS, 1 + 0.5 * k / STEPS
        y[k] = pole * y[k - 1] + (1 - pole) * gain * u[k - 1]
    return 1500 + 200 * u, 101325 + 30 * y + NOISE * random.normal(size=STEPS)


U, Y = drifting_plant()


def late_error(predicted, y=Y):
    return np.sqrt(np.mean((predicted[-2000:, 0] - y[-2000:]) ** 2))


def put(signal, places, value):
    signal = signal.copy()
    signal[places] = value
    return signal


FAULTS = {
    "none": (U, Y),
    "power-up": (put(U, 0, 0), put(Y, 0, 0)),
    "spikes": (put(U, 700, -1e9), put(Y, np.s_[50::97], 1e6 * np.arange(1, 63))),
    "fault code": (put(U, np.s_[100:3000:211], -99999), put(Y, np.s_[1000:1060], -9999)),
    "gaps": (put(U, np.s_[500:600], np.nan), put(Y, np.s_[1000:2000], np.nan)),
    "silence": [np.insert(x, 3000, np.full(200_000, x[2999])) for x in (U, Y)],
    "quiet start": [np.r_[x[0] + 1e-3 * np.sin(np.arange(500)), x] for x in (U, Y)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_defaults_track_through(fault):
    assert late_error(rnngen.adapt(NET).run(*FAULTS[fault])) < 3 * NOISE


def test_wild_samples_can_be_taken():
    tracker = rnngen.adapt(NET, wild=np.inf)
    assert late_error(tracker.run(*FAULTS["spikes"])) > 100 * NOISE and not tracker.wild.any()


def test_pulses_that_recur_are_real():
    random = np.random.default_rng(0)
    u = put(1e-3 * random.normal(size=STEPS), np.s_[100::50], random.uniform(0.5, 1.5, 118))
    y = lfilter([0, 1], [1, -0.8], u)
    assert late_error(rnngen.adapt(NET).run(u, y), y) < 0.03 * y.std()


@pytest.mark.parametrize("series", [False, True])
def test_any_split_gives_the_same_bits_even_through_a_file(series, tmp_path):
    u = put(put(U[:200], [0, 60], np.nan), [70, 71], -1e6)
    y = put(put(Y[:200], [2, 103], np.nan), np.r_[1, 100:103, 104:115], np.r_[-1e9, 1:15])
    whole, split = (rnngen.adapt(NET, series=series) for _ in range(2))
    outputs = []
    for number, rows in enumerate(np.split(np.arange(200), [0, 1, 20, 32, 60, 71, 102, 104, 105])):
        outputs.append(split.run(None if series else u[rows], y[rows]))
        split.save(tmp_path / "tracker")
        split = rnngen.Tracker.load(tmp_path / "tracker") if number % 3 else pickle.loads(pickle.dumps(split))
    assert_array_equal(np.concatenate(outputs), whole.run(None if series else u, y))
    assert whole.wild == 1  # the later ones last


@pytest.mark.parametrize("series", [False, True])
def test_predict_looks_ahead_and_changes_nothing(series):
    asked, witness = (rnngen.adapt(NET, series=series) for _ in range(2))
    for k in range(60):
        u = None if series else U[k]
        early = asked.predict(u)
        assert_array_equal(late := asked.run(u, Y[k]), witness.run(u, Y[k]))
        assert_allclose(early, late, rtol=1e-14)


@pytest.mark.parametrize("net", [NET, rnngen.compile("fir")])
def test_the_model_goes_on_where_the_tracker_is(net):
    tracker = rnngen.adapt(net)
    with pytest.raises(DataError, match="no model yet"):
        tracker.model()
    tracker.run(U, Y)
    model = tracker.model()
    assert_allclose(model.predict(U[:50]), tracker.predict(U[:50]), rtol=1e-13)
    assert_allclose(rnngen.adapt(model).predict(U[:50]), tracker.predict(U[:50]), rtol=1e-13)


def test_a_model_that_adapts_beats_one_that_stands_still(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("early", np.s_[:1000]), ("late", np.s_[1000:])):
        write_table(f"{name}.csv", ["pressure", "speed"], np.c_[Y, U][rows])
    columns = ["--inputs", "speed", "--outputs", "pressure"]
    assert main(["adapt", "narx_teacher", "early.csv", *columns, "--model", "early.rnn"]) == 0
    assert main(["adapt", "early.rnn", "late.csv", "-o", "out.npy", "--save", "state.npz"]) == 0
    still = rnngen.adapt(rnngen.load("early.rnn"), rate=0).run(U[1000:], Y[1000:])
    assert late_error(np.load("out.npy")) < late_error(still) / 2
    assert main(["adapt", "early.rnn", "late.csv", "--resume", "state.npz", "--model", "late.rnn"]) == 0
    assert rnngen.load("late.rnn").input_names == ("speed",)


def test_a_file_with_only_ranges_resumes_and_a_learner_stays_unscaled(tmp_path):
    path, learner = tmp_path / "saved", rnngen.online(NET)
    learner.save(path)
    u, y = np.sin(np.arange(50)), np.cos(np.arange(50))
    assert_array_equal(rnngen.Tracker.load(path).run(u, y), rnngen.Learner.load(path).run(u, y))
    saving.save(learner.snapshot(), path, dict.fromkeys("uy", np.array([[-8.0], [8.0]])), {})
    with pytest.raises(FileError, match="holds a tracker"):
        rnngen.Learner.load(path)
    assert_allclose(rnngen.Tracker.load(path).run(u, y), 10 * learner.run(u / 10, y / 10), atol=1e-13)


@pytest.mark.parametrize(("key", "value"), [("wild", "3"), ("time_step", [1]), ("output_names", [1])])
def test_a_damaged_note_is_named(key, value, tmp_path):
    saving.save(rnngen.online(NET).snapshot(), tmp_path / "saved", {}, {"wild": 3, "later": 1, key: value})
    with pytest.raises(FileError, match=f"is damaged.*{key}"):
        rnngen.Tracker.load(tmp_path / "saved")


def test_a_file_with_its_threshold_in_a_case_resumes(tmp_path):
    arrays = dict.fromkeys(("u", "y", "checkpoint.w"), np.array([[-1.0], [1.0]]))
    saving.save(rnngen.online(NET).snapshot(), tmp_path / "saved", arrays, {"case": {"wild": 3.0}})
    tracker = rnngen.Tracker.load(tmp_path / "saved")
    tracker.run(np.zeros(5), [0, 1, 99, 0, 1])
    assert tracker.wild == 1


def test_a_file_with_any_byte_changed_opens_or_is_refused(tmp_path):
    path = tmp_path / "tracker"
    rnngen.adapt(NET).save(path)
    content, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for place in range(0, len(content), 101):
        put(content, place, ~content[place]).tofile(path)
        try:
            rnngen.Tracker.load(path)
        except FileError:
            refused += 1
    assert refused > len(content) // 202


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rnngen.adapt("narx_teacher"), OptionError, "rnngen.compile"),
        (lambda: rnngen.adapt(NET, wild=0), OptionError, "wild must"),
        (lambda: rnngen.adapt(NET, series=True).run(Y), DataError, r"run\(y="),
        (lambda: rnngen.adapt(NET).run(y=Y), DataError, "needs u"),
        (lambda: rnngen.adapt(NET).run(put(U, 3, np.inf), Y), DataError, "u is inf at step 3"),
        (lambda: rnngen.adapt(NET).predict(np.inf), DataError, "u is inf at step 0"),
        (lambda: rnngen.adapt(NET).save(None), FileError, "not the name of a file"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["narx_teacher", "grnn"])
def test_the_model_of_a_series_forecasts_as_the_tracker_does(name, tmp_path):
    tracker = rnngen.adapt(rnngen.compile(name), series=True)
    tracker.run(y=Y)
    tracker.model().save(tmp_path / "series.rnn")
    model = rnngen.load(tmp_path / "series.rnn")
    assert not model.input_names
    assert_allclose(model.predict(np.empty((1, 0))), tracker.predict(), rtol=1e-12)
    assert_allclose(model.forecast(Y, 1), tracker.predict(), rtol=0, atol=0.05 * Y.std())
