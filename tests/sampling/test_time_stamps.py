"""Time stamps set the order and the sample time, and show lost rows and pauses."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import rnngen
from rnngen.cli import main
from rnngen.data import read_records, stream_records
from rnngen.errors import DataError
from rnngen.sampling.grid import grid_of

pytestmark = pytest.mark.filterwarnings("ignore::rnngen.Warning")

K = np.arange(2000)
TANK = """physical = true
sample_time = 2
inputs = { pump = 1 }
outputs = { level = 1 }
parameters = { gain = { init = 1.0 }, tau = { init = 30.0, min = 1 } }
equations = { "der(level)" = "(gain * pump - level) / tau" }
"""


def noise(seed, size=K.size):
    return np.random.default_rng(seed).uniform(-1, 1, size)


@pytest.fixture
def log():
    """A tank with a time constant of 80 s, every 2 s."""
    pump, pole = noise(0, 40).repeat(50), np.exp(-2 / 80)
    level = lfilter([0, 3 * (1 - pole)], [1, -pole], pump) + 0.002 * noise(1)
    return pd.DataFrame(
        {"pump": pump, "level": level}, pd.date_range("2024-03-01", periods=K.size, freq="2s")
    )


@pytest.fixture
def tank(tmp_path):
    (tmp_path / "tank.toml").write_text(TANK)
    return tmp_path / "tank.toml"


def fit(spec, frame, **options):
    return rnngen.fit(spec, data=frame, inputs="pump", outputs="level", starts=1, **options)


@pytest.mark.parametrize(
    ("slots", "offsets"),
    [
        (K, 0.3 * noise(0)),
        (K, np.cumsum(0.1 * noise(0))),
        (K, 0.9 * (K % 37 == 20)),
        (K[K % 13 < 10], 0),
        (K[K % 4 < 3], 0),
        (K[noise(0) > 0.2], 0),
        (K[noise(0) > -0.6], 0.22 * noise(1)[noise(0) > -0.6]),
        (K + 500 * (K > 900), 0.01 * noise(0)),
        (K[::-1], 0),
        (np.random.default_rng(0).permutation(K), 0),
        (K, -(K % 10)),
        (K, np.round(K * 5 / 3) * 0.6 - K),
        (K, np.round(K * 1.25) * 0.8 - K),
        (K, 0.7 * (K == 0)),
    ],
    ids=[
        *("jitter", "a drifting loop", "late stamps", "stalls", "every fourth lost", "most lost"),
        *("lost with jitter", "a pause", "newest first", "shuffled", "a coarse clock", "rounded to 1 ms"),
        *("rounded, like every fifth lost", "a short first step"),
    ],
)
def test_the_grid_is_found(slots, offsets):
    grid = grid_of(1e4 + (slots + offsets) / 600, str, signal=np.sin(slots / 20))
    assert_array_equal(grid.slots, slots - slots.min())
    assert grid.step == pytest.approx(1 / 600, rel=3e-3)


@pytest.mark.parametrize(
    ("times", "row", "cause"),
    [
        (np.cumsum(1 + 0.5 * noise(0)), r"\d+", "fits no grid"),
        (np.cumsum(np.random.default_rng(0).exponential(size=500)), r"\d+", "fits no grid"),
        (np.cumsum(np.where(K < 1500, 1, 1.3)), r"15\d\d", "fits no grid"),
        (np.cumsum(np.where(K < 1500, 1, 1.1)), r"(149|150)\d", "fits no grid"),
        (np.cumsum(np.where(K < 1500, 1, 5.0)), "150[01]", "fits no grid"),
        (K + 100.0 * (K // 16), "16", "fits no grid"),
        (K - 3600.0 * (K >= 900), "900", "goes back"),
        (np.sort([*K, 700.3]), "70[12]", "fits no grid"),
        (K - 360.0 * (K >= 900), "900", "goes back"),
        (K - 360.5 * (K >= 900), "900", "goes back"),
        (K - 1.0 * (K >= 900), "900", "repeats"),
    ],
)
def test_steps_off_the_grid_are_refused_with_their_row(times, row, cause):
    with pytest.raises(DataError, match=rf"(?s)^{row}: .*{cause}.*--no-time"):
        grid_of(times, str)


def stamped(form, step, start="2024-01-31 23:58", zone=None):
    first = datetime.fromisoformat(start + "+00:00")
    moments = (first + timedelta(seconds=step * k) for k in range(60))
    return [(m.astimezone(ZoneInfo(zone)) if zone else m).strftime(form) for m in moments]


@pytest.mark.parametrize(
    ("label", "cells", "sample_time"),
    [
        ("t", [k / 4 for k in range(60)], 0.25),
        ("Time (ms)", [k * 20 for k in range(60)], 0.02),
        ("time_min", range(60), 60),
        ("timestamp", [1700000000000 + 100 * k for k in range(60)], 0.1),
        ("when", stamped("%Y-%m-%dT%H:%M:%S.%fZ", 2.5), 2.5),
        ("when", stamped("%d.%m.%Y %H:%M", 3600, "2024-02-01 10:00"), 3600),
        ("when", stamped("%m/%d/%Y %I:%M:%S %p", 3600, "2024-02-01 10:00"), 3600),
        ("when", stamped("%d-%b-%Y %H:%M:%S", 5), 5),
        ("when", stamped("%d/%m/%y", 86400), 86400),
        ("when", stamped("%H:%M:%S", 5), 5),
        ("when", [cell[:-5] for cell in stamped("%M:%S.%f", 2.5)], 2.5),
        ("when", stamped("%Y-%m-%d %H:%M%z", 600, "2024-10-26 22:00", "Europe/Berlin"), 600),
        ("when", stamped("%Y-%m-%d %H:%M", 10, "2024-01-01 10:00"), 10),
        ("when", [*map(str, pd.to_timedelta(np.arange(60), "h"))], 3600),
        ("when", stamped("%y/%m/%d %H:%M", 3600), 3600),
        ("when", stamped("%Y-%m-%d_%H-%M-%S", 5), 5),
        ("when", stamped("%Y年%m月%d日 %H:%M:%S", 5), 5),
        ("when", stamped("%Y-%m-%d %H:%M %Z", 600, "2024-03-30 22:00", "Europe/Berlin"), 600),
        ("when", [*map(str, pd.to_timedelta(np.arange(-5, 55), "s"))], 1),
        ("time", stamped("%Y%m%d-%H%M%S", 5), 5),
        ("date,hour", stamped("%Y-%m-%d,%H", 3600, "2024-02-01 10:00"), 3600),
        ("time left", range(60, 0, -1), None),
        ("date", stamped("%Y%m%d", 86400), 86400),
        ("Date,Time", stamped("%d/%m/%Y,%H:%M:%S", 5), 5),
        ("T", [20 + k / 4 for k in range(60)], None),
        ("t", noise(0, 60), None),
        ("settling time", noise(0, 60), None),
        ("built", ["2020-01-01"] * 60, None),
    ],
)
def test_time_columns(tmp_path, label, cells, sample_time):
    rows = [f"{cell},{k},{-k}\n" for k, cell in enumerate(cells)]
    for order in (1, -1) if sample_time else (1,):
        (tmp_path / "d.csv").write_text(f"{label},u,y\n" + "".join(rows[::order]))
        (record,) = read_records(tmp_path / "d.csv")
        assert record.sample_time == (sample_time and pytest.approx(sample_time))
        assert_array_equal(record.u[:, 0], range(60))


def test_the_time_column_can_be_named_or_declined():
    table = {"n": [6, 4, 0], "t": [0, 1, 2], "u": [3, 3, 3], "y": [5, 6, 7]}
    assert_array_equal(read_records(table, time="n")[0].y[:, 0], [7, np.nan, 6, 5])
    (record,) = read_records(table | {"t": [2, 1, 0]}, time=False)
    assert (record.sample_time, record.y[:, 0].tolist()) == (None, [5, 6, 7])
    with pytest.raises(DataError, match="row 2: the time is missing"):
        read_records(table | {"t": [0, np.nan, 2]})


def test_an_instrument_states_its_sample_time(tmp_path):
    (tmp_path / "d.csv").write_text("u,y,Start,Increment,\nVolt,Volt,-1e-3,2e-05\n1.5,2,\n3,4,\n")
    assert read_records(tmp_path / "d.csv")[0].sample_time == 2e-5


def test_stamps_show_whether_an_empty_row_is_a_lost_sample(tmp_path):
    (tmp_path / "d.csv").write_text("t,u,y\n0,1,1\n,,\n1,1,2\n2,1,3\n,,\n4,1,5\n")
    assert_array_equal(read_records(tmp_path / "d.csv")[0].y[:, 0], [1, 2, 3, np.nan, 5])


def test_short_gaps_in_an_input_are_bridged_and_counted():
    steps, ramp, white = (K // 50).astype(float), K / 100, noise(0)
    gaps = np.where((K % 50 > 20) & (K % 50 < 24), np.nan, 0)
    with pytest.warns(rnngen.Warning, match="row 22: inputs are missing. In all, 360 are bridged"):
        (record,) = read_records({"u1": steps + gaps, "u2": ramp + gaps, "u3": white + gaps, "y": ramp})
    assert_array_equal(record.u[:, 0], steps)
    assert_allclose(record.u[:, 1], ramp, atol=1e-5)
    assert np.abs(record.u[np.isnan(gaps), 2]).max() < 0.1  # white noise's best guess is its mean
    with pytest.raises(DataError, match="row 101: the input u is missing for 11 samples"):
        read_records({"u": np.where((K >= 100) & (K < 111), np.nan, 1), "y": ramp})


@pytest.mark.parametrize(
    ("rows", "tolerance"),
    [
        (K % 11 < 8, 0.02),  # within a gap, nothing shows when the pump switched
        ((K < 700) | (K > 1100), 0.001),
        (slice(None, None, -1), 0.001),
        (slice(None, None, 2), 0.001),
    ],
    ids=["lost rows", "a pause", "newest first", "another rate"],
)
def test_a_spoilt_log_gives_the_right_time_constant(tank, log, rows, tolerance):
    spoilt = log[rows]
    for model in fit(tank, spoilt), rnngen.fit(tank, spoilt[["pump"]], spoilt["level"], starts=1):
        assert model.parameters["tau"] == pytest.approx(80, rel=tolerance)


def test_weights_follow_their_rows(tank, log):
    log.iloc[:500, 1] += 5
    rows = (K % 50 != 20) & ((K < 900) | (K > 1000))
    model = fit(tank, log[rows][::-1], sample_weight=(K >= 500)[rows][::-1])
    assert model.parameters["tau"] == pytest.approx(80, rel=0.005)


def test_predictions_come_back_in_the_rows_of_the_data(tank, log, tmp_path):
    (model := fit(tank, log)).save(tmp_path / "m.rnn")
    rows = (K % 50 != 20) & ((K < 705) | (K > 740))  # the pump holds still over each gap
    spoilt, expected = log[rows][::-1], model.predict(log["pump"].to_numpy())[rows][::-1]
    assert_allclose(model.predict(spoilt), expected)
    assert_allclose(model.predict([spoilt, log])[0], expected)
    assert_allclose(model.predict(spoilt[::-1], spoilt["level"][::-1][:50]), expected[::-1], atol=0.003)
    with pytest.raises(DataError, match="sort them"):
        model.predict(spoilt, spoilt["level"][:50])
    for columns in ["pump"], ["pump", "level"]:
        spoilt[columns].to_csv(tmp_path / "d.csv")
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            assert main(["predict", str(tmp_path / "m.rnn"), str(tmp_path / "d.csv")]) == 0
        assert_allclose(np.loadtxt(io.StringIO(out.getvalue()), skiprows=1), expected[:, 0], atol=0.003)
        assert re.search(r"Warning: .*36 samples are lost(.|\n)*samples, 2 s apart", err.getvalue())


def test_another_rate_than_the_models_is_refused(tank, log):
    model = fit(tank, log)
    for call in (model.predict, lambda frame: rnngen.fit(model, data=frame), lambda x: fit(tank, [log, x])):
        with pytest.raises(DataError, match=r"sample time of 4 s .* has 2 s"):
            call(log[::2])
    with pytest.raises(DataError, match="that was given has 3 s"):
        fit(tank, log, sample_time=3)


def test_a_model_in_minutes_takes_stamps_in_seconds(tank, log, tmp_path):
    slow = log.set_axis(pd.date_range("2024", periods=K.size, freq="2min"))
    with pytest.raises(DataError, match="The units may differ"):
        fit(tank, slow)
    fit(tank, slow, sample_time=2).save(tmp_path / "m.rnn")
    model = rnngen.load(tmp_path / "m.rnn")
    assert (model.sample_time, model.parameters["tau"]) == (2, pytest.approx(80, rel=0.005))
    assert_allclose(model.predict(slow)[:, 0], log["level"], atol=0.005)
    assert rnngen.adapt(model).model().time_step == 120
    with pytest.raises(DataError, match="sample time of 2 s"):
        model.predict(log)


def test_a_stream_follows_its_stamps():
    def read(times):
        lines = "".join(f"{t},1,{t}\n" for t in times)
        return [*stream_records(io.StringIO("time,u,y\n" + lines))]

    with pytest.warns(rnngen.Warning, match="line 22: rows are lost"):
        (record,) = read(np.delete(K[:300], [20, 21]) / 2)
    assert_array_equal(record.y[:, 0], np.where(np.isin(K[:300], [20, 21]), np.nan, K[:300] / 2))
    assert (record.sample_time, record.u.min()) == (0.5, 1)
    with pytest.raises(DataError, match="line 4: the time goes back"):
        read([0, 1, 0.5])


def test_a_tracker_follows_the_stamps(tank, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := fit(tank, log)).save("m.rnn")
    rows = K % 50 != 20
    expected = rnngen.adapt(model).run(log["pump"].to_numpy(), np.where(rows, log["level"], np.nan))[rows][
        ::-1
    ]
    spoilt = log[rows][::-1]
    assert_allclose(rnngen.adapt(model).run(spoilt[["pump"]], spoilt["level"]), expected)
    with pytest.raises(DataError, match="sample time of 4 s"):
        rnngen.adapt(model).run(log[::2], log[::2])
    spoilt.to_csv("d.csv")
    log[::2].to_csv("slow.csv")
    assert main(["adapt", "m.rnn", "d.csv", "-o", "out.npy", "--save", "t.npz"]) == 0
    assert_allclose(np.load("out.npy"), expected)
    assert (
        main(["adapt", "m.rnn", "slow.csv"]) == main(["adapt", "m.rnn", "slow.csv", "--resume", "t.npz"]) == 1
    )
    assert main(["adapt", "tank.toml", "slow.csv", "--inputs=pump", "--outputs=level", "--model=n.rnn"]) == 0
    assert rnngen.load("n.rnn").spec.sample_time == 4


def test_a_variables_time_is_the_one_beside_it():
    signals = {"u": K[:50], "y": K[:50]}
    runs = {"fast.time": K[:50] / 100, "tout": K[:7], "slow.t": 2 * K[:50]}
    (record,) = read_records(runs | {f"slow.{name}": x for name, x in signals.items()}, "slow.u", "slow.y")
    assert record.sample_time == 2


def test_an_event_between_samples_is_no_sample():
    table = {"time": [0, 10, 14, 20, 30], "u": [1, 1, np.nan, 1, 1], "y": [1, 2, np.nan, 3, 4]}
    assert_array_equal(read_records(table)[0].y[:, 0], [1, 2, 3, 4])


def test_an_unknown_form_of_time_is_pointed_out():
    with pytest.warns(rnngen.Warning, match="'1st shift' in the column 'time' is in no known form"):
        read_records({"time": ["1st shift", "2nd shift"], "u": [1, 2], "y": [3, 4]})


def test_every_kind_of_frame_brings_its_time(tank, log):
    model, backwards = fit(tank, log), log[::-1]
    expected = model.predict(log)[::-1]
    for u in backwards.set_axis(backwards.index.astype(str)), dict(backwards), backwards.to_records():
        assert_array_equal(model.predict(u), expected)
    dated = backwards.reset_index(names="when")
    assert_array_equal(rnngen.fit(tank, dated[["when", "pump"]], dated["level"], starts=1).w, model.w)


def test_one_frame_may_be_both_u_and_y(tank, log):
    model, gapped = fit(tank, log), log.drop(log.index[100:103])
    assert_array_equal(model.predict(gapped, gapped), model.predict(gapped, gapped.copy()))


def test_outputs_must_have_the_stamps_of_their_inputs(tank, log):
    with pytest.raises(DataError, match="not those of the inputs' rows"):
        rnngen.fit(tank, log["pump"][:-5], log["level"][5:])
    with pytest.raises(DataError, match="not those of the inputs' rows"):
        fit(tank, log).predict(log[100:], log["level"][:50])


def test_a_model_remembers_that_its_stamps_were_declined(tank, log, tmp_path):
    days = log.set_axis(pd.bdate_range("2020", periods=K.size))
    fit(tank, days, time=False).save(tmp_path / "m.rnn")
    model = rnngen.load(tmp_path / "m.rnn")
    assert_array_equal(model.predict(days), model.predict(days["pump"].to_numpy()))


def test_a_stream_must_keep_its_rate():
    lines = "".join(f"{t},1,2\n" for t in np.cumsum(np.where(K < 300, 1, 1.5)))
    with pytest.raises(DataError, match="line 402: the time step has gone from 1 to"):
        [*stream_records(io.StringIO("time,u,y\n" + lines))]
