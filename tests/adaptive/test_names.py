"""Trackers and learners match labelled data by name, and keep the names."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rnngen
from rnngen.cli import main
from rnngen.errors import DataError
from rnngen.spec import parse

U = np.random.default_rng(3).normal(size=(60, 2))
Y = U @ [[1, 0.5], [-3, 2]]
INPUTS, OUTPUTS = ["steam", "flow"], ["heat", "level"]
FRAME = pd.DataFrame(np.c_[U, Y], columns=INPUTS + OUTPUTS)
NET = rnngen.compile("narx_teacher", {"nu": 2, "ny": 2})
MODEL = rnngen.Model(NET, NET.init(0), input_names=INPUTS, output_names=OUTPUTS, sample_time=0.5)
NAMED = """
name = "mixer"
[inputs]
steam = 1
flow = 1
[outputs]
heat = 1
level = 1
[parameters]
a = { shape = [], init = 0.5 }
[equations]
heat = "a * steam"
level = "a * flow + steam"
"""


def labelling(model):
    return [*model.input_names], [*model.output_names], model.sample_time


def test_every_labelled_form_goes_by_the_names_of_the_model():
    expected, turned = rnngen.adapt(MODEL).run(U, Y), FRAME.iloc[:, ::-1].rename(columns=str.title)
    for data in (turned, turned.to_dict("list"), turned.to_dict("records"), turned.to_records()):
        assert_array_equal(rnngen.adapt(MODEL).run(data, data), expected)
    assert_array_equal(rnngen.adapt(MODEL).predict(turned), rnngen.adapt(MODEL).predict(U))
    for rows in ([row for _, row in turned.iterrows()], turned.to_dict("records")):
        tracker = rnngen.adapt(MODEL)
        assert_array_equal(np.concatenate([tracker.run(row, row) for row in rows]), expected)
    with pytest.raises(DataError, match="needs the columns steam, flow"):
        tracker.run(FRAME[["flow", "heat"]], Y)


@pytest.mark.parametrize("source", [NET, rnngen.Model(NET, NET.init(0))], ids=["network", "unnamed model"])
def test_the_first_labels_that_are_learnt_from_become_the_names(source):
    tracker, plain = rnngen.adapt(source), rnngen.adapt(source)
    tracker.predict(FRAME[INPUTS[::-1]])
    with pytest.raises(DataError, match="steps"):
        tracker.run(FRAME[INPUTS[::-1]], Y[:5])
    assert_array_equal(tracker.run(FRAME[INPUTS], FRAME[OUTPUTS]), plain.run(U, Y))
    assert_array_equal(tracker.run(FRAME[INPUTS[::-1]], FRAME[OUTPUTS[::-1]]), plain.run(U, Y))
    assert labelling(tracker.model()) == (INPUTS, OUTPUTS, None)


def test_a_pandas_series_is_a_named_column():
    tracker = rnngen.adapt(rnngen.compile("narx_teacher"))
    tracker.run(FRAME.steam, FRAME.heat)
    with pytest.raises(DataError, match="needs the columns steam"):
        tracker.run(FRAME.heat, FRAME.steam)


def test_names_and_sample_time_survive(tmp_path):
    rnngen.adapt(MODEL).save(tmp_path / "tracker")
    tracker = pickle.loads(pickle.dumps(rnngen.Tracker.load(tmp_path / "tracker")))
    assert labelling(tracker.model()) == (INPUTS, OUTPUTS, 0.5)
    assert labelling(tracker.model(["a", "b"], sample_time=2)) == (["a", "b"], OUTPUTS, 2)


@pytest.mark.parametrize("make", [rnngen.online, rnngen.adapt])
def test_the_names_in_a_spec_order_the_columns_but_do_not_bind(make):
    net, turned = rnngen.compile(parse(NAMED)), FRAME.iloc[:, ::-1]
    expected, other = make(net).run(U, Y), pd.DataFrame(U, columns=["p", "q"])
    assert_array_equal(make(net).run(turned, turned), expected)
    assert_array_equal(make(net).run(other, Y), expected)
    assert_array_equal(make(net).predict(turned), make(net).predict(U))
    with pytest.raises(DataError, match="needs the columns steam, flow"):
        make(net).run(other.rename(columns={"p": "flow"}), Y)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("plain.csv", index=False)
    FRAME.iloc[:, ::-1].to_csv("turned.csv", index=False)


def adapt(line):
    assert main(["adapt", *line.split(), "-o", "out.csv"]) == 0
    return Path("out.csv").read_text()


def test_the_command_finds_columns_by_name(files):
    MODEL.save("model.rnn")
    chosen, turned = "--inputs steam,flow --outputs heat,level", "--inputs flow,steam --outputs level,heat"
    adapt(f"narx_teacher plain.csv {chosen} --sample-time 2 --save state.npz")
    for start, sample_time in (("model.rnn", 0.5), ("narx_teacher --resume state.npz", 2)):
        expected = adapt(f"{start} plain.csv {chosen}")
        for columns in ("", turned, "--inputs 3,4 --outputs 1,2"):
            assert adapt(f"{start} turned.csv {columns} --model out.rnn") == expected
            assert labelling(rnngen.load("out.rnn")) == (INPUTS, OUTPUTS, sample_time)


def test_a_resumed_series_finds_its_column_and_warns_of_a_changed_spec(files, capsys):
    Path("cell.toml").write_text(source := rnngen.compile("narx_teacher").spec.source)
    assert main(["adapt", "cell.toml", "plain.csv", "--inputs", "", "--outputs", "heat", "--save", "s"]) == 0
    Path("cell.toml").write_text(source + "# a remark\n")
    assert adapt("cell.toml turned.csv --resume s").startswith("heat\n")
    assert "Warning: cell.toml has changed" in capsys.readouterr().err
