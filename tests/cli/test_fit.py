"""`rnngen fit` and `rnngen predict`, as a user meets them: output, files, exit statuses and messages."""

import io
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

import rnngen
from rnngen.cli import main
from rnngen.data import read_records, write_table
from tests.support.grey_box import first_order

SMALL = "-D nx=2 -D nh=2 --starts 2 statespace"
GREY = first_order(
    "gain * valve * u + leak",
    pole="{ shape = [], init = 0.3 }",
    gain="{ shape = [], init = 1 }",
    valve="{ shape = [], init = 1 }",
    leak="{ shape = [], init = 0, fixed = true }",
)


def plant(seed, samples, bend=np.tanh):
    random = np.random.default_rng(seed)
    u, y = random.normal(size=samples), np.zeros(samples + 1)
    for k in range(samples):
        y[k + 1] = 0.8 * y[k] + bend(2 * u[k])
    return np.column_stack([u, y[1:] + 0.01 * random.normal(size=samples)])


def run(line):
    """The status, output and messages. A traceback fails the test."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def numbers(text, label):
    (line,) = [line for line in text.splitlines() if line.startswith(label)]
    return [float(cell) for cell in line.split() if re.fullmatch(r"-?\d[\d.e+-]*", cell)]


def predictions(out):
    return np.loadtxt(io.StringIO(out), skiprows=1, ndmin=2)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    for name, seed in (("train", 0), ("test", 1)):
        write_table(folder / f"{name}.csv", ["pump", "level"], plant(seed, 600) * [1, 3] + [0, 40])
    with chdir(folder):
        return folder, *run(
            f"fit {SMALL} train.csv --inputs pump --outputs level --test test.csv "
            "-o plant.rnn --report fit.html"
        )


@pytest.fixture(autouse=True)
def in_a_copy(fitted, tmp_path, monkeypatch):
    assert fitted[1] == 0, fitted[3]
    for path in fitted[0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)


def test_fit_scores_by_the_rule_beside_the_linear_model(fitted):
    (test,) = read_records("test.csv", "pump", "level")
    errors = (rnngen.load("plant.rnn").predict(test.u, test.y[:50]) - test.y)[50:]
    rmse = np.sqrt(np.mean(errors**2))
    nrmse = rmse / test.y[50:].std()
    row = numbers(fitted[2], "test (test.csv)")
    assert row[:3] == pytest.approx([rmse, nrmse, 100 * (1 - nrmse)], rel=1e-3)
    assert row[3] > 3 * rmse
    assert "level on test (test.csv)" in Path("fit.html").read_text()


def test_the_table_has_the_held_out_error_and_both_baselines_in_100_columns(fitted):
    held = rnngen.load("plant.rnn").training.validation_rmse
    assert numbers(fitted[2], "held out")[:1] == pytest.approx(held, rel=1e-3)
    assert re.search(r"^record .* linear RMSE +ARX RMSE$", fitted[2], re.M)
    assert max(len(line) for line in fitted[2].splitlines() if "  " in line) <= 100


def test_the_linear_spec_is_scored_beside_arx():
    status, out, _ = run("fit linear train.csv --inputs pump --outputs level -D nx=1 --starts 1 -q")
    own, _, _, arx = numbers(out, "training")
    assert (status, arx) == (0, pytest.approx(own, rel=0.05))


@pytest.mark.parametrize(("option", "passed"), [("", {}), ("--window 400", {"window": 400})])
def test_a_window_is_passed_on_only_if_given(option, passed, monkeypatch):
    given = {}
    monkeypatch.setattr(
        rnngen, "fit", lambda *_, **options: given.update(options) or rnngen.load("plant.rnn")
    )
    assert run(f"fit statespace train.csv --inputs pump --outputs level --no-linear {option}")[0] == 0
    assert {name: value for name, value in given.items() if name == "window"} == passed


def test_a_log_gets_a_falling_error_in_a_few_lines(fitted):
    errors = [float(error) for error in re.findall(r"error (\S+)", fitted[3])]
    assert 3 <= len(errors) <= 12
    assert errors == sorted(set(errors), reverse=True)
    assert "\r" not in fitted[3]


def test_the_command_gives_pythons_model_whatever_the_test_record():
    sizes = {"nx": 2, "nh": 2}
    model = rnngen.fit("statespace", data="train.csv", inputs="pump", outputs="level", sizes=sizes, starts=2)
    assert np.array_equal(model.w, rnngen.load("plant.rnn").w)


def test_a_list_of_sizes_is_a_search():
    status, out, _ = run(
        f"fit {SMALL} train.csv -D nh=0,2 --inputs 1 --outputs 2 --max-iter 60 --no-linear -q"
    )
    assert status == 0
    assert re.search(r"^nh=0 +\d", out, re.M)
    assert re.search(r"^nh=2 +chosen", out, re.M)


def test_a_saved_model_goes_on_with_its_own_columns(fitted):
    Path("plant.rnn").rename("saved")
    status, out, _ = run("fit saved test.csv --max-iter 5 --no-linear -o more.rnn")
    assert status == 0
    assert rnngen.load("more.rnn").output_names == ("level",)
    assert numbers(out, "training")[0] <= 1.02 * numbers(fitted[2], "test")[0]


def test_a_grey_box_shows_its_parameters_and_what_the_data_cannot_decide():
    Path("grey.toml").write_text(GREY)
    write_table("grey.csv", ["u", "y"], plant(2, 300, lambda value: value))
    status, out, _ = run("fit grey.toml grey.csv --starts 1 --no-linear --report grey.html")
    assert status == 0
    value, error = numbers(out, "pole")[:2]
    assert abs(value - 0.8) < 4 * error < 0.01
    assert re.search(r"^leak .* fixed$", out, re.M)
    assert re.search(r"^gain .* unknown$", out, re.M)
    for report in (out, Path("grey.html").read_text()):
        assert "cannot tell apart gain, valve" in report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--inputs pmp", "'pump', 2 'level'"),
        ("--test absent.csv", "absent.csv"),
        ("--test test.csv --init 600", "none is left"),
        ("--test wide.csv --test-inputs a,b --test-outputs c", "2 input and 1 output"),
        ("--init -1", "at least 0"),
        ("-o ./train.csv", "would overwrite"),
        ("-o link.csv", "would overwrite"),
        ("--test test.csv --report test.csv", "would overwrite"),
        ("-o test.csv", "another kind of file"),
        ("--report plant.rnn", "another kind of file"),
        ("--time-limit -1", "--time-limit must be a number above 0"),
        ("-o same --report same", "would overwrite"),
        ("-o .", "name of a file"),
        ("-o ''", "name of a file"),
        ("-o test.csv/plant.rnn", "cannot write"),
        (f"-o {'n' * 300}", "cannot write"),
        ("-D nh=4,x", "whole number"),
        ("--scheduler ''", "needs an address"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_refused_before_training(options, message, monkeypatch):
    monkeypatch.setattr(rnngen, "fit", lambda *_, **__: pytest.fail("training began"))
    write_table("wide.csv", ["a", "b", "c"], np.ones((9, 3)))
    Path("link.csv").symlink_to("train.csv")
    status, out, err = run(f"fit statespace train.csv --inputs pump --outputs level {options}")
    assert (status in (1, 2), out) == (True, "")
    assert message in err


@pytest.mark.parametrize(
    ("limit", "overrun", "shares"), [(20, 0, [19, 1]), (1, 0, [0.8, 0.2]), (1, 1, [0.8])]
)
def test_the_linear_model_trains_within_the_time_limit(limit, overrun, shares, monkeypatch):
    given = []

    def use_it_all(*_, time_limit, **__):
        given.append(time_limit)
        model = rnngen.load("plant.rnn")
        model.training = replace(model.training, seconds=time_limit + overrun)
        return model

    monkeypatch.setattr(rnngen, "fit", use_it_all)
    monkeypatch.setattr(
        "rnngen.report.baseline.train", lambda _, __, options, ___: use_it_all(time_limit=options.time_limit)
    )
    status, _, err = run(f"fit statespace train.csv --inputs pump --outputs level --time-limit {limit}")
    assert (status, given) == (0, pytest.approx(shares))
    assert ("the time limit is used up" in err) == bool(overrun)


MORE = "fit plant.rnn train.csv --max-iter 2 --no-linear -q"


def run_with_a_full_disk(line, room):
    assert run(MORE)[0] == 0  # so that nothing is left to compile
    Path("old").write_text("old")
    before = sorted(Path().iterdir())
    done = subprocess.run(
        [sys.executable, "-B", "-m", "rnngen", *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, Path("old").read_text()) == (1, "old")
    assert "cannot write old: File too large" in done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout, [path.name for path in Path().iterdir() if path not in before]


def test_a_full_disk_loses_no_model_and_no_old_file():
    out, new = run_with_a_full_disk(f"{MORE} -o old", 500)
    Path("rescued.rnn").write_text(out)
    assert (rnngen.load("rescued.rnn").output_names, new) == (("level",), [])
    assert run_with_a_full_disk("predict plant.rnn test.csv -o old", 500) == ("", [])


@pytest.mark.slow
def test_a_report_that_cannot_be_written_loses_neither_model_nor_scores():
    out, new = run_with_a_full_disk(f"{MORE} -o more.rnn --report old", 100_000)
    assert (len(numbers(out, "training")), new) == (4, ["more.rnn"])


def test_a_model_that_cannot_be_saved_goes_to_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    status, _, err = run(f"{MORE} -o /dev/full")
    assert status == 1
    assert rnngen.load(re.search(r"The model is in (\S+) instead", err)[1]).output_names == ("level",)


def test_a_repeated_column_option_adds_to_the_earlier_one():
    status, _, err = run("predict plant.rnn test.csv --inputs level --inputs pump --outputs ''")
    assert (status, "gives 2 input" in err) == (1, True)
    assert run("predict plant.rnn test.csv --outputs '' -o out.csv")[:2] == (0, "")


def test_ctrl_c_saves_the_best_model_so_far():
    line = f"fit {SMALL} train.csv --inputs pump --outputs level --starts 5000 -o early.rnn"
    command = [sys.executable, "-m", "rnngen", *line.split()]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run that was started in the background passes on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "names on line 1" in process.stderr.readline()
            for _ in range(4):
                assert "error" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert rnngen.load("early.rnn").training.reason == "interrupted"
    assert numbers(out, "training")[1] < 0.5


def test_predict_writes_csv_and_scores_apart(fitted):
    (test,) = read_records("test.csv", "pump", "level")
    status, out, err = run("predict plant.rnn test.csv --init 50")
    assert (status, out[:6]) == (0, "level\n")
    assert np.array_equal(predictions(out), rnngen.load("plant.rnn").predict(test.u, test.y[:50]))
    assert numbers(err, "test.csv ") == numbers(fitted[2], "test")[:3]


def test_predictions_on_a_pipe_are_utf8_in_any_locale():
    model = rnngen.load("plant.rnn")
    model.output_names = ("Höhe",)
    model.save("plant.rnn")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as out:
        assert main(["predict", "plant.rnn", "test.csv"]) == 0
    assert out.buffer.getvalue().startswith("Höhe\n".encode())


def test_predict_finds_columns_by_name_and_needs_no_outputs():
    (test,) = read_records("test.csv", "pump", "level")
    write_table("swapped.csv", ["level", "pump"], np.hstack([test.y, test.u]))
    write_table("alone.csv", ["pump"], test.u)
    write_table("renamed.csv", ["valve"], test.u)
    expected = rnngen.load("plant.rnn").predict(test.u)
    assert np.array_equal(predictions(run("predict plant.rnn swapped.csv --init 0")[1]), expected)
    assert np.array_equal(predictions(run("predict plant.rnn renamed.csv --inputs valve")[1]), expected)
    understood = "one column, names on line 1, samples from line 2; 'pump' in column 1; 600 samples"
    assert run("predict plant.rnn alone.csv -o new/out.npy") == (0, "", f"alone.csv: {understood}\n")
    assert np.array_equal(np.load("new/out.npy"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plant.rnn alone.csv --init 5", "needs the measured level"),
        ("plant.rnn blank.csv --init 5", "needs the measured level"),
        ("plant.rnn test.csv --init 600", "none is left"),
        ("plant.rnn test.csv --outputs levl", "no column 'levl'"),
        ("plant.rnn test.csv --one-step", "never reads a measured output"),
        ("plant.rnn test.csv --forecast 3", "series with no input"),
        ("plant.rnn test.csv train.csv", "one record at a time"),
        ("plant.rnn test.csv -o test.csv", "would overwrite"),
        ("plant.rnn test.csv -o plant.rnn", "would overwrite"),
        ("test.csv plant.rnn", "not an rnngen model"),
    ],
)
def test_predict_names_mistakes(line, message):
    write_table("alone.csv", ["pump"], np.ones(20))
    write_table("blank.csv", ["pump", "level"], [[1, np.nan]] * 20)
    status, out, err = run(f"predict {line}")
    assert (status, out) == (1, "")
    assert message in err


def test_a_divergence_is_an_error_and_writes_nothing():
    Path("grey.toml").write_text(GREY)
    rnngen.Model(rnngen.compile("grey.toml"), [10, 1, 1, 0]).save("wild.rnn")
    status, _, err = run("predict wild.rnn test.csv --inputs pump -o out.csv")
    assert (status, "diverges" in err, Path("out.csv").exists()) == (1, True, False)


def test_audio_goes_from_wav_to_wav_at_one_rate():
    dry, wet = plant(3, 600).T / 10
    for name, values, rate in (("dry", dry, 8000), ("wet", wet, 8000), ("fast", dry, 16000)):
        soundfile.write(f"{name}.wav", values, rate, "DOUBLE")
    assert run(f"fit {SMALL} dry.wav wet.wav --max-iter 20 --no-linear -o amp.rnn")[0] == 0
    assert run("predict amp.rnn dry.wav -o out.wav")[:2] == (0, "")
    written, rate = soundfile.read("out.wav")
    assert rate == 8000
    assert written == pytest.approx(rnngen.load("amp.rnn").predict(dry)[:, 0], abs=1e-6)
    assert "RMSE" in run("predict amp.rnn dry.wav wet.wav")[2]
    assert "(16000 Hz), but the model has 0.000125 s (8000 Hz)" in run("predict amp.rnn fast.wav")[2]


def test_a_series_is_predicted_one_step_ahead_freely_and_past_its_end():
    wave = lfilter([1], [1, -1.8, 0.95], np.random.default_rng(0).normal(size=300))
    write_table("past.csv", ["tide"], wave)
    status, out, _ = run("fit linear -D nx=2 past.csv --starts 2 -o tide.rnn")
    assert status == 0
    assert numbers(out, "training, one step ahead")[0] == pytest.approx(1, rel=0.15)
    assert "training, free run" in out

    model = rnngen.load("tide.rnn")
    assert np.array_equal(predictions(run("predict tide.rnn past.csv")[1]), model.one_step(wave))
    free = predictions(run("predict tide.rnn past.csv --init 40")[1])
    assert np.array_equal(free, model.predict(300, wave[:40]))
    future = predictions(run("predict tide.rnn past.csv --forecast 20")[1])
    assert np.array_equal(future, model.forecast(wave, 20))
