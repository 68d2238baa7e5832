"""`rnngen adapt`, and the speech example."""

import errno
import io
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import rnngen
from rnngen.adaptive import session
from rnngen.adaptive.gain import GainMeter
from rnngen.cli import main
from rnngen.data import write_table
from tests.support.paths import EXAMPLES

NOISE = np.random.default_rng(0).normal(size=3000)
SERIES = lfilter([1], [1, -1.6, 0.8], NOISE)
BEST = 10 * np.log10(SERIES.var() / NOISE.var())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("series.csv", ["y"], SERIES)


def adapt(*arguments, spec="narx_teacher"):
    return main(["adapt", spec, *arguments])


def predictions(path):
    return np.loadtxt(path, skiprows=1)


def gain_in(text):
    return float(re.search(r"prediction gain (\S+) dB", text)[1])


@pytest.mark.parametrize("spec", ["narx_teacher", "prnn"])
def test_units_and_offsets_do_not_matter(spec, capsys):
    for offset, scale in ((0, 1), (0, 3000), (101325, 0.01)):
        write_table("units.csv", ["y"], offset + scale * SERIES)
        assert adapt("units.csv", "-o", "out.csv", spec=spec) == 0
        error = (offset + scale * SERIES - predictions("out.csv"))[1:] / scale
        gain = gain_in(capsys.readouterr().out)
        assert gain == pytest.approx(10 * np.log10(SERIES[1:].var() / error.var()), abs=0.01)
        assert BEST - 2 < gain < BEST


def test_columns_may_be_named_one_by_one_or_not_at_all(capsys):
    write_table("three.csv", ["a", "b", "c"], np.c_[NOISE, NOISE**2, SERIES])
    for inputs in (["--inputs", "a,b"], ["--inputs", "a", "--inputs", "b"], ["--inputs", ""]):
        assert adapt("three.csv", *inputs, "--outputs", "c") == 0
    together, repeated, series = capsys.readouterr().out.splitlines()[1::2]
    assert together == repeated and gain_in(series) < BEST < gain_in(together)


def test_the_model_of_a_series_goes_on_with_the_series(capsys):
    assert adapt("series.csv", "--model", "series.rnn") == 0
    capsys.readouterr()
    assert adapt("series.csv", spec="series.rnn") == 0
    assert BEST - 1 < gain_in(capsys.readouterr().out) < BEST + 0.1


def test_no_prediction_sees_its_target():
    write_table("spike.csv", ["y"], np.r_[SERIES[:100], 1e6])
    adapt("series.csv", "-o", "a.csv"), adapt("spike.csv", "-o", "b.csv")
    np.testing.assert_array_equal(predictions("a.csv")[:101], predictions("b.csv"))


def test_a_file_a_stream_and_a_resumed_run_agree(monkeypatch, capsys):
    table = np.c_[np.where(NOISE < -2, np.nan, NOISE), np.where(NOISE > 2, np.nan, SERIES)]
    for name, rows in (("all", table), ("first", table[:77]), ("rest", table[77:])):
        write_table(f"{name}.csv", ["u", "y"], rows)
    assert adapt("all.csv", "-o", "whole.csv", "--plot", "gain.png") == 0
    assert Path("gain.png").read_bytes().startswith(b"\x89PNG")
    assert adapt("first.csv", "--save", "learner") == 0
    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO(Path("rest.csv").read_text()))
    assert adapt("-", "--resume", "learner", "--save", "learner", "-o", "-") == 0
    np.testing.assert_array_equal(
        predictions(io.StringIO(capsys.readouterr().out)), predictions("whole.csv")[77:]
    )
    assert rnngen.Tracker.load("learner").learner.samples == len(table)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_live_stream_gets_each_answer_at_once_and_is_saved_on_interrupt(stop):
    command = [sys.executable, "-m", "rnngen", "adapt", "narx_teacher", "-", "-o", "-", "--save", "learner"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        print("y\n5", file=process.stdin, flush=True)
        assert [process.stdout.readline(), process.stdout.readline()] == ["y\n", "nan\n"]
        print("6", file=process.stdin, flush=True)
        assert float(process.stdout.readline()) == 5
        process.send_signal(stop)
        assert process.wait() == 130
    assert rnngen.Tracker.load("learner").learner.samples == 2


@pytest.mark.parametrize("failing", ["predictions", "learner"])
def test_a_full_disk_under_one_result_does_not_cost_the_other(failing, monkeypatch, capsys):
    def full(*_, header=True, **__):
        if failing == "learner" or not header:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*((np, "savez") if failing == "learner" else (session, "write_table")), full)
    assert adapt("series.csv", "-o", "out.csv", "--save", "learner") == 1
    assert "No space left" in capsys.readouterr().err
    if failing == "learner":
        assert len(predictions("out.csv")) == len(SERIES) and not Path("learner").exists()
    else:
        assert rnngen.Tracker.load("learner").learner.samples == len(SERIES)


def test_divergence_leaves_a_saved_learner_alone(capsys):
    Path("learner").write_text("precious")
    assert adapt("series.csv", "--rate", "1000", "--save", "learner") == 1
    assert re.search(r"diverged at sample \d+", capsys.readouterr().err)
    assert Path("learner").read_text() == "precious"
    assert np.isfinite(rnngen.Tracker.load("learner.diverged").learner.w).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "series.csv"], "would overwrite"),
        (["--plot", "gain.doc"], "cannot draw"),
        (["-D", "nu=3"], "needs 3 input"),
        (["--resume", "series.csv"], "not a saved learner"),
        (["--resume", "learner", "--rate", "1"], "leave out --rate"),
        (["--method", "ekf", "--rate", "1"], "ekf has no option rate"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    assert adapt("series.csv", *arguments) == 1
    assert message in capsys.readouterr().err


def test_the_meter_is_exact_in_constant_memory():
    meter = GainMeter(1)
    for rows in np.split(np.arange(len(SERIES)), [1, 130, 131, 2000]):
        meter.add(1e7 + SERIES[rows, None], 1e7 + (SERIES - NOISE)[rows, None])
    assert meter.gain()[0] == pytest.approx(BEST)
    assert meter.history()[2][-1, 0] == pytest.approx(BEST)


def test_the_speech_example(monkeypatch, capsys):
    write_table("speech.wav", ["y"], SERIES / 20, sample_time=1 / 8000)
    monkeypatch.setattr(sys, "argv", ["predict_speech.py", "speech.wav"])
    runpy.run_path(str(EXAMPLES / "predict_speech.py"), run_name="__main__")
    gains = [float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()]
    assert len(gains) == 5 and BEST - 0.5 < gains[0] < BEST and min(gains) > BEST / 2


@pytest.mark.parametrize(("flag", "name"), [("--model", "a.csv"), ("--save", "a.toml"), ("-o", "a.rnn")])
def test_a_file_of_another_kind_is_spared(flag, name, capsys):
    Path(name).write_text("precious")
    assert adapt("series.csv", flag, name) == 1
    assert "another kind of file" in capsys.readouterr().err and Path(name).read_text() == "precious"


def test_a_series_model_suits_the_other_commands(capsys):
    assert adapt("series.csv", "--sample-time", "1", "--model", "series.json") == 0
    assert main(["predict", "series.json", "series.csv", "--forecast", "3"]) == 0
    assert main(["adapt", "series.json", "series.csv", "--outputs", "y"]) == 0
    assert main(["adapt", "series.json", "series.csv", "--sample-time", "7"]) == 1
    assert "was made for 1.0" in capsys.readouterr().err
