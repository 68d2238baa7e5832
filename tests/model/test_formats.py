"""Files of each format version, as the release that introduced it wrote them. They are never rewritten."""

import json

import numpy as np
import pytest

import rnngen
from rnngen.errors import FileError
from rnngen.model import SetAside
from rnngen.oracle import Problem
from rnngen.spec import load
from tests.support.paths import FIXTURES

FOLDER = FIXTURES / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
MODELS = ["minimal.rnn", "fitted.rnn", "physical.rnn", "series.rnn"]
DELAYED = FIXTURES / "format2" / "delayed.rnn"


def close(values, rel=1e-9):
    return pytest.approx(np.array(values), rel=rel)


def test_a_spec_of_the_whole_language_keeps_its_meaning():
    spec, expected = load(FOLDER / "language.toml"), EXPECTED["language.toml"]
    result = Problem(spec, expected["u"], np.array(expected["y"], float)).simulate(expected["w"])
    assert result.outputs == close(expected["outputs"])
    assert result.state[0] == close(expected["state"])
    assert result.value == close(expected["loss"])
    assert expected["parameters"] == [
        [p.name, list(p.shape), list(p.center), p.spread, str(p.lower), str(p.upper), p.fixed, p.stage]
        for p in spec.parameters
    ]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_whole(name, tmp_path):
    rnngen.load(FOLDER / name).save(tmp_path / name)
    old, new = (json.loads((folder / name).read_bytes()) for folder in (FOLDER, tmp_path))

    def kept(old, new):
        return {key: kept(old[key], new[key]) for key in old} if isinstance(old, dict) else new

    assert kept(old, new) == old


@pytest.mark.parametrize("name", [*MODELS[:3], pytest.param(MODELS[3], marks=pytest.mark.slow)])
def test_a_model_predicts_as_it_did(name):
    model, expected = rnngen.load(FOLDER / name), EXPECTED[name]
    rel = 1e-9 if model.network.dtype == np.float64 else 1e-5
    assert model.predict(expected["u"]) == close(expected["free"], rel)
    # The state is estimated by iteration, which may end a little sooner or later.
    assert model.predict(expected["u"], y_init=expected["y_init"]) == close(expected["started"], 1e-3)


@pytest.mark.parametrize("name", ["ekf.npz", pytest.param("rtrl.npz", marks=pytest.mark.slow)])
def test_a_learner_resumes_as_it_did(name):
    learner, expected = rnngen.Learner.load(FOLDER / name), EXPECTED[name]
    assert learner.samples == 50
    assert learner.run(u=expected["u"], y=expected["y"]) == close(expected["outputs"])
    assert learner.w == close(expected["w"])


def test_format_2_opens_whole_and_predicts_as_it_did(tmp_path):
    model = rnngen.load(DELAYED)
    expected = json.loads(DELAYED.with_name("expected.json").read_bytes())[DELAYED.name]
    assert model.predict(expected["u"]) == close(expected["free"])
    assert (model.delays, model.input_range.tolist()) == ((2, -1), [[-1, -2], [5, 2]])
    assert [x.item() for x in vars(model.disturbance).values()] == [1, 0.25, 0.05]
    assert (model.training.criterion, len(model.training.findings)) == ("innovations", 1)
    assert model.training.set_aside == (SetAside(0, 17, "level", -999), SetAside(1, 3, "feed", 9999))
    model.save(tmp_path / "a.rnn")
    assert json.loads(DELAYED.read_bytes()).items() <= json.loads((tmp_path / "a.rnn").read_bytes()).items()


def test_format_1_ignores_the_keys_of_format_2(tmp_path):
    content = json.loads((FOLDER / "fitted.rnn").read_bytes()) | {"lead": 3, "input_range": "wide"}
    content["training"]["criterion"] = 7
    (tmp_path / "a.rnn").write_text(json.dumps(content))
    model = rnngen.load(tmp_path / "a.rnn")
    assert (model.delays, model.input_range, model.disturbance) == ((0,), None, None)


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        (None, "lead", -1),
        (None, "lead", 1.5),
        (None, "lead", 10**9),
        (None, "input_range", [[1, 1], [0, 2]]),
        (None, "input_range", [0, 1]),
        (None, "state", [0.25]),
        ("disturbance", "pole", [1.5]),
        ("disturbance", "gain", [None]),
        ("disturbance", "innovation", [-1]),
        ("training", "criterion", "luck"),
        ("training", "findings", [3]),
        ("training", "set_aside", [[0, -1, "level", 0]]),
        ("training", "set_aside", [[0, 1, "depth", 0]]),
    ],
)
def test_a_damaged_entry_of_format_2_is_named(table, key, value, tmp_path):
    content = json.loads(DELAYED.read_bytes())
    content.get(table, content)[key] = value
    (tmp_path / "a.rnn").write_text(json.dumps(content))
    with pytest.raises(FileError, match=rf"is damaged: .*\b{key}\b"):
        rnngen.load(tmp_path / "a.rnn")
