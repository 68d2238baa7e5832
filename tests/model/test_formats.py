"""Files of each format version, as the release that introduced it wrote them. They are never rewritten."""

import json

import numpy as np
import pytest

import rnngen
from rnngen.oracle import Problem
from rnngen.spec import load
from tests.support.paths import FIXTURES

FOLDER = FIXTURES / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
MODELS = ["minimal.rnn", "fitted.rnn", "physical.rnn", "series.rnn"]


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
