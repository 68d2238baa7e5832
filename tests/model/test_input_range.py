"""The warning for input that training did not cover."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import rnngen
from rnngen.cli import main
from rnngen.data import write_table
from tests.support.exported import make_model


@pytest.fixture(scope="module")
def model():
    plain = make_model("statespace", {"nu": 2})
    return replace(plain, input_names=("valve", "feed"), input_range=[[0, 7.1], [10, 7.1]])


@pytest.mark.parametrize("steps", [2, 500])
def test_the_column_and_both_ranges_are_named(model, steps):
    u = np.column_stack([np.linspace(2, 14, steps), np.full(steps, 7.1)])
    with pytest.warns(rnngen.Warning, match="valve goes from 2 to 14 here, .* went from 0 to 10") as caught:
        model.predict(u)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_input_that_never_moved_may_not_move_now(model):
    with pytest.warns(rnngen.Warning, match="feed is 7.2 here, but in training it was always 7.1"):
        model.predict([[5, 7.2]])


def test_another_record_of_the_same_noise_is_no_cause(model):
    with warnings.catch_warnings(action="error"):
        for seed in range(20):
            trained, new = np.random.default_rng(seed).normal(size=(2, 1000, 2))
            assert len(replace(model, input_range=[trained.min(0), trained.max(0)]).predict(new)) == 1000
        assert len(model.predict(np.float32([[-1, 7.1]]))) == 1
        assert len(model.predict(np.empty((0, 2)))) == 0


def test_the_command_warns_once_for_a_record_with_pauses(model, tmp_path, capsys):
    model.save(tmp_path / "m.rnn")
    time = np.r_[0:100, 5000:5100]
    table = np.column_stack([time, np.linspace(20, 40, 200), np.full(200, 7.1), np.ones(200)])
    write_table(tmp_path / "d.csv", ["time", "valve", "feed", "y"], table)
    assert main(["predict", str(tmp_path / "m.rnn"), str(tmp_path / "d.csv")]) == 0
    err = capsys.readouterr().err
    assert err.count("the input valve") == err.count("valve goes from 20 to 40") == 1
